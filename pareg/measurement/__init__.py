"""Measuring vessels in registered data."""

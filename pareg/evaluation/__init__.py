"""Judging results: metrics, verdicts, phantoms and logging."""

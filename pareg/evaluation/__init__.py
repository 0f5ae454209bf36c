"""Judging results: metrics, verdicts, measurements, phantoms, pictures and logging."""

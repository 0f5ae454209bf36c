"""Files in and out: one module per format, and the only place where axis orders and RAS/LPS are converted."""

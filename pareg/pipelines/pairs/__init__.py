"""Methods that register two images."""

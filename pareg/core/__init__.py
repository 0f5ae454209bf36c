"""Geometry, resampling and filters, for 2D and 3D alike: arrays in, arrays out."""

"""Methods that register the frames of a movie to a reference."""

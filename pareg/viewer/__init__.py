"""Results in napari, which the extra `view` installs. Only `window` and `panel` import it."""

"""Several captures of one scene, aligned to the first and stacked into one measurement."""

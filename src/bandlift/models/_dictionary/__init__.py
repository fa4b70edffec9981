"""Dictionaries of spectra, one to a cluster of patches: what `gp`, `dl` and `arad` share."""

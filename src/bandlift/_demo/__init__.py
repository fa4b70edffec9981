"""The demonstration: both jobs, on scenes composed from measured spectra."""

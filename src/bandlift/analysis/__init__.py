"""From a cube to an answer: what a file holds, and the spectra of regions."""

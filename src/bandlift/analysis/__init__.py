"""From a cube to an answer: what a file holds, and its regions' spectra, indices and colours."""

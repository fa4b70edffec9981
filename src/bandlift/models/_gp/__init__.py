"""The Gaussian-process method of Akhtar and Mian, `gp`."""

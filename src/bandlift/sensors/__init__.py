"""Cameras, illuminants and the matrix T that reduces a spectrum to a few numbers."""

"""Models of which spectra are likely. The names here are what a new method is built from."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""The release number, which every written cube and model records."""

__version__ = "0.3.0"

"""Snapshot mosaic cameras, which measure one channel at each pixel."""

"""File suffixes on which several readers and writers must agree."""

BAND_IMAGES = (".png", ".tif", ".tiff", ".pgm", ".bmp", ".jpg", ".jpeg")
ANIMATIONS = (".gif", ".webp")

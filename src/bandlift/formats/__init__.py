"""Readers and writers. These few names, which --help also uses, load nothing else."""

BAND_IMAGES = (".png", ".tif", ".tiff", ".pgm", ".bmp", ".jpg", ".jpeg")
ANIMATIONS = (".gif", ".webp")
STORAGES = ("float32", "float64", "uint16", "compressed", "uint16-compressed")
COLOUR_SPACES = ("srgb", "display-p3", "adobe-rgb", "ecirgb", "prophoto", "lab")

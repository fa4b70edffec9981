# MOVED bandlift.formats
from bandlift.formats import ANIMATIONS as ANIMATIONS
from bandlift.formats import BAND_IMAGES as BAND_IMAGES
from bandlift.formats import COLOUR_SPACES as COLOUR_SPACES
from bandlift.formats import STORAGES as STORAGES

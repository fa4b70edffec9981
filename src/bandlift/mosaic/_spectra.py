# MOVED bandlift.mosaic._interpolation
from bandlift.mosaic._interpolation import mosaic_estimator as mosaic_estimator

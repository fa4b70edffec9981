"""Known spectra: places in a picture where the answer was measured.

A chart's patches, spot readings and the pixels of a coarse cube all do the same two jobs. They
calibrate the sensor where it is unknown, and they correct what the model gets wrong in this scene.
"""

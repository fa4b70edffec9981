# MOVED bandlift._demo.scenes
from bandlift._demo.scenes import write_samples as write_samples

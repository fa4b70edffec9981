# MOVED bandlift._demo.runs
from bandlift._demo.runs import ladder as ladder
from bandlift._demo.scenes import CAMERA as CAMERA

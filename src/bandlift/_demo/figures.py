# MOVED bandlift._demo.runs
from bandlift._demo.runs import ladder_figure as ladder_figure

# MOVED bandlift.evaluation._protocols.video.experiments
from bandlift.evaluation._protocols.video.experiments import experiment_table as experiment_table

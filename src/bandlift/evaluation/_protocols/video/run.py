# MOVED bandlift.evaluation._protocols.video.experiments
from bandlift.evaluation._protocols.video.experiments import (
    run_video_benchmark as run_video_benchmark,
)

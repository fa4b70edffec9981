# MOVED bandlift.cli.clips
from bandlift.cli.clips import benchmark_video as command

__all__ = ["command"]

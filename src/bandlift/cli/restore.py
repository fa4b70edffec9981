# MOVED bandlift.cli.clips
from bandlift.cli.clips import restore as command

__all__ = ["command"]

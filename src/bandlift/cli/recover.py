# MOVED bandlift.cli.photos
from bandlift.cli.photos import recover as command

__all__ = ["command"]

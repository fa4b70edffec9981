"""Clips as rigs save them: a folder of cubes, or grey images with a schedule."""

from bandlift.formats.frames._source import FrameSource, open_frames

__all__ = ["FrameSource", "open_frames"]

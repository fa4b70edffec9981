"""Clips as rigs save them: cubes, images, stacks or video, and their schedules."""

from bandlift.formats.frames._opening import is_clip, open_frames
from bandlift.formats.frames._source import FrameSource

__all__ = ["FrameSource", "is_clip", "open_frames"]

# MOVED bandlift.formats.frames
from bandlift.formats.frames import clip_facts as clip_facts
from bandlift.formats.frames import is_clip as is_clip
from bandlift.formats.frames import open_frames as open_frames

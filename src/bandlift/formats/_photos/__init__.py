"""Photo readers: every kind of photo becomes linear strips."""

from bandlift.formats._photos.opener import is_photo, open_photo
from bandlift.formats._photos.photo import Photo, Strip

__all__ = ["Photo", "Strip", "is_photo", "open_photo"]

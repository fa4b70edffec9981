"""The images of a clip, in the order of capture."""

from dataclasses import dataclass
from pathlib import Path

from bandlift.formats.containers.contents import Page


@dataclass(frozen=True)
class Recording:
    """Every image of a clip, in the order of capture.

    Attributes:
        pages: None holds the place of an image that was not taken, or was lost.
        channels: How many images a time point has, if the files have a channel axis.
        bits: The sensor's depth, if recorded.
        encoding: The name of the transfer curve, if recorded.
        key_frame_bits: After lossy compression, the bits per pixel of an image coded on its own.
        sidecars: Files that describe the images.
    """

    pages: list[Page | None]
    channels: int | None = None
    bits: int | None = None
    encoding: str | None = None
    key_frame_bits: float | None = None
    sidecars: tuple[Path, ...] = ()

    @property
    def present(self) -> list[Page]:
        """The images that exist."""
        return [page for page in self.pages if page]

    @property
    def files(self) -> list[Path]:
        """The files that hold them, in order."""
        return list(dict.fromkeys(page.path for page in self.present))

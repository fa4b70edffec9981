"""The images of a clip, with what their files say of each."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Page:
    """One stored image.

    Attributes:
        path: Its file.
        number: Its place in the file, from 0.
        sample: Which of each pixel's values it is, if the file keeps several bands in one image.
        offset: In a TIFF, where its directory starts, which saves a walk from the first page.
        is_bare: Whether it has no directory, so that `offset` is where its values start.
        wavelength: In nm, if recorded.
        time: In seconds, if recorded.
        exposure: In seconds, if recorded.
    """

    path: Path
    number: int = 0
    sample: int | None = None
    offset: int | None = None
    is_bare: bool = False
    wavelength: float | None = None
    time: float | None = None
    exposure: float | None = None

    def __str__(self) -> str:
        return f"page {self.number + 1} of {self.path}" if self.number else str(self.path)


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

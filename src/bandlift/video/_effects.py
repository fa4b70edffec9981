"""What makes a composed clip more like a recording: shadows, highlights, bending and change."""

from dataclasses import dataclass

import cv2
import numpy as np

from bandlift._aliases import Floats
from bandlift._settings import CheckedSettings, within

_HIGHLIGHTS = 10
_PULSE_PERIOD = 24  # frames


@dataclass(frozen=True, kw_only=True)
class Effects(CheckedSettings):
    """The strength of each effect in a composed clip. All are off by default.

    Attributes:
        shadow: The share of light that the object's shadow takes. The object is shaded too.
        highlights: The height of white highlights that slide over the scene, in the cubes' units.
        bend: The pixels by which the whole scene ripples.
        pulse: The share by which the spectrum swings in the middle of the picture.
        in_turn: The share of a frame's time over which its bands are taken, one after another.
        misregistration: The pixels by which the first and last bands lie off the middle one.
    """

    shadow: float = within(0.0, 0, 1)
    highlights: float = within(0.0, 0)
    bend: float = within(0.0, 0, 100)
    pulse: float = within(0.0, 0, 1)
    in_turn: float = within(0.0, 0, 1)
    misregistration: float = within(0.0, 0, 100)

    @property
    def fill_the_frame(self) -> bool:
        """Whether pixels change even where the object never goes."""
        return bool(self.highlights or self.bend or self.pulse)

    def bent(self, places: Floats, time: float) -> Floats:
        """Return where the (x, y) of pixels, (rows, columns, 2), lie in the unbent scene."""
        if not self.bend:
            return places
        waves = np.sin(places[..., ::-1] / (31, 23) + (0.37 * time, 1 + 0.29 * time))
        return np.asarray(places + self.bend * waves, np.float32)

    def shaded(self, behind: Floats, front: Floats, opacity: Floats, time: float) -> None:
        """Darken the background under the object's shadow, and shade the object, in place."""
        if self.shadow:
            side = min(opacity.shape)
            cast = np.array([[1, 0, 0.07 * side], [0, 1, 0.05 * side]])
            shadow = cv2.GaussianBlur(cv2.warpAffine(opacity, cast, opacity.shape[::-1]), (0, 0), 3)
            behind *= 1 - self.shadow * np.asarray(shadow)[..., None]
            y, x = np.indices(opacity.shape) / side
            front *= (1 - self.shadow * np.sin(3 * x + 2 * y + 0.2 * time) ** 2 / 2)[..., None]

    def relit(self, image: Floats, wavelengths: Floats, time: float) -> Floats:
        """Return an image, (rows, columns, bands), with the pulse and the highlights."""
        rows, columns = image.shape[:2]
        y, x = np.ogrid[:rows, :columns]
        if self.pulse:
            distance = np.hypot(x - columns / 2, y - rows / 2) / min(rows, columns)
            swing = np.clip(8 - 20 * distance, 0, 1) * np.sin(2 * np.pi * time / _PULSE_PERIOD)
            image = image * (1 + self.pulse * swing[..., None] * np.sin(wavelengths / 16))
        if self.highlights:
            shine = np.zeros((rows, columns))
            for across, down, phase, size in np.random.default_rng(0).random((_HIGHLIGHTS, 4)):
                turn = 0.3 * time + 2 * np.pi * phase
                dx, dy = (
                    x - across * columns - 12 * np.cos(turn),
                    y - down * rows - 12 * np.sin(turn),
                )
                shine += np.exp(-(dx**2 + dy**2) / (10 + 30 * size))
            image = image + self.highlights * shine[..., None]
        return image.astype(np.float32, copy=False)

    def delays(self, bands: int) -> Floats:
        """Return when each of a frame's bands is taken, in frames from the frame's own time."""
        return self.in_turn * ((np.arange(bands) + 0.5) / bands - 0.5)

    def displaced(self, plane: Floats, place: float) -> Floats:
        """Return a band shifted and magnified by its place in the spectrum, from -1 to 1."""
        if not self.misregistration:
            return plane
        rows, columns = plane.shape
        shift = self.misregistration * place
        affine = cv2.getRotationMatrix2D((columns / 2, rows / 2), 0, 1 + shift / max(plane.shape))
        affine = affine + shift * np.array([[0, 0, 0.6], [0, 0, 0.8]])
        size, border = (columns, rows), cv2.BORDER_REFLECT
        return np.asarray(cv2.warpAffine(plane, affine, size, None, cv2.INTER_CUBIC, border))

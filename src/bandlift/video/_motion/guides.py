"""Guide images for optical flow, which look alike from frame to frame whatever the bands."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from bandlift._aliases import Array, Bytes, Floats
from bandlift.video._motion.scaling import ScaledFrame, mixed

_SPACING = 4  # pixels between the points that motions are fitted to
_CONTRAST_WINDOW = (31, 31)
FEW_BANDS = 3  # with fewer, consecutive frames may look quite unlike each other
_NARROWEST = 32  # pixels: in a narrower frame, no motion is measured


@dataclass(frozen=True, eq=False)
class Guide:
    """What matching needs of a frame.

    Attributes:
        compressed: Its bands with highlights compressed, (bands, rows, columns).
        grey: Their smoothed mean, (rows, columns).
        gradient: The gradient of `grey` in x and y, (2, rows, columns).
        edge_strength: The length of that gradient.
        edge_noise: The edge strength that noise alone would give.
        textured: The (x, y) of the grid points that have texture above the noise.
        is_tiny: Whether the frame is too narrow for its motion to be measured.
    """

    compressed: Floats
    grey: Floats
    gradient: Array
    edge_strength: Floats
    edge_noise: float
    textured: Array
    is_tiny: bool
    _pictures: dict[bool, Bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, scaled: ScaledFrame) -> "Guide":
        """Make the guide images of a frame."""
        compressed = scaled.compressed()
        grey = np.asarray(cv2.GaussianBlur(compressed.mean(axis=0), (5, 5), 0.8), np.float32)
        gradient = np.stack([cv2.Sobel(grey, -1, x, 1 - x, ksize=1, scale=0.5) for x in (1, 0)])
        edge_strength = np.sqrt(gradient[0] ** 2 + gradient[1] ** 2)
        floor = scaled.noise[:, 0]
        variances = floor / (16 * np.sqrt(floor) + 0.6)  # of a dark pixel, once compressed
        edge_noise = float(0.25 * np.sqrt(variances.sum()) / len(floor)) + 5e-4
        height, width = scaled.frame.flags.shape  # the padding is a mirror, and moves the wrong way
        lattice = np.s_[_SPACING // 2 : height : _SPACING, _SPACING // 2 : width : _SPACING]
        rows, columns = np.nonzero(cv2.blur(edge_strength, (5, 5))[lattice] > 2 * edge_noise)
        textured = np.column_stack([columns, rows]) * _SPACING + _SPACING // 2
        return cls(
            compressed,
            grey,
            gradient,
            edge_strength,
            edge_noise,
            textured,
            min(height, width) < _NARROWEST,
        )

    @property
    def has_few_bands(self) -> bool:
        """Whether the next frame may look quite unlike this one, as behind a filter wheel."""
        return len(self.compressed) < FEW_BANDS

    def picture(self, *, edges: bool) -> Bytes:
        """Return `grey` or its edges, with the local contrast evened out for optical flow.

        Edges look the same in a band whose contrast is reversed.
        """
        if edges not in self._pictures:
            image, floor = (
                (self.edge_strength, 2 * self.edge_noise)
                if edges
                else (self.grey, 8 * self.edge_noise)
            )
            broad = np.asarray(cv2.blur(image, _CONTRAST_WINDOW), np.float32)
            detail = image - broad
            energy = np.maximum(cv2.blur(detail * detail, _CONTRAST_WINDOW), 0)
            evened = 128.5 + 45 * detail / np.sqrt(energy + floor**2)
            # Keep some broad shapes: the coarsest pyramid level finds fast objects by them.
            evened += (broad - broad.mean()) * (35 / (broad.std() + floor))
            self._pictures[edges] = np.clip(evened, 0, 255).astype(np.uint8)
        return self._pictures[edges]


def shared_features(guides: tuple[Guide, Guide], points: Array, targets: Floats) -> list[Floats]:
    """Return for each frame four features that should be equal where both show the same thing.

    Two are colours, learnt from matches between `points` and `targets`, and scaled so that they
    typically differ by 1. Two are the direction of the local edge. Each is (rows, columns, 4).
    """
    places = (points.T, np.rint(targets.T).astype(int))
    matched = [guide.compressed[:, y, x].T for guide, (x, y) in zip(guides, places, strict=True)]
    mixes = _common_colours(matched[0].astype(float), matched[1].astype(float))

    def describe(side: int) -> Floats:
        guide, mix = guides[side], mixes[side]
        colours = mixed(guide.compressed, mix[:-1], mix[-1])
        directions = guide.gradient / np.sqrt(guide.edge_strength**2 + (4 * guide.edge_noise) ** 2)
        return np.asarray(cv2.merge([*colours, *directions]), np.float32)

    return [describe(0), describe(1)]


def _common_colours(first: Floats, second: Floats) -> list[Floats]:
    """Return the two leading canonical variates of each of two sets of samples, (count, bands).

    Each result is (bands + 1, 2): weights, and then offsets.
    """
    sides = (first, second)
    mixes = [np.zeros((side.shape[1] + 1, 2)) for side in sides]
    if len(first) < 10 * (first.shape[1] + second.shape[1]):
        return mixes
    a, b = (side - side.mean(axis=0) for side in sides)
    whiten_a, whiten_b = (
        np.linalg.inv(np.linalg.cholesky(_moment(c, c) + 1e-5 * np.eye(c.shape[1]))).T
        for c in (a, b)
    )
    left, _, right = np.linalg.svd(whiten_a.T @ _moment(a, b) @ whiten_b)
    count = min(2, len(left), len(right))
    weights = [whiten_a @ left[:, :count], whiten_b @ right.T[:, :count]]
    differences = np.einsum("nb,bc->nc", a, weights[0]) - np.einsum("nb,bc->nc", b, weights[1])
    spread = 1.5 * np.median(np.abs(differences), axis=0) + 1e-2
    for mix, side, weight in zip(mixes, sides, weights, strict=True):
        mix[:, :count] = np.vstack([weight, -side.mean(axis=0) @ weight]) / spread
    return mixes


def _moment(first: Floats, second: Floats) -> Floats:
    # einsum, unlike BLAS, adds in the same order whatever the number of threads.
    return np.asarray(np.einsum("ni,nj->ij", first, second) / len(first))

"""Recovery with a dictionary of spectra for each cluster of patches: `gp`, `dl` and `arad`.

This is Section 5.2 of Akhtar and Mian. The defaults are theirs, wherever they give one.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import cv2
import numpy as np

from bandlift._aliases import Array, Bytes, Floats, Mask
from bandlift._compiled import in_parallel, kernel
from bandlift._settings import TINY, CheckedSettings, one_of, within
from bandlift.models._base import Conditions, Estimator, Model, check_spectra, smoothest_spectra
from bandlift.models._held_out import BLOCK_PIXELS, ResidualEstimator
from bandlift.sparse._coding import prepare
from bandlift.sparse.hull import Hulls, build_hulls, solve_on_hull
from bandlift.sparse.lars import lasso
from bandlift.sparse.omp import omp

MAX_ATOMS = 10_000
MAX_CLUSTERS = 250
MAX_PATCH_SIZE = 64
CODERS = ("lars", "omp")
OUTSIDE = ("complete", "nearest")


@dataclass(frozen=True, kw_only=True)
class AtomSettings(CheckedSettings):
    """What every dictionary method needs.

    Attributes:
        atoms: The atoms, or Gaussian processes, of all clusters together.
        pixel_fraction: The share of the pixels that they are learned from. A tenth is always held
            out. The rest of a table's rows are all used, whatever this is.
        tolerance: The bound on the squared residual in Equation 3, delta_1.
        outside: A three-channel colour outside the atoms' cone has no code, and takes the nearest
            that has. "complete" then adds the smoothest spectrum that makes up the difference.
    """

    atoms: int = within(1000, 1, MAX_ATOMS)
    pixel_fraction: float = within(0.01, TINY, 1)
    tolerance: float = within(1e-21, 0)
    outside: str = one_of(*OUTSIDE)


@dataclass(frozen=True, kw_only=True)
class DLSettings(AtomSettings):
    """How to fit `dl`.

    Attributes:
        clusters: How many clusters of patches, C.
        patch_size: The side of a patch in pixels, p.
        radius: The bound on a code's L1 norm in Equation 2, delta.
        iterations: The batches of online dictionary learning that solve Equation 2.
    """

    clusters: int = within(10, 1, MAX_CLUSTERS)
    patch_size: int = within(8, 1, MAX_PATCH_SIZE)
    radius: float = within(0.01, TINY)
    iterations: int = within(200, 1)


@dataclass(frozen=True, kw_only=True)
class AradSettings(AtomSettings):
    """How to fit `arad`.

    Attributes:
        sparsity: The most atoms in a code while K-SVD learns. Arad and Ben-Shahar's 28 did
            better on CAVE than 1, 2 or 4.
        iterations: The iterations of K-SVD.
        coder: How recovery codes a pixel: "lars" for Equation 3, or "omp" as in their paper.
    """

    sparsity: int = within(28, 1)
    iterations: int = within(5, 1)
    coder: str = one_of(*CODERS)


# Held-out pixels share their materials with training, and a new scene does not. This is about what
# brings 90% intervals to 90% on CAVE scenes, each recovered from five others.
NEW_SCENE_ERROR = 1.35


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DictionaryModel(Model):
    """The model of `dl`, and the base of the others that code a pixel over atoms.

    Attributes:
        atoms: The columns of every cluster's Phi, one cluster after another, (atoms, bands).
        atom_counts: How many belong to each cluster, (clusters,).
        centroids: The mean patch of each cluster, (clusters, size, size, bands).
        held_out: Training pixels that the atoms were not learned from, which give `std`.
        tolerance: The bound of Equation 3, delta_1.
        coder: "lars" for Equation 3, or "omp".
        outside: What becomes of a colour outside the atoms' cone. See `AtomSettings`.
        error_scale: A factor on the error bars.
    """

    method: ClassVar[str] = "dl"

    atoms: Floats
    atom_counts: Array
    centroids: Floats
    held_out: Floats
    tolerance: float = 1e-21
    coder: str = "lars"
    outside: str = "complete"
    error_scale: float = field(default=NEW_SCENE_ERROR, metadata={"in_checksum": False})

    def coding_atoms(self) -> Floats:
        """Return the atoms at the lengths at which Equation 3 sees them."""
        return self.atoms

    def estimator(self, conditions: Conditions) -> Estimator:
        return DictionaryEstimator(self, conditions)

    def validate(self) -> None:
        bands = len(self.wavelengths)
        check_spectra("atoms", self.atoms, bands)
        check_spectra("centroids", self.centroids, bands, dimensions=4)
        check_spectra("held-out spectra", self.held_out, bands)
        clusters, height, width, _ = self.centroids.shape
        counts = np.asarray(self.atom_counts)
        if not (clusters <= MAX_CLUSTERS and height == width <= MAX_PATCH_SIZE):
            raise ValueError("its clusters are not valid")
        if counts.dtype.kind != "i" or counts.shape != (clusters,) or counts.min() < 1:
            raise ValueError("its clusters do not each have atoms")
        if not sum(counts.tolist()) == len(self.atoms) <= MAX_ATOMS:
            raise ValueError("its atoms do not match its clusters")
        if not (self.coder in CODERS and self.outside in OUTSIDE and 0 <= self.tolerance < np.inf):
            raise ValueError("its coder is not valid")
        if not 0 < self.error_scale < np.inf:
            raise ValueError("its error scale is not valid")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AradModel(DictionaryModel):
    """The model of `arad`: one cluster, and patches of one pixel."""

    method: ClassVar[str] = "arad"


_EXACT = 1e-14  # a squared residual that float32 photos cannot tell from zero
_SMOOTHNESS = 200.0  # nm, over which a spectrum's correlation falls to 1 / e


class DictionaryEstimator(ResidualEstimator):
    """Codes each pixel over the atoms as the camera sees them, and applies the code to spectra."""

    def __init__(self, model: DictionaryModel, conditions: Conditions) -> None:
        super().__init__(model.held_out, conditions)
        self.halo = model.centroids.shape[1] - 1
        self._model, self.error_scale = model, model.error_scale
        self._centroids = np.einsum("kyxb,cb->kyxc", model.centroids, self.matrix)
        atoms = model.coding_atoms()
        self._atoms = np.array(atoms, np.float32, order="C")
        cuts = np.cumsum(model.atom_counts)[:-1]
        self._cluster_atoms = np.split(atoms, cuts)
        seen = np.split(np.einsum("kb,cb->kc", atoms, self.matrix), cuts)
        self._balance = conditions.noise_balance
        is_exact = len(self.matrix) == 3 and model.coder == "lars" and model.tolerance <= _EXACT
        self._hulls = build_hulls(seen) if is_exact else None
        self._dictionaries = [] if is_exact else [prepare(self._balance * part) for part in seen]
        covariance = np.exp(-np.abs(model.wavelengths[:, None] - model.wavelengths) / _SMOOTHNESS)
        self._smoothest = smoothest_spectra(self.matrix, covariance, 1e-4).astype(np.float32)

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        rows, columns, _ = pixels.shape
        labels, clusters = label_patches(pixels, self._centroids), len(self._centroids)
        height, width = rows - labels.shape[0] + 1, columns - labels.shape[1] + 1
        labels = np.pad(labels, ((height - 1,) * 2, (0, width - 1)), constant_values=clusters)

        def work(start: int, stop: int) -> None:
            block = pixels[start:stop].copy()
            covering = _count_covering(labels[start : stop + height - 1], clusters, height, width)
            inexact = self._average(block, covering, data[start:stop])
            spread = None if std is None else std[start:stop]
            self.finish(block, inexact, data[start:stop], spread, flags[start:stop])

        in_parallel(work, rows, -(-BLOCK_PIXELS // columns))

    def predict(self, colours: Floats) -> Floats:
        """Take each colour as a flat patch."""
        means = self._centroids.mean(axis=(1, 2))
        energies = (self._centroids**2).mean(axis=(1, 2)).sum(axis=1)
        labels = (energies - 2 * np.einsum("ic,kc->ik", colours, means)).argmin(axis=1)
        covering = (labels == np.arange(len(means))[:, None]).astype(np.uint16)
        spectra = np.empty((len(colours), self._atoms.shape[1]), np.float32)
        self._average(colours[None], covering[None], spectra[None])
        return spectra

    def _average(self, pixels: Floats, covering: Array, data: Floats) -> Mask:
        """Fill `data` with the mean over the patches on each pixel. Return which may be inexact."""
        inexact = np.full(pixels.shape[:2], self._hulls is None)
        if self._hulls is not None:
            _average_on_hulls(self._hulls, self._atoms, pixels, covering, data, inexact)
            if self._model.outside == "complete":
                at, spectra = np.flatnonzero(inexact), data.reshape(inexact.size, -1)
                near = spectra.take(at, axis=0)
                seen = np.einsum("ib,cb->ic", near, self.matrix.astype(np.float32))
                missed = pixels.reshape(-1, 3).take(at, axis=0) - seen
                spectra[at] = near + np.einsum("ic,cb->ib", missed, self._smoothest)
            return inexact
        data[:] = 0
        known, totals = np.isfinite(pixels).all(axis=2), covering.sum(axis=1)
        for cluster, atoms in enumerate(self._cluster_atoms):
            members = known & (covering[:, cluster] > 0)
            if members.any():
                shares = covering[:, cluster][members] / totals[members]
                data[members] += shares[:, None] * self._spectra(pixels[members], cluster, atoms)
        return inexact

    def _spectra(self, colours: Floats, cluster: int, atoms: Floats) -> Floats:
        """Code colours iteratively, down to a residual as large as their noise."""
        variances = self.conditions.sensor.variance(colours) * self._balance**2
        bounds = np.maximum(variances.sum(axis=1), self._model.tolerance)
        colours, dictionary = colours * self._balance, self._dictionaries[cluster]
        solve = omp if self._model.coder == "omp" else partial(lasso, positive=True)
        return np.asarray(solve(colours, dictionary, tolerance=bounds) @ atoms)


@kernel
def _average_on_hulls(
    hulls: Hulls, atoms: Floats, pixels: Floats, covering: Array, data: Floats, inexact: Mask
) -> None:
    rows, clusters, columns = covering.shape
    bands = atoms.shape[1]
    wanted, totals = np.empty(columns, np.int64), np.empty(columns, np.float32)
    used, weights = np.empty((columns, 3), np.int64), np.empty((columns, 3))
    for row in range(rows):
        colours, spectra = pixels[row], data[row]
        spectra.reshape(columns * bands)[:] = 0
        totals[:] = 0
        for cluster in range(clusters):
            for x in range(columns):
                totals[x] += covering[row, cluster, x]
        for x in range(columns):
            if not abs(colours[x, 0] + colours[x, 1] + colours[x, 2]) < np.inf:
                totals[x] = 0
        for cluster in range(clusters):
            count = 0
            for x in range(columns):
                if covering[row, cluster, x] and totals[x]:
                    wanted[count] = x
                    count += 1
            solve_on_hull(hulls, cluster, colours, wanted[:count], used, weights)
            for n in range(count):
                x = wanted[n]
                share = covering[row, cluster, x] / totals[x]
                a, b, c = used[n, 0], used[n, 1], used[n, 2]
                wa, wb = np.float32(share * weights[n, 0]), np.float32(share * weights[n, 1])
                wc = np.float32(share * weights[n, 2])
                inexact[row, x] |= wc == 0  # a code for a colour outside the cone has two atoms
                for i in range(bands):
                    spectra[x, i] += wa * atoms[a, i] + wb * atoms[b, i] + wc * atoms[c, i]


# A pixel's code depends only on the pixel and the cluster. The mean over the patches that cover it
# is therefore a mean over clusters, weighted by how many of those patches each has.

_ROUNDING = 1e-5  # a patch's texture is overstated by this share of its energy, to stay a bound


def label_patches(pixels: Floats, centroids: Floats) -> Bytes:
    """Return the nearest centroid to the patch whose top left corner is at each pixel.

    Pixels that are not finite are left out of the distance. A photo smaller than a patch is
    compared with the top left of each centroid.

    Args:
        pixels: float32 (rows, columns, channels).
        centroids: (clusters, size, size, channels).
    """
    rows, columns, _ = pixels.shape
    centroids = np.array(centroids[:, :rows, :columns], np.float32, order="C")
    clusters, height, width, _ = centroids.shape
    labels = np.zeros((rows - height + 1, columns - width + 1), np.uint8)
    means = centroids.mean(axis=(1, 2))
    energies = (centroids**2).sum(axis=(1, 2, 3))
    textures = np.sqrt(((centroids - means[:, None, None]) ** 2).sum(axis=(1, 2, 3)))
    lines = centroids.reshape(clusters, height, -1)

    def work(start: int, stop: int) -> None:
        block = pixels[start : stop + height - 1].copy()
        planes = block.transpose(0, 2, 1).copy()
        flat = block.reshape(len(block), -1)
        _label(flat, planes, lines, means, energies, textures, labels[start:stop])

    if clusters > 1:
        in_parallel(work, len(labels), 32)
    return labels


@kernel
def _label(
    pixels: Floats,
    planes: Floats,
    centroids: Floats,
    means: Floats,
    energies: Floats,
    textures: Floats,
    labels: Bytes,
) -> None:
    """Split patch and centroid each into its mean colour and its texture.

    The textures' inner product is at most the product of their lengths, which bounds the distance
    from both sides. Most patches are settled by those bounds, and the rest are measured in full.
    """
    clusters, height, length = centroids.shape
    _, channels, columns = planes.shape
    count, width = labels.shape[1], length // channels
    down, squares = np.empty(columns, np.float32), np.empty(columns, np.float32)
    sums, texture = np.empty((channels, count), np.float32), np.empty(count, np.float32)
    lower, upper = np.empty((clusters, count), np.float32), np.empty(count, np.float32)
    rivals, winner = np.empty(count, np.int32), np.empty(count, np.int32)
    zero, two = np.float32(0), np.float32(2)
    per_pixel = np.float32((1 - _ROUNDING) / (height * width))
    for row in range(len(labels)):
        squares[:], sums[:], texture[:] = 0.0, 0.0, 0.0
        for channel in range(channels):
            down[:] = 0.0
            for line in range(row, row + height):
                for x in range(columns):
                    down[x] += planes[line, channel, x]
                    squares[x] += planes[line, channel, x] ** 2
            for shift in range(width):
                shifted = down[shift:]
                for x in range(count):
                    sums[channel, x] += shifted[x]
        for shift in range(width):
            shifted = squares[shift:]
            for x in range(count):
                texture[x] += shifted[x]
        for channel in range(channels):
            for x in range(count):
                texture[x] -= sums[channel, x] ** 2 * per_pixel
        for x in range(count):
            texture[x] = two * np.sqrt(abs(texture[x]))
            upper[x], rivals[x], winner[x] = np.inf, 0, 0

        for cluster in range(clusters):
            energy, reach = energies[cluster], textures[cluster]
            for x in range(count):
                lower[cluster, x] = energy - reach * texture[x]
            for channel in range(channels):
                twice = two * means[cluster, channel]
                for x in range(count):
                    lower[cluster, x] -= twice * sums[channel, x]
            for x in range(count):
                upper[x] = min(upper[x], lower[cluster, x] + two * reach * texture[x])
        for cluster in range(clusters):
            for x in range(count):
                possible = not lower[cluster, x] > upper[x]  # as all are, beside a NaN
                rivals[x] += possible
                winner[x] = cluster if possible else winner[x]

        for x in range(count):
            least = np.float32(np.inf)
            for cluster in range(clusters if rivals[x] > 1 else 0):
                if lower[cluster, x] > upper[x]:
                    continue
                distance, start = zero, np.uint64(x * channels)
                for line in range(height):
                    for i in range(np.uint64(length)):
                        square = (pixels[row + line, start + i] - centroids[cluster, line, i]) ** 2
                        distance += square if square < np.inf else zero
                if distance < least:
                    least, winner[x] = distance, cluster
            labels[row, x] = winner[x]


def _count_covering(labels: Bytes, clusters: int, height: int, width: int) -> Array:
    """Count the patches of each cluster that cover each pixel, as uint16 (rows, clusters, columns).

    Row r of the result counts `height` rows of `labels` from r on. Each row of `labels` ends with
    ``width - 1`` that name no cluster, so one box filter can run over the clusters side by side.
    """
    members = labels[:, None] == np.arange(clusters, dtype=np.uint8)[:, None]
    flat, anchor = members.view(np.uint8).reshape(len(labels), -1), (width - 1, 0)
    sums = cv2.boxFilter(
        flat, cv2.CV_16U, (width, height), None, anchor, False, cv2.BORDER_CONSTANT
    )
    return np.reshape(sums, members.shape)[: len(labels) - height + 1]

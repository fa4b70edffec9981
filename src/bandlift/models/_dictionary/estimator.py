"""Recovery with a dictionary for each cluster: Section 5.2 of Akhtar and Mian."""

from typing import TYPE_CHECKING

import numpy as np

from bandlift._aliases import Array, Bytes, Floats, Mask
from bandlift._compiled import in_parallel, kernel
from bandlift.models._base import Conditions
from bandlift.models._dictionary.patch_clusters import count_covering, label_patches
from bandlift.models._residuals import BLOCK_PIXELS, ResidualEstimator
from bandlift.sparse._coding import prepare
from bandlift.sparse.hull import Hulls, build_hulls, solve_on_hull
from bandlift.sparse.lars import Lasso
from bandlift.sparse.omp import pursue

if TYPE_CHECKING:
    from bandlift.models._dictionary.model import DictionaryModel

_EXACT = 1e-14  # a squared residual that float32 photos cannot tell from zero
_SMOOTHNESS = 200.0  # nm, over which a spectrum's correlation falls to 1 / e


class DictionaryEstimator(ResidualEstimator):
    """Codes each pixel over the atoms as the camera sees them, and applies the code to spectra."""

    def __init__(self, model: "DictionaryModel", conditions: Conditions) -> None:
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
        self._smoothest = _smoothest_spectra(self.matrix, model.wavelengths)

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        rows, columns, _ = pixels.shape
        labels = label_patches(pixels, self._centroids)
        height, width = rows - labels.shape[0] + 1, columns - labels.shape[1] + 1

        def work(start: int, stop: int) -> None:
            block = pixels[start:stop].copy()
            covering = np.zeros((stop - start, len(self._centroids), columns), np.uint16)
            count_covering(labels, height, width, start, covering)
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
                _complete(pixels, inexact, self.matrix, self._smoothest, data)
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
        if self._model.coder == "omp":
            codes = pursue(colours, dictionary, None, bounds)
        else:
            codes = Lasso(tolerance=bounds, positive=True).solve(colours, dictionary)
        return np.asarray(codes.to_sparse(len(atoms)) @ atoms)


def _smoothest_spectra(matrix: Floats, wavelengths: Floats) -> Floats:
    """Return the smoothest spectrum that gives 1 in each channel and 0 in the others."""
    covariance = np.exp(-np.abs(wavelengths[:, None] - wavelengths) / _SMOOTHNESS)
    cross = np.einsum("ca,ab->cb", matrix, covariance)
    inverse = np.linalg.pinv(np.einsum("cb,db->cd", cross, matrix), rcond=1e-4, hermitian=True)
    return np.ascontiguousarray(np.einsum("cd,db->cb", inverse, cross))


@kernel
def _complete(
    pixels: Floats, inexact: Mask, matrix: Floats, smoothest: Floats, data: Floats
) -> None:
    rows, columns, bands = data.shape
    for row in range(rows):
        for x in range(columns):
            if inexact[row, x]:
                a = b = c = 0.0
                for i in range(bands):
                    a += matrix[0, i] * data[row, x, i]
                    b += matrix[1, i] * data[row, x, i]
                    c += matrix[2, i] * data[row, x, i]
                a, b, c = pixels[row, x, 0] - a, pixels[row, x, 1] - b, pixels[row, x, 2] - c
                for i in range(bands):
                    data[row, x, i] += (
                        a * smoothest[0, i] + b * smoothest[1, i] + c * smoothest[2, i]
                    )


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

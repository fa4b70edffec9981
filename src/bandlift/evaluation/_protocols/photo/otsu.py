"""A peer: the method of Otsu, Yamamoto and Hachisuka (2018), as colour-science ships it."""

from importlib.metadata import PackageNotFoundError, version

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.errors import require


def colour_version() -> str | None:
    """Return the version of colour-science, if it is installed."""
    try:
        return version("colour-science")
    except PackageNotFoundError:
        return None


def otsu_spectra(xyz: Floats, to_xyz: Floats, wavelengths: Floats) -> Floats:
    """Return reflectances (..., bands) for XYZ (..., 3) measured through `to_xyz` (3, bands).

    This applies colour-science's tree and bases to a whole picture. Its `XYZ_to_sd_Otsu2018`
    gives the same spectra, but takes one colour at a time.
    """
    with np.printoptions():  # importing it changes them
        recovery = require("colour.recovery.otsu2018", extra="dev", purpose="The peer otsu2018")
    dataset = recovery.DATASET_REFERENCE_OTSU2018
    bands = np.searchsorted(dataset.shape.wavelengths, wavelengths)
    colours = xyz.reshape(-1, 3).astype(np.float64)
    clusters = _leaves(dataset.selector_array, colours)
    spectra = np.empty((len(colours), len(bands)), np.float32)
    for cluster in np.unique(clusters):
        basis, mean = dataset.basis_functions[cluster][:, bands], dataset.means[cluster][bands]
        members = clusters == cluster
        weights = (colours[members] - to_xyz @ mean) @ np.linalg.inv(basis @ to_xyz.T)
        spectra[members] = np.clip(mean + weights @ basis, 0, 1)
    return spectra.reshape(*xyz.shape[:-1], -1)


def _leaves(tree: Floats, xyz: Floats) -> Array:
    """Walk the tree. A row is (threshold, axis, below, above), and -n leads on to row n."""
    xy = xyz[:, :2] / np.maximum(xyz.sum(axis=1, keepdims=True), 1e-30)
    nodes, walking = np.zeros(len(xy), int), np.arange(len(xy))
    while walking.size:
        threshold, axis, below, above = tree[-nodes[walking]].T
        nodes[walking] = np.where(xy[walking, axis.astype(int)] <= threshold, below, above)
        walking = walking[nodes[walking] < 0]
    return nodes

"""A dictionary of spectra for each cluster of patches."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.models._base import Conditions, Estimator, Model, TrainingSet, check_spectra
from bandlift.models._dictionary.estimator import DictionaryEstimator
from bandlift.models._dictionary.patches import Clusters
from bandlift.models._dictionary.settings import (
    CODERS,
    MAX_ATOMS,
    MAX_CLUSTERS,
    MAX_PATCH_SIZE,
    OUTSIDE,
    AtomSettings,
)

# Held-out pixels share their materials with training, and a new scene does not. This is about what
# brings 90% intervals to 90% on CAVE scenes, each recovered from five others.
_NEW_SCENE_ERROR = 1.35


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
    error_scale: float = field(default=_NEW_SCENE_ERROR, metadata={"in_checksum": False})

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


def shared_fields(
    training: TrainingSet, settings: AtomSettings, clusters: Clusters
) -> dict[str, Any]:
    """Return the fields of a `DictionaryModel` that do not depend on how its atoms were learned."""
    return {
        "wavelengths": training.wavelengths,
        "quantity": training.quantity,
        "scale": training.scale,
        "atom_counts": clusters.atom_counts,
        "centroids": clusters.centroids,
        "held_out": clusters.held_out,
        "tolerance": float(settings.tolerance),
        "outside": settings.outside,
        "error_scale": 1.0 if all(cube.is_table for cube in training.cubes) else _NEW_SCENE_ERROR,
    }

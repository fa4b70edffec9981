"""The settings of `dl` and `arad`. Defaults are Akhtar and Mian's, wherever they give one."""

from dataclasses import dataclass

from bandlift._settings import TINY, CheckedSettings, one_of, within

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

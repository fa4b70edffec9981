"""Guided spatial restoration (Section 4.2): a band shares its codes with the measured ones."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bandlift._aliases import Array, Floats, Mask
from bandlift._compiled import in_parallel
from bandlift.sparse._coding import Dictionary, prepare
from bandlift.sparse.lars import lasso
from bandlift.sparse.online import learn_dictionary
from bandlift.video.sparse.registration import box_mean
from bandlift.video.sparse.spectral import band_scales, draw_pixels, unit_length

ATOMS = {3: 256, 5: 700}
"""The paper's dictionary size M_s for each patch size p."""

# The paper leaves these open. They were chosen by hand on clips composed from CAVE scenes.
_SAMPLES = 4096  # training patches
_CENTRING = 0.5  # the share of each band's own mean that is set aside; the rest is coded
_CODING_LENGTH = 2.0  # patches are scaled to this length, which sets what the penalty means
_FAINT = 0.2  # a patch shorter than this, where highlights are 1, is mostly noise
_MOST_ATOMS = 12  # a patch that wants more is, as a rule, fitting its artefact
_STRIP_ROWS = 40


@dataclass(frozen=True, eq=False)
class PatchDictionaries:
    """The dictionaries D_s of one frame.

    Attributes:
        atoms: For each band to restore, (atoms, (measured + 1) * p * p): the measured bands'
            patches, then its own.
        measured: The indices of the measured bands.
        scales: What each band is divided by before it is coded, (bands,).
        patch_size: p.
    """

    atoms: dict[int, Floats]
    measured: Array
    scales: Floats
    patch_size: int


def learn_patches(
    data: Floats,
    measured: Array,
    training: Mask,
    *,
    patch_size: int = 3,
    penalty: float = 0.15,
    seed: int = 0,
) -> PatchDictionaries:
    """Learn a joint dictionary for each band that was not measured (Equation 13, delta = 1).

    Args:
        data: (rows, columns, bands), in any linear unit.
        measured: The indices of the bands that guide the others.
        training: The centres of the patches to learn from, (rows, columns).
        patch_size: p, 3 or 5.
        penalty: gamma_3.
        seed: Fixes the patches drawn and the starting atoms.

    Returns:
        The dictionaries, for `restore_bands`.
    """
    scales = band_scales(data)
    windows = _windows(data, scales, patch_size)
    guide = data[..., measured] / scales[measured]
    detail = np.linalg.norm(guide - box_mean(guide, 3), axis=2)
    centres = draw_pixels(cv2.blur(detail, (3, 3)), training, _SAMPLES, seed)
    patches = _Patches(windows, *np.unravel_index(centres, training.shape), measured=measured)
    bands = np.setdiff1d(np.arange(len(scales)), measured).tolist()

    def learn(number: int, _: int) -> Floats:
        signals = unit_length(patches.joined(bands[number])[0])
        return learn_dictionary(
            signals, ATOMS[patch_size], penalty=penalty, iterations=12, batch_size=256, seed=seed
        )

    atoms = dict(zip(bands, in_parallel(learn, len(bands)), strict=True))
    return PatchDictionaries(atoms, measured, scales, patch_size)


def restore_bands(
    data: Floats, dictionaries: PatchDictionaries, where: Mask, *, penalty: float = 0.15
) -> Floats:
    """Code each band's patches together with the measured ones, and average the overlaps.

    Args:
        data: (rows, columns, bands), as a rule after `restore_spectra`.
        dictionaries: From `learn_patches`.
        where: The pixels to restore, (rows, columns). Others, and measured bands, are copied.
        penalty: gamma_3.

    Returns:
        A float32 copy of `data` with those pixels restored (Equation 12).
    """
    size = dictionaries.patch_size
    radius = size // 2
    windows = _windows(data, dictionaries.scales, size)
    centres = cv2.dilate(where.astype(np.uint8), np.ones((size, size), np.uint8)) > 0
    prepared = {band: prepare(atoms) for band, atoms in dictionaries.atoms.items()}
    restored = np.array(data, np.float32)

    def work(start: int, stop: int) -> None:
        top, inside = max(start - radius, 0), where[start:stop]
        if not inside.any():
            return
        rows, columns = np.nonzero(centres[top : stop + radius])
        patches = _Patches(windows, rows + top, columns, measured=dictionaries.measured)
        # Where each value of each patch lies on the strip, which has a border to take overhangs.
        width = where.shape[1] + 2 * radius
        down, across = np.indices((size, size)).reshape(2, -1)
        places = ((rows[:, None] + down) * width + columns[:, None] + across).ravel()
        y, x = np.nonzero(inside)
        wanted = (y + start - top + radius) * width + x + radius
        overlaps = np.bincount(places)[wanted]
        for band, dictionary in prepared.items():
            signals, level = patches.joined(band)
            estimates = _approximate(signals, dictionary, size * size, penalty) + level
            means = np.bincount(places, estimates.ravel())[wanted] / overlaps
            restored[y + start, x, band] = means * dictionaries.scales[band]

    in_parallel(work, len(where), _STRIP_ROWS)
    return restored


class _Patches:
    """The operator R_ij at some pixels. Each patch's level is partly set aside."""

    def __init__(self, windows: Floats, *centres: Array, measured: Array) -> None:
        self._windows, self._centres = windows, centres
        guides = np.stack([self._of(band) for band in measured], axis=1)
        self._common = (1 - _CENTRING) * guides.mean(axis=(1, 2))[:, None]
        levels = _CENTRING * guides.mean(axis=2) + self._common
        self._guides = (guides - levels[..., None]).reshape(len(guides), -1)

    def joined(self, band: int) -> tuple[Floats, Floats]:
        """Return the measured bands' patches joined to a band's, and that band's level."""
        own = self._of(band)
        level = _CENTRING * own.mean(axis=1, keepdims=True) + self._common
        return np.hstack([self._guides, own - level]), level

    def _of(self, band: int) -> Floats:
        patches = self._windows[band][self._centres]
        return np.asarray(patches.reshape(len(patches), -1))


def _windows(data: Floats, scales: Floats, size: int) -> Floats:
    """Return the scaled patch about every pixel, as a view (bands, rows, columns, p, p)."""
    border = (size // 2, size // 2)
    planes = np.pad(np.moveaxis(data / scales, -1, 0), ((0, 0), border, border), mode="edge")
    return sliding_window_view(np.ascontiguousarray(planes, np.float32), (size, size), (1, 2))


def _approximate(signals: Floats, dictionary: Dictionary, tail: int, penalty: float) -> Floats:
    """Return the last `tail` values of each signal's sparse approximation."""
    unit = np.sqrt(np.einsum("ij,ij->i", signals, signals) + _FAINT**2)[:, None] / _CODING_LENGTH
    scaled = signals / unit
    fits = lasso(scaled, dictionary, penalty=penalty, max_atoms=_MOST_ATOMS) @ dictionary.columns.T
    # The penalty shrinks every fit, which would fade the band's contrast. Stretch it back.
    along, energy = np.einsum("ij,ij->i", fits, scaled), np.einsum("ij,ij->i", fits, fits)
    stretch = along / np.maximum(energy, np.finfo(float).tiny)
    return np.asarray(fits[:, -tail:] * (stretch[:, None] * unit))

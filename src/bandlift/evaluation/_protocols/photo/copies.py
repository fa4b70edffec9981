"""Recognising a scene by its content, so that no renamed copy of a test scene can train."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.errors import InputError
from bandlift.evaluation._protocols.photo.datasets import SceneFile
from bandlift.evaluation._protocols.photo.splits import Trial

_THUMBNAIL = (12, 12, 4)
_SAME_PICTURE = 0.9999  # the correlation of two thumbnails
_SAMPLED_SPECTRA = 1024
_FEWEST_SHARED = 16


@dataclass(frozen=True)
class Fingerprint:
    """What identifies a scene.

    Attributes:
        checksum: Of its exact values.
        thumbnail: Its coarse variation, which survives rounding, resizing and a change of scale.
        sample: The lowest hashes of its distinct spectra, which survive cropping.
    """

    checksum: str
    thumbnail: list[float]
    sample: list[int]

    def matches(self, other: "Fingerprint") -> bool:
        """Whether one scene is a copy of the other, perhaps turned, mirrored or cropped."""
        if self.checksum == other.checksum:
            return True
        if np.max(self._orientations @ other._orientations[0]) > _SAME_PICTURE:
            return True
        # Each sample holds every hash up to its last, so compare them up to the lower of those.
        limit = min(self.sample[-1], other.sample[-1])
        first, second = (hashes[hashes <= limit] for hashes in (self._hashes, other._hashes))
        shared = len(np.intersect1d(first, second, assume_unique=True))
        return shared >= max(_FEWEST_SHARED, min(len(first), len(second)) / 4)

    @cached_property
    def _orientations(self) -> Floats:
        picture = np.reshape(self.thumbnail, _THUMBNAIL)
        turns = [np.rot90(side, turn) for side in (picture, picture[::-1]) for turn in range(4)]
        return np.reshape(turns, (8, -1))

    @cached_property
    def _hashes(self) -> Array:
        return np.array(self.sample)


def take_fingerprint(data: Floats) -> dict[str, Any]:
    """Return the fields of a `Fingerprint` for float32 values (rows, columns, bands)."""
    values = np.nan_to_num(np.ascontiguousarray(data), posinf=0, neginf=0)
    thumbnail = values
    for size in _THUMBNAIL:  # each pass shrinks the first axis, and moves it to the end
        thumbnail = np.tensordot(thumbnail, _area_weights(len(thumbnail), size), axes=(0, 0))
    variation = thumbnail - thumbnail.mean(axis=(0, 1))
    length = np.linalg.norm(variation)
    is_flat = length <= 1e-4 * np.linalg.norm(thumbnail)
    multipliers = np.random.default_rng(0).integers(2**63, size=values.shape[2], dtype=np.uint64)
    hashes = np.concatenate([row.view(np.uint32) @ (2 * multipliers + 1) for row in values])
    return {
        "checksum": hashlib.sha256(values.data).hexdigest()[:16],
        "thumbnail": (0 * variation if is_flat else variation / length).ravel().tolist(),
        "sample": np.unique(hashes >> 16)[:_SAMPLED_SPECTRA].tolist(),
    }


def _area_weights(length: int, size: int) -> Floats:
    """Return (length, size) weights that average equal spans, and are the same when mirrored."""
    edges = np.linspace(0, length, size + 1)
    covered = np.clip(edges - np.arange(length)[:, None], 0, 1)
    return (np.diff(covered, axis=1) * size / length).astype(np.float32)


def check_unseen(trials: Sequence[Trial], fingerprints: Mapping[SceneFile, Fingerprint]) -> None:
    """Refuse a trial whose test scene, or any copy of it, is among its training scenes."""
    for trial in trials:
        for scene in trial.training:
            if scene == trial.test:
                raise InputError(
                    f"{scene.path} is both the test scene and a training scene, which would "
                    "flatter every method. Leave it out of the training scenes."
                )
            if fingerprints[trial.test].matches(fingerprints[scene]):
                raise InputError(
                    f"The test scene {trial.test.path} and its training scene {scene.path} show "
                    "the same picture, which would flatter every method. Move one of them away."
                )

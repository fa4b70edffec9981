"""Everything that a page holds, as one JSON document within a size limit."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bandlift._aliases import Progress, no_progress
from bandlift._caveats import gathering
from bandlift.cube import Z_90
from bandlift.errors import InputError
from bandlift.evaluation._scoring import score
from bandlift.formats._figure_style import ERROR_COLOURS, UNCERTAINTY_COLOURS
from bandlift.viewer._colours import illuminant_choices, lighting_matrices
from bandlift.viewer._frames import describe_map, estimate_sizes, pack_frame
from bandlift.viewer._maps import error_map
from bandlift.viewer._packing import MAP_CODES, PRECISIONS
from bandlift.viewer._provenance import facts, limitation, score_cells
from bandlift.viewer._sources import binning_for, quantity_name
from bandlift.viewer._spots import Spot, marked_spots
from bandlift.viewer._tracks import Track

MEGABYTES = 25
# The most (spectra, unpacked bytes) in one frame of all tracks. The first pair keeps a page quick
# to open. The second is what a browser can hold, for those who allow more than `MEGABYTES`.
QUICK_LIMITS = (1_100_000, 64_000_000)
BROWSER_LIMITS = (50_000_000, 1_000_000_000)
MAX_CANVAS_SIDE = 16_384


@dataclass(frozen=True)
class Contents:
    """The data of a page, which assets/script/contents.js reads.

    Attributes:
        text: JSON in which every ``<`` is escaped, so that it can stand inside a script element.
        notes: What was left out to make it fit.
    """

    text: str
    notes: list[str]


def pack_contents(
    tracks: Sequence[Track],
    frames: range,
    *,
    has_truth: bool,
    suggested: list[Spot],
    size_limit: int,
    limits: tuple[int, int],
    progress: Progress = no_progress,
) -> Contents:
    """Pack these frames of the tracks with the least binning that fits in so many bytes."""
    reference = None if len(tracks) == 1 else tracks[-1 if has_truth else 0]
    with gathering() as doubts:
        overview = _overview(tracks, frames, reference, has_truth, suggested)
    overview["caveats"] = doubts
    room = size_limit - len(_as_json(overview))
    scores: dict[tuple[int, int], dict[str, Any]] = {}
    for binning, precision in _likely_fits(tracks, frames, room, limits):
        packed: list[list[dict[str, Any]]] = []
        for index in frames:
            packed.append([])
            for number, track in enumerate(tracks):
                with track.open(index) as frame:
                    layers = pack_frame(frame, track.white, binning, precision)
                    if reference is not None and track is not reference:
                        with reference.open(index) as other:
                            errors = error_map(frame, other, binning)
                        if (index, number) not in scores:
                            has_values = bool(np.isfinite(errors).any())
                            scores[index, number] = _scores(track, reference, index, has_values)
                        layers |= scores[index, number]
                        layers["error"] = describe_map(errors, track.white)
                packed[-1].append(layers)
                progress(sum(map(len, packed)), len(frames) * len(tracks))
        notes = _notes(tracks[0], frames, binning)
        text = _as_json(overview | {"binning": binning, "notes": notes, "frames": packed})
        if len(text) <= size_limit:
            return Contents(text, notes)
    raise InputError(
        f"{tracks[0].name} does not fit in a page of that size, however it is binned. "
        "Allow more megabytes, or choose fewer frames."
    )


def _likely_fits(
    tracks: Sequence[Track], frames: range, room: int, limits: tuple[int, int]
) -> Iterator[tuple[int, float]]:
    """Yield each (binning, precision) that samples say will fit, from the best down."""
    samples = sorted({frames[0], frames[len(frames) // 2], frames[-1]})
    most_spectra, most_bytes = limits
    binning = binning_for(tracks[0].first, most_spectra // min(len(tracks), 2))
    binning = max(binning, math.ceil(max(tracks[0].first.shape[:2]) / MAX_CANVAS_SIDE))
    while True:
        sizes = np.zeros((len(PRECISIONS), 2))
        for track in tracks:
            for index in samples:
                with track.open(index) as frame:
                    sizes += estimate_sizes(frame, track.white, binning) / len(samples)
        for precision, (size, unpacked) in zip(PRECISIONS, sizes, strict=True):
            if size * len(frames) <= room and unpacked <= most_bytes:
                yield binning, precision
        if binning >= max(tracks[0].first.shape[:2]):
            return
        binning = max(binning + 1, math.floor(binning * 1.2))


def _overview(
    tracks: Sequence[Track],
    frames: range,
    reference: Track | None,
    has_truth: bool,
    suggested: list[Spot],
) -> dict[str, Any]:
    first = tracks[0].first
    # A reference is usually measured, and has no illuminant of its own to offer.
    illuminants = illuminant_choices([track.first for track in tracks[: len(tracks) - has_truth]])
    return {
        "height": first.shape[0],
        "width": first.shape[1],
        "frameNumbers": list(frames),
        "isClip": len(tracks[0].frames) > 1,
        "timeUnit": str(first.metadata.get("time_unit", "s")),
        "hasTruth": has_truth,
        "illuminants": [[caption, illuminant.name] for caption, illuminant in illuminants.items()],
        "z90": Z_90,
        "mapCodes": MAP_CODES,
        "palettes": {
            "uncertainty": _palette(UNCERTAINTY_COLOURS),
            "error": _palette(ERROR_COLOURS),
        },
        "tracks": [
            {
                "name": track.name,
                "isReference": track is reference,
                "wavelengths": track.first.wavelengths.tolist(),
                "white": track.white,
                "quantity": quantity_name(track.first),
                "lighting": lighting_matrices(track.first, illuminants),
                "facts": facts(track.first),
                "cells": {k: str(track.first.metadata.get(k) or "") for k in ("quantity", "scale")},
                "limitation": limitation(track.first, is_truth=has_truth and track is reference),
                "spots": marked_spots(track.first, track.name, [] if number else suggested),
            }
            for number, track in enumerate(tracks)
        ],
    }


def _scores(track: Track, reference: Track, index: int, has_values: bool) -> dict[str, Any]:
    if not has_values:
        return {"scores": [], "scoreNotes": ["No pixel has data in both, so there are no scores."]}
    result = score(
        track.frames[index], reference.frames[index], wavelengths=track.given_wavelengths
    )
    return {"scores": score_cells(result), "scoreNotes": result["notes"]}


def _notes(track: Track, frames: range, binning: int) -> list[str]:
    notes = []
    if binning > 1:
        rows, columns = (math.ceil(side / binning) for side in track.first.shape[:2])
        notes.append(
            f"Binned {binning} x {binning} to fit the page: each of its {columns} x {rows} spectra "
            "is the mean of a block of pixels. For single pixels, allow more with --megabytes, "
            "or use the spectrum command."
        )
    if len(frames) < len(track.frames):
        notes.append(
            f"The page holds {len(frames)} of {len(track.frames)} frames: {frames[0]} to "
            f"{frames[-1]}, in steps of {frames.step}. Choose others with --frames."
        )
    return notes


def _palette(name: str) -> list[list[int]]:
    from matplotlib import colormaps

    return [list(map(int, colour[:3])) for colour in colormaps[name](range(256), bytes=True)]


def _as_json(document: dict[str, Any]) -> str:
    return json.dumps(document, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")

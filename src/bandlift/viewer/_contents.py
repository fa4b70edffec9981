"""Everything that a page holds, as one JSON document for assets/script/contents.js.

A page is made to be sent, so it holds only what it shows. Metadata gets in key by key, as a file
may have any attribute, such as a patient's name.
"""

import csv
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import cv2
import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, PathLike, Progress
from bandlift._caveats import caveat, gathering
from bandlift._levels import CubeSource
from bandlift._wavelengths import describe_grid, same_grid
from bandlift.cube import Z_90
from bandlift.errors import InputError
from bandlift.evaluation._scoring import METRICS, CubeOrPath, format_metric, opened, score
from bandlift.photo._forward import colour_bands, has_true_colour
from bandlift.viewer import _maps as maps
from bandlift.viewer._packing import PRECISIONS, estimate_sizes, pack, pack_frame, pack_map

if TYPE_CHECKING:
    from bandlift.analysis._matching import Matches
    from bandlift.photo._suggestions import SuggestedSpots

Suggested: TypeAlias = "SuggestedSpots | ArrayLike | PathLike"
Matched: TypeAlias = "Matches | PathLike"
Json: TypeAlias = dict[str, Any]

MAX_CANVAS_SIDE = 16_384
MOST_SPOTS = 1000

# The metadata that a page lists under "Provenance", for a cube that bandlift estimated.
_FACTS = [
    "source",
    "quantity",
    "scale",
    "camera",
    "camera_from",
    "illuminant",
    "illuminant_from",
    "balance_from",
    "method",
    "model_checksum",
    "version",
    "std_allows_for",
    "chart",
    "further_captures",
    "known_spectra",
    "reductions",
]
_LONGEST_FACT = 300
_SCORES = ("rmse", "rmse_255", "sam", "psnr", "ciede2000", "coverage")


@dataclass(eq=False)
class Track:
    """One picture on the page: a cube, or a video of them.

    Attributes:
        first: Its first frame, which stays open and describes the rest.
        given_wavelengths: For files that record none.
        white: The value that is drawn as white.
        suggested: From `suggested_spots`.
        materials: From `material_map`.
    """

    name: str
    frames: Sequence[CubeOrPath]
    first: CubeSource
    given_wavelengths: ArrayLike | None
    white: float = 0
    is_truth: bool = False
    suggested: Sequence[Json] = ()
    materials: tuple[Sequence[str], Array, Array] | None = None

    @property
    def record(self) -> Json:
        """How bandlift estimated it. For any other cube this is empty, whatever its file says."""
        metadata = self.first.metadata
        return metadata if metadata.keys() & {"model_checksum", "measured_wavelengths"} else {}

    @contextmanager
    def open(self, index: int) -> Iterator[CubeSource]:
        """Open one frame, and check that it matches the first."""
        first = self.first
        if index == 0:
            yield first
            return
        with opened(self.frames[index], self.given_wavelengths) as frame:
            if frame.shape != first.shape or not same_grid(frame.wavelengths, first.wavelengths):
                raise InputError(
                    f"Frame {index} of {self.name} differs from the first in its size or its "
                    "bands. Restore the video first, so that every frame has every band."
                )
            yield frame

    def placement(self, photo_size: Sequence[int] | None) -> tuple[Array, int] | None:
        """Find where it lies in a photo of some (width, height), from its crops and binnings.

        The photo may be the one that it was recovered from, which is assumed if the size is None.
        Or it may have been rendered from the cube at any stage since the last crop.

        Returns:
            The photo's (x, y) at its top left corner, and the photo's pixels across each of its
            own. None if no such stage had that size.
        """
        steps = self.record.get("reductions", [])
        uncropped = max((n for n, step in enumerate(steps, 1) if step["crop"]), default=0)
        for first in [*range(len(steps), uncropped - 1, -1), 0] if photo_size else [0]:
            origin, scale, size = np.zeros(2, int), 1, np.array(photo_size or 0)
            for step in steps[first:]:
                if step["crop"]:
                    origin, size = origin + scale * np.array(step["crop"][:2]), step["crop"][2:]
                scale, size = scale * step["binning"], np.array(size) // step["binning"]
            if not photo_size or np.array_equal(size, self.first.shape[1::-1]):
                return origin, scale
        return None


def pack_contents(
    tracks: list[Track], frames: list[int], room: int, limits: tuple[int, int], progress: Progress
) -> tuple[str, list[str]]:
    """Pack these frames of the tracks with the least binning that fits in `room` bytes.

    Returns:
        JSON that can stand inside a script element, and what was left out to make it fit.
    """
    reference = tracks[-1] if tracks[-1].is_truth else tracks[0]
    with gathering() as doubts:
        overview = _overview(tracks, frames, reference) | {"caveats": doubts}
    scores = cache(_scores)  # binning does not change them, so every attempt to fit shares them
    for binning, precision in _likely_fits(tracks, frames, room - len(_as_json(overview)), limits):
        packed: dict[int, list[Json]] = {index: [] for index in frames}
        for done, (index, track) in enumerate(product(frames, tracks), 1):
            with track.open(index) as frame:
                layers = pack_frame(frame, track.white, binning, precision)
                layers |= _about_frame(track, frame, binning)
                if track is not reference:
                    with reference.open(index) as other:
                        layers["error"] = pack_map(maps.error_map(frame, other, binning))
                    layers |= scores(track, reference, index)
            packed[index].append(layers)
            progress(done, len(frames) * len(tracks))
        notes = _notes(tracks[0], frames, binning)
        fitted = {"binning": binning, "notes": notes, "frames": list(packed.values())}
        text = _as_json(overview | fitted)
        if len(text) <= room:
            return text, notes
    raise InputError(
        f"{tracks[0].name} does not fit in a page of that size, however it is binned. "
        "Allow more megabytes, or choose fewer frames."
    )


def _likely_fits(
    tracks: list[Track], frames: list[int], room: int, limits: tuple[int, int]
) -> Iterator[tuple[int, float]]:
    """Yield each (binning, precision) that samples say will fit, from the best down."""
    samples = sorted({frames[0], frames[len(frames) // 2], frames[-1]})
    (most_spectra, most_bytes), side = limits, max(tracks[0].first.shape[:2])
    binning = maps.binning_for(tracks[0].first, most_spectra // min(len(tracks), 2))
    binning = max(binning, math.ceil(side / MAX_CANVAS_SIDE))
    while binning <= side:
        sizes = np.zeros((len(PRECISIONS), 2))
        for track, index in product(tracks, samples):
            with track.open(index) as frame:
                sizes += estimate_sizes(frame, track.white, binning) / len(samples)
        for precision, (size, unpacked) in zip(PRECISIONS, sizes, strict=True):
            if size * len(frames) <= room and unpacked <= most_bytes:
                yield binning, precision
        binning = max(binning + 1, math.floor(binning * 1.2))


def _overview(tracks: list[Track], frames: list[int], reference: Track) -> Json:
    first = tracks[0].first
    # The truth is usually measured, and has no illuminant of its own to offer.
    illuminants = maps.illuminant_choices([track.first for track in tracks if not track.is_truth])
    # OpenCV has the figures' colour maps too, and Matplotlib is slow to import.
    ramp = np.arange(256, dtype=np.uint8).reshape(1, -1)
    palettes = {"uncertainty": cv2.COLORMAP_VIRIDIS, "error": cv2.COLORMAP_MAGMA}
    return {
        "height": first.shape[0],
        "width": first.shape[1],
        "frameNumbers": frames,
        "isClip": len(tracks[0].frames) > 1,
        "timeUnit": _one_of(first, "time_unit", "s", "ms", "frame") or "s",
        "hasTruth": reference.is_truth,
        "illuminants": [[caption, illuminant.name] for caption, illuminant in illuminants.items()],
        "z90": Z_90,
        "palettes": {
            k: cv2.applyColorMap(ramp, v)[0, :, ::-1].tolist() for k, v in palettes.items()
        },
        "tracks": [
            {
                "name": track.name,
                "isReference": track is reference,
                "isEstimate": bool(track.record),
                "wavelengths": track.first.wavelengths.tolist(),
                "white": track.white,
                "quantity": maps.quantity_name(track.first),
                "lighting": maps.lighting_matrices(track.first, illuminants),
                "facts": _facts(track),
                "cells": {
                    "quantity": _one_of(track.first, "quantity", "reflectance", "radiance"),
                    "scale": _one_of(track.first, "scale", "absolute", "relative", "counts"),
                },
                "limitation": _limitation(track),
                "spots": _marked_spots(track),
            }
            for track in tracks
        ],
    }


def _one_of(cube: CubeSource, key: str, *words: str) -> str:
    """Return a value of the metadata if it is one of bandlift's own words, and otherwise none."""
    return word if (word := str(cube.metadata.get(key))) in words else ""


def _about_frame(track: Track, frame: CubeSource, binning: int) -> Json:
    def listed(key: str) -> list[Any]:
        items = frame.metadata.get(key)
        return list(items) if isinstance(items, list | tuple | np.ndarray) else []

    def is_number(value: Any) -> bool:
        return isinstance(value, int | float | np.number) and math.isfinite(value)

    time: Any = frame.metadata.get("time")
    colour_caveats = colour_bands(frame).caveats if has_true_colour(frame) else []
    return {
        "time": float(time) if len(track.frames) > 1 and is_number(time) else None,
        "measured": [float(nm) for nm in listed("measured_wavelengths") if is_number(nm)] or None,
        "caveats": [*map(str, listed("caveats")), *colour_caveats],
        "materials": track.materials and _packed_materials(*track.materials, binning),
    }


def _scores(track: Track, reference: Track, index: int) -> Json:
    pair = track.frames[index], reference.frames[index]
    try:
        result = score(*pair, wavelengths=track.given_wavelengths)
    except InputError:  # their sizes and bands have been checked, which leaves only this cause
        return {"scores": [], "scoreNotes": ["No pixel has data in both, so there are no scores."]}
    shown = [key for key in _SCORES if result[key] is not None]
    cells = [(METRICS[key].label, format_metric(key, result[key])) for key in shown]
    return {"scores": cells, "scoreNotes": result["notes"]}


def _notes(track: Track, frames: list[int], binning: int) -> list[str]:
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
            f"The page holds {len(frames)} of {len(track.frames)} frames, from {frames[0]} to "
            f"{frames[-1]}. Choose others with --frames."
        )
    return notes


def _as_json(document: Json) -> str:
    return json.dumps(document, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")


# Where a cube came from, and what it cannot show


def _facts(track: Track) -> list[tuple[str, str]]:
    """Return (heading, text) for the cube's layout, and then for how it was made."""
    rows, columns, bands = track.first.shape
    facts = [("Size", f"{columns} \N{MULTIPLICATION SIGN} {rows} pixels")]
    facts.append(("Bands", f"{bands}, {describe_grid(track.first.wavelengths)}"))
    for key in filter(track.record.get, _FACTS):
        if len(text := _in_words(track.record[key])) > _LONGEST_FACT:
            text = text[:_LONGEST_FACT] + "\N{HORIZONTAL ELLIPSIS}"
        facts.append((key.replace("_", " ").capitalize(), text))
    return facts


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        if "name" in value:  # such as a spot, which has its own entry on the page
            return str(value["name"])
        parts = ((str(k).replace("_", " "), _in_words(item), item) for k, item in value.items())
        return ", ".join(
            f"{key} ({words})" if isinstance(item, dict) else f"{key} {words or 'none'}"
            for key, words, item in parts
        )
    if isinstance(value, list | tuple):
        return ", ".join(map(_in_words, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _limitation(track: Track) -> str | None:
    """Return a plain statement of what the spectra cannot show, unless they are measured."""
    if "measured_wavelengths" in track.record:
        return (
            "Each frame measured only some bands. The others are estimates from neighbouring "
            "frames, and cannot show a change that happened while a band was not measured."
        )
    count = len(track.record.get("matrix", ())) or "a few"
    limits = (
        f"An estimate from {count} channel{'s' * (count != 1)} cannot show a narrow peak or dip, "
        "or tell apart two materials that the camera saw as one colour."
    )
    if track.record:
        return f"These spectra are estimates, not measurements. {limits}"
    unknown = f"The cube does not record whether it was measured or estimated. {limits}"
    return None if track.is_truth else unknown


# Spots, and the map of materials. Both come in the photo's pixels, and follow `Track.placement`.


def suggested_spots(source: Suggested, track: Track) -> list[Json]:
    """Return each spot of `rank_spots`, of `suggest_spots` or of a table, placed on a track."""
    from bandlift.calibration._spots import checked_size, read_places
    from bandlift.photo._suggestions import SuggestedSpots, noted_photo_size

    places: Any
    if isinstance(source, str | os.PathLike):
        rows, photo_size = read_places(Path(source)), noted_photo_size(Path(source))
        places = [(row["x"], row["y"]) for row in rows]
        labels = [(str(row["name"]), checked_size(row.get("size", 1))) for row in rows]
    elif isinstance(source, SuggestedSpots):
        places, labels = source.places, [(name, source.size) for name in source.names]
        photo_size = source.photo_size
    else:
        places, labels, photo_size = source, [], None
    places = np.array(places, ndmin=2)
    if places.shape[1:] != (2,) or places.dtype.kind not in "iuf" or not np.isfinite(places).all():
        raise InputError("Give each suggested spot as two numbers, x and y.")
    if len(places) > MOST_SPOTS:
        raise InputError(f"A page marks up to {MOST_SPOTS} suggested spots, not {len(places)}.")
    if (placement := track.placement(photo_size)) is None:
        raise InputError(
            "The spots were suggested for a photo of {} x {} pixels, ".format(*photo_size or ())
            + f"which {track.name} is not. Give a cube from that photo."
        )
    labels = labels or [(str(number + 1), 1) for number in range(len(places))]
    return [
        _placed({"name": name, "x": x, "y": y, "size": size}, "suggested", track, *placement)
        for (name, size), (x, y) in zip(labels, np.floor(places + 0.5).astype(int), strict=True)
    ]


def _placed(spot: Json, kind: str, track: Track, origin: Array, scale: int) -> Json:
    """Return a spot with its ``place`` on a track, and its ``box`` of pixels unless it has none."""
    place = np.array([spot["x"], spot["y"]]) - origin
    corner = place - spot["size"] // 2
    first = np.maximum(corner // scale, 0)
    end = np.minimum((corner + spot["size"] - 1) // scale + 1, track.first.shape[1::-1])
    (x, y), (width, height) = first.tolist(), (end - first).tolist()
    box = {"x": x, "y": y, "width": width, "height": height} if np.all(first < end) else None
    about = {"name": spot["name"], "kind": kind, "reason": spot.get("reason")}
    return about | {"place": (place / scale).tolist(), "box": box}


def _marked_spots(track: Track) -> list[Json]:
    """Return the suggested spots and then the cube's own, if they lie within it."""
    record, own = track.record.get("known_spectra", {}).get("spots", {}), []
    if placement := track.placement(record.get("photo_size", (0, 0))):
        kinds = "used", "set_aside"
        own = [_placed(s, kind, track, *placement) for kind in kinds for s in record.get(kind, [])]
    elif record:
        caveat(
            f"The spots of {track.name} are not marked, as it was cut or resized with no record "
            "of how. Crop with convert or Reduction, which keep one."
        )
    # A table of suggestions is usually filled in and used, and those are suggestions no longer.
    measured = [spot["place"] for spot in own]
    spots = [spot for spot in track.suggested if spot["place"] not in measured] + own
    if outside := [spot["name"] for spot in spots if not spot["box"]]:
        caveat(f"These spots lie outside {track.name}, so are not marked: {', '.join(outside)}.")
    return [spot for spot in spots if spot["box"]]


def material_map(source: Matched, track: Track) -> tuple[Sequence[str], Array, Array]:
    """Return `match`'s names, and at each of a cube's pixels its answer and that one's probability.

    The first name, and the label 0, stand for none of the materials.
    """
    from bandlift.analysis._matching import NONE, Matches

    if isinstance(source, str | os.PathLike):
        names, labels, probability = _read_matches(Path(source))
    elif isinstance(source, Matches) and not source.regions:
        names, labels, probability = [NONE, *source.names], source.best + 1, source.probability
    else:
        raise InputError("matches is what match found at every pixel, so without regions.")
    (rows, columns, _), given = track.first.shape, labels.shape[::-1]
    if len(track.frames) > 1 or (placement := track.placement(given)) is None:
        raise InputError(
            f"The map of materials is one picture of {given[0]} x {given[1]} pixels, which "
            f"{track.name} is not. Give the cube that was matched, or one from the same photo."
        )
    (x, y), scale = placement
    middles = np.s_[y + scale // 2 :: scale, x + scale // 2 :: scale]
    return names, labels[middles][:rows, :columns], probability[middles][:rows, :columns]


def _read_matches(path: Path) -> tuple[list[str], Array, Array]:
    from bandlift.analysis._matching import output_files
    from bandlift.formats._pictures import read_counts

    _, *companions = output_files(path)
    if companions and all(map(Path.is_file, companions)):
        labels, probability = read_counts(path), read_counts(companions[0])
        with companions[1].open(encoding="utf-8", errors="replace", newline="") as legend:
            cells = [row[-1] for row in csv.reader(legend) if row][1:]
        names = [re.sub(r"^'(?=\s*[=+@-])", "", cell) for cell in cells]  # as write_csv guards them
        is_whole = labels.shape == probability.shape and labels.max() < len(names)
        if is_whole and labels.dtype.kind == "u":
            return names, labels, probability
    raise InputError(
        f"{path} is not a label image with its .legend.csv and .probability.tif beside it. "
        "Write all three with match -o labels.tif."
    )


def _packed_materials(names: Sequence[str], labels: Array, probability: Array, side: int) -> Json:
    """Pack the answer at the first pixel of each bin, and the names of just those materials."""
    found, indices = np.unique(np.r_[0, labels[::side, ::side].ravel()], return_inverse=True)
    percent = np.nan_to_num(100 * probability[::side, ::side], nan=255)  # 255 is for unread pixels
    return {
        "names": [names[label] for label in found],
        "labels": pack(indices[1:].astype("<u2")),
        "percent": pack(percent.round().astype("u1")),
    }

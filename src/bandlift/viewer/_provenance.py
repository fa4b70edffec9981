"""What a page says in words: where a cube came from, what it cannot show, and how it scored."""

from typing import Any

from bandlift._levels import CubeSource
from bandlift._wavelengths import describe_grid
from bandlift.photo._forward import colour_bands, has_true_colour

_HEADINGS = {
    "source": "Source",
    "quantity": "Quantity",
    "scale": "Scale",
    "camera": "Camera",
    "illuminant": "Illuminant",
    "illuminant_from": "Illuminant taken from",
    "method": "Method",
    "model_checksum": "Model checksum",
    "version": "bandlift version",
}
_NOT_LISTED = {
    "caveats",
    "default_bands",
    "matrix",
    "illuminant_power",
    "illuminant_wavelengths",
    "measured_wavelengths",
    "frame",
    "time",
}
_CHANNELS: dict[int | str, str] = {1: "one channel", 3: "three channels"}
_LONGEST_FACT = 300
_MOST_FACTS = 30

_SCORES = (
    ("rmse", "RMSE", "{:.3g}"),
    ("rmse_255", "RMSE, 0\N{EN DASH}255", "{:.2f}"),
    ("sam", "Spectral angle", "{:.2f}\N{DEGREE SIGN}"),
    ("psnr", "PSNR", "{:.1f} dB"),
    ("ciede2000", "CIEDE2000", "{:.2f}"),
    ("coverage", "90% coverage", "{:.0%}"),
)


def facts(cube: CubeSource) -> list[tuple[str, str]]:
    """Return (heading, text) for the cube's layout and then its metadata."""
    rows, columns, bands = cube.shape
    metadata = cube.metadata
    keys = [key for key in _HEADINGS if key in metadata]
    keys += [key for key in metadata if key not in _HEADINGS and key not in _NOT_LISTED]
    return [
        ("Size", f"{columns} \N{MULTIPLICATION SIGN} {rows} pixels"),
        ("Bands", f"{bands}, {describe_grid(cube.wavelengths)}"),
        *(
            (_shortened(_heading(key)), _shortened(_in_words(metadata[key])))
            for key in keys[:_MOST_FACTS]
            if metadata[key] is not None
        ),
    ]


def caveats(cube: CubeSource) -> list[str]:
    """Return the doubts that were recorded when the cube was made, and any of its colours."""
    recorded = cube.metadata.get("caveats") or []
    texts = recorded if isinstance(recorded, list | tuple) else [recorded]
    return [*map(str, texts), *(colour_bands(cube).caveats if has_true_colour(cube) else ())]


def limitation(cube: CubeSource, *, is_truth: bool = False) -> str | None:
    """Return a plain statement of what the cube's spectra cannot show, unless they are measured."""
    if "measured_wavelengths" in cube.metadata:
        return (
            "Each frame measured only some bands. The others are estimates from neighbouring "
            "frames, and cannot show a change that happened while a band was not measured."
        )
    matrix = cube.metadata.get("matrix")
    if matrix is None and "model_checksum" not in cube.metadata and is_truth:
        return None
    count = len(matrix) if isinstance(matrix, list) else "a few"
    channels = _CHANNELS.get(count, f"{count} channels")
    limits = (
        f"from {channels} cannot show a narrow peak or dip, or tell apart two materials that the "
        "camera saw as one colour."
    )
    if "model_checksum" in cube.metadata or matrix is not None:
        return f"These spectra are estimates, not measurements. An estimate {limits}"
    return f"The cube does not record whether it was measured or estimated. An estimate {limits}"


def score_cells(scores: dict[str, Any]) -> list[tuple[str, str]]:
    """Return (heading, text) for each score that applies."""
    return [
        (heading, layout.format(scores[key]).replace("inf", "\N{INFINITY}"))
        for key, heading, layout in _SCORES
        if scores[key] is not None
    ]


def _heading(key: str) -> str:
    return _HEADINGS.get(key, str(key).replace("_", " ").capitalize())


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        parts = ((str(key).replace("_", " "), _in_words(item), item) for key, item in value.items())
        return ", ".join(
            f"{key} ({words})" if isinstance(item, dict) else f"{key} {words or 'none'}"
            for key, words, item in parts
        )
    if isinstance(value, list | tuple):
        if value and all(isinstance(item, dict) and "name" in item for item in value):
            value = [item["name"] for item in value]  # such as spots, which have their own list
        return ", ".join(map(_in_words, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_FACT else text[:_LONGEST_FACT] + "\N{HORIZONTAL ELLIPSIS}"

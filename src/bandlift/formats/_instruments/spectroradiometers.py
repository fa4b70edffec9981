"""Text files with the reference, the target and their ratio: SVC, Spectral Evolution, Wasatch."""

import re
from dataclasses import replace

import numpy as np

from bandlift.formats._instruments.headings import as_headed
from bandlift.formats._instruments.readings import (
    Readings,
    Source,
    instrument_table,
    missing_rows,
    read_block,
    without_overlaps,
)

_WASATCH_RESULTS = {"transmission": "transmittance (%)", "reflectance": "reflectance (%)"}


def read_svc(source: Source) -> Readings:
    """Read a SIG file, in which the ranges of three detectors may overlap."""
    body = re.split(r"(?m)^\W?data ?=.*", source.text)[-1]
    _, (grid, reference, target, result) = read_block(body, source.path)
    kept = without_overlaps(grid)
    overlaps = [f"{np.sum(~kept)} rows where detectors overlap"] if not kept.all() else []
    values = np.array([reference, target, result])[:, kept]
    table = instrument_table(
        source, grid[kept], values, ["reference", "target", "reflectance"], overlaps
    )
    unit = source.setting("units").partition(",")[0]
    return as_headed(table.headed([unit, unit, "reflectance (%)"]), source, [2])


def read_sed(source: Source) -> Readings:
    """Read a SED file: its reflectance if it has one, and otherwise the target."""
    headings, block = read_block(re.split(r"(?m)^Data:.*", source.text)[-1], source.path)
    axis = headings.index("Wvl")
    names = headings[axis + 1 :]
    table = instrument_table(source, block[axis], block[axis + 1 :], names)
    table = table.headed([name.replace("Tgt./Ref.", "Reflect.") for name in names])
    results = [index for index, name in enumerate(table.headings) if "Reflect" in name]
    targets = [index for index, name in enumerate(names) if re.search("Target|Tgt", name)]
    readings = as_headed(table, source, results[:1] or targets[-1:] or [len(names) - 1])
    return replace(readings, doubts=missing_rows(source.setting("Channels"), block.shape[1]))


def read_wasatch(source: Source) -> Readings:
    """Read ENLIGHTEN's CSV, in which the technique says what the processed column holds."""
    start = next(re.finditer(r"(?m)^(Pixel,)?Wavelength,(\w+,)?Processed", source.text)).start()
    headings, block = read_block(source.text[start:], source.path)
    first = headings.index("Processed")
    grid, names = block[headings.index("Wavelength")], headings[first:]
    technique = source.setting("Technique").lower()
    result = next((unit for word, unit in _WASATCH_RESULTS.items() if word in technique), technique)
    result = "counts" if technique == "scope" else result
    table = instrument_table(source, grid, block[first:], names)
    return as_headed(table.headed([result, *["counts"] * (len(names) - 1)]), source, [0])

"""Export the CIE tables and the ColorChecker from colour-science into the package.

Importing colour-science takes a second, so the product reads this export instead.
"""

import json
from pathlib import Path

import colour
import numpy as np

TARGET = Path(__file__).parents[1] / "src/bandlift/data/colorimetry.json"
CREDIT = (
    "Exported from colour-science (BSD-3-Clause, Colour Developers). The observer, lamps and "
    "daylight basis are the CIE's. The ColorChecker is BabelColor's average of 30 charts."
)


def table(shape, values):
    rounded = np.vectorize(lambda value: float(f"{value:.6g}"))(values)
    return {"start": shape.start, "step": shape.interval, "values": rounded.tolist()}


def stacked(spectra):
    spectra = list(spectra)
    return table(spectra[0].shape, [spectrum.values for spectrum in spectra])


def main():
    observer = colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"]
    wide = colour.MSDS_CMFS["CIE 1964 10 Degree Standard Observer"]
    daylight = colour.colorimetry.SDS_BASIS_FUNCTIONS_CIE_ILLUMINANT_D_SERIES
    tables = {
        "observer": table(observer.shape, observer.values.T),
        "wide observer": table(wide.shape, wide.values.T),
        "daylight basis": stacked(daylight.values()),
        "colorchecker": stacked(colour.SDS_COLOURCHECKERS["BabelColor Average"].values()),
    }
    for name, lamp in colour.SDS_ILLUMINANTS.items():
        if name not in ("A", "E") and not name.startswith("ISO"):  # A and E have formulas
            tables[f"lamp {name}"] = table(lamp.shape, lamp.values)
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in tables.items()]
    TARGET.write_text(f'{{"credit": "{CREDIT}", "tables": {{\n' + ",\n".join(lines) + "\n}}\n")


if __name__ == "__main__":
    main()

"""Export the measured cameras of rawtoaces-data to src/bandlift/data/cameras.npz.

    python scripts/export_cameras.py FOLDER

FOLDER is data/camera in a clone of the commit that src/bandlift/data/NOTICE names. Each camera is
one array: a row of wavelengths in nm, then the R, G and B sensitivities, unchanged.
"""

import json
import sys
from pathlib import Path

import numpy as np

OUTPUT = Path(__file__).parents[1] / "src/bandlift/data/cameras.npz"

if __name__ == "__main__":
    cameras = {}
    for path in sorted(Path(sys.argv[1]).glob("*_380_780_5.json"), key=lambda path: path.name):
        document = json.loads(path.read_bytes())
        header, spectra = document["header"], document["spectral_data"]
        assert header["license"] == "Apache-2.0" and spectra["index"]["main"] == ["R", "G", "B"]
        rows = [[float(nm), *values] for nm, values in spectra["data"]["main"].items()]
        cameras["{manufacturer} {model}".format(**header)] = np.transpose(rows)
    np.savez_compressed(OUTPUT, **cameras)
    print(f"Wrote {len(cameras)} cameras to {OUTPUT}")

"""Export what the measured cameras have in common: their mean curves and main variations."""

import json
from pathlib import Path

from bandlift.formats._cameras import all_cameras
from bandlift.sensors._camera_prior import fit_camera_prior

TARGET = Path(__file__).parents[1] / "src/bandlift/data/camera_prior.json"
CREDIT = (
    "Statistics of the cameras in rawtoaces-data (Apache-2.0, Academy Software Foundation): "
    "the mean and the principal components of R, G and B, from 380 to 730 nm by 5."
)


def main():
    prior = fit_camera_prior(all_cameras())
    arrays = {name: array.round(4).tolist() for name, array in vars(prior).items()}
    TARGET.write_text(json.dumps({"credit": CREDIT, **arrays}, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()

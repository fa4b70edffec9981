"""Masters and colour differences on a measured scene, beside colour-science and Little CMS.

Run: python benchmarks/colour_outputs.py [masters] [differences]. Both need BANDLIFT_DATA.
"""

from pathlib import Path

import colour
import imagecodecs
import numpy as np
import tifffile
from _measure import cave_scene, run_parts, table

import bandlift

D50 = np.array([0.9642, 1, 0.8249])
HEADING = "Output | Largest CIEDE2000 from colour-science"


def their_lab(cube: bandlift.Cube, illuminant: str, white: np.ndarray) -> np.ndarray:
    """Return colour-science's CIELAB, from spectra interpolated linearly to 1 nm."""
    fine = np.arange(380, 781)
    observer = colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"][fine]
    weights = colour.SDS_ILLUMINANTS[illuminant][fine][:, None] * observer
    bands = np.array([np.interp(fine, cube.wavelengths, band) for band in np.eye(cube.shape[2])])
    weights = bands @ weights / weights[:, 1].sum()
    adapt = colour.adaptation.chromatic_adaptation_VonKries
    xyz = adapt(cube.data @ weights, weights.sum(axis=0), white, "Bradford")
    return colour.XYZ_to_Lab(xyz, colour.XYZ_to_xy(white))


def masters(folder: Path) -> None:
    cube = cave_scene("flowers")
    wanted = their_lab(cube, "A", D50)
    worst = []
    for space in ("srgb", "display-p3", "adobe-rgb", "ecirgb", "prophoto"):
        bandlift.write_master(cube, folder / f"{space}.tif", space=space, illuminant="A")
        with tifffile.TiffFile(folder / f"{space}.tif") as tiff:
            values, profile = tiff.asarray(), tiff.pages.first.iccprofile
        options = {"colorspace": "rgb", "outcolorspace": "xyz", "outdtype": "f8", "intent": 1}
        xyz = imagecodecs.cms_transform(values, profile, imagecodecs.cms_profile("xyz"), **options)
        errors = colour.delta_E(colour.XYZ_to_Lab(xyz, colour.XYZ_to_xy(D50)), wanted)
        worst.append(errors[np.all((values > 0) & (values < 65535), axis=2)].max())
    table(
        HEADING, [("RGB masters as Little CMS decodes them, unless clipped", f"{max(worst):.3f}")]
    )


def differences(folder: Path) -> None:
    cube = cave_scene("flowers")
    ours = bandlift.colour_difference_map(cube, illuminant="D50", other_illuminant="A")
    theirs = colour.delta_E(their_lab(cube, "D50", D50), their_lab(cube, "A", D50))
    table(HEADING, [("Maps of colour difference", f"{np.abs(ours - theirs).max():.3f}")])


if __name__ == "__main__":
    run_parts(masters, differences)

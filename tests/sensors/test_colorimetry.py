"""The product's own colour science, against colour-science."""

import colour
import numpy as np
import pytest
from made_up import GRID

from bandlift import InputError
from bandlift.calibration._charts import chart_spectra
from bandlift.sensors import _colorimetry as colorimetry
from bandlift.sensors._illuminant import standard_illuminant

REFERENCES = {
    "a": colour.SDS_ILLUMINANTS["A"],
    "CIE D50": colour.SDS_ILLUMINANTS["D50"],
    "f2": colour.SDS_ILLUMINANTS["FL2"],
    "led b3": colour.SDS_ILLUMINANTS["LED-B3"],
    "6504 K": colour.SDS_ILLUMINANTS["D65"],
    "7504K": colour.SDS_ILLUMINANTS["D75"],
    "2900K": colour.sd_blackbody(2900),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_lamps_by_name(name):
    ours, theirs = standard_illuminant(name).at(GRID), REFERENCES[name][GRID]
    np.testing.assert_allclose(ours / ours.sum(), theirs / theirs.sum(), rtol=2e-3)


@pytest.mark.parametrize("name", ["D66", "50K", ""])
def test_unknown_lamps_are_refused(name):
    with pytest.raises(InputError, match=r"no illuminant|colour temperature"):
        standard_illuminant(name)


@pytest.mark.parametrize("name", ["D65", "A"])
def test_srgb_of_the_chart(name):
    fine, lamp = np.arange(360.0, 781.0), standard_illuminant(name)
    cmfs = colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"][fine] * lamp.at(fine)[:, None]
    spectra = np.array([np.interp(fine, GRID, patch) for patch in chart_spectra(GRID)])
    white = colour.XYZ_to_xy(cmfs.sum(axis=0))
    expected = colour.XYZ_to_sRGB(spectra @ cmfs / cmfs[:, 1].sum(), white, "Bradford", False)
    matrix = colorimetry.srgb_matrix(lamp, GRID)
    np.testing.assert_allclose(chart_spectra(GRID) @ matrix.T, expected, atol=5e-4)
    np.testing.assert_allclose(matrix.sum(axis=1), 1)


def test_lab_and_colour_difference():
    xyz = np.random.default_rng(0).random((2, 2000, 3)) ** 3
    lab = colorimetry.xyz_to_lab(xyz)
    np.testing.assert_allclose(lab, colour.XYZ_to_Lab(xyz, colour.XYZ_to_xy(colorimetry.D65_WHITE)))
    lab[0, :10, 1:] = 0
    np.testing.assert_allclose(colorimetry.colour_difference(*lab), colour.delta_E(*lab), 1e-9)


def test_the_srgb_curve():
    linear = np.linspace(0, 1, 1001)
    encoded = colorimetry.encode_srgb(linear)
    np.testing.assert_allclose(encoded, colour.cctf_encoding(linear))
    np.testing.assert_allclose(colorimetry.decode_srgb(encoded), linear)

import numpy as np
import pytest
from scipy.io import savemat

from bandlift import read_spectra

GRID = np.arange(400, 701, 10)
ILLUMINANT = np.linspace(2, 5, 31)
REFLECTANCES = np.random.default_rng(0).uniform(0.1, 0.9, (4, 31))


@pytest.mark.parametrize("turned", [False, True])
def test_radiance_is_divided_by_the_illuminant(tmp_path, turned):
    radiance = REFLECTANCES * ILLUMINANT
    variables = {"tensor": radiance.T if turned else radiance, "illumination": ILLUMINANT}
    savemat(tmp_path / "scene.mat", variables)
    cube = read_spectra(tmp_path / "scene.mat")
    np.testing.assert_allclose(cube.data[:, 0], REFLECTANCES, rtol=1e-6)
    np.testing.assert_array_equal(cube.wavelengths, GRID)
    facts = [cube.metadata[key] for key in ("instrument", "quantity", "scale")]
    assert facts == ["NUS", "reflectance", "relative"]

"""Drone cameras' captures, by the radiometric models that their makers publish."""

import numpy as np
import pytest
import tifffile

from bandlift import Caveat, Flag, InputError, read_cube

COUNTS = np.linspace(5000, 65520, 48).astype(np.uint16).reshape(6, 8)


def write_band(path, properties, counts=COUNTS):
    attributes = " ".join(f'Camera:{name}="{value}"' for name, value in properties.items())
    packet = f"<rdf:RDF><rdf:Description {attributes}/></rdf:RDF>".encode()
    tags = [(700, "B", len(packet), packet), (50714, "H", 4, [4800] * 4)]
    tifffile.imwrite(path, counts, extratags=tags)


def test_wavelengths_and_black_level(tmp_path):
    for number, nm in enumerate((840, 560, 11_000), 1):
        write_band(tmp_path / f"IMG_0001_{number}.tif", {"CentralWavelength": nm}, COUNTS // number)
    with pytest.warns(Caveat) as caught:
        cube = read_cube(tmp_path)
    assert list(cube.wavelengths) == [560, 840]
    expected = (np.dstack([COUNTS // 2, COUNTS]) - 4800.0) / (65535 - 4800)
    np.testing.assert_allclose(cube.data, expected, atol=1e-6)
    assert np.argwhere(cube.flags == Flag.CLIPPED).tolist() == [[5, 7]]
    assert "IMG_0001_3.tif" in str(caught[-1].message)


def test_a_dji_flight(tmp_path):
    shared = {"SensorGain": 2, "SensorGainAdjustment": 0.5, "VignettingData": "0.1, 0"}
    for shot in ("0001", "0002"):
        for band, nm, microseconds in (("G", 560, 1000), ("NIR", 860, 4000)):
            own = {"CaptureUUID": shot, "BandFreq": f"{nm}(+/-16)nm", "ExposureTime": microseconds}
            write_band(tmp_path / f"DJI_{shot}_MS_{band}.TIF", shared | own)
    with pytest.raises(InputError, match="2 captures, named like DJI_0001_MS"):
        read_cube(tmp_path)
    cube = read_cube(tmp_path, variable="DJI_0002_MS")
    signal = 1.5 * (COUNTS[3, 4] - 4800.0) / (65535 - 4800)
    np.testing.assert_allclose(cube.data[3, 4], signal / 4 / np.array([1e-3, 4e-3]), rtol=1e-5)


def test_a_real_rededge_capture_is_radiance(data):
    folder = data / "formats/rededge"
    cube = read_cube(folder)
    assert list(cube.wavelengths) == [475, 560, 668, 717, 840]
    # The blue band's own tags, at the centre of its vignetting.
    count = tifffile.imread(folder / "IMG_0001_1.tif")[480, 677]
    seconds, row = 0.001395, 480
    gradient = 1 + 1.1794e-7 * row / seconds - 1.3974e-6 * row
    expected = 1.46485e-4 * (count - 4800) / 65536 / seconds / gradient
    assert cube.data[row, 677, 0] == pytest.approx(expected, rel=1e-3)

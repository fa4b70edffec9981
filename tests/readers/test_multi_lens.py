"""Drone cameras' captures, by the radiometric models that their makers publish."""

import struct

import numpy as np
import pytest
import tifffile

from bandlift import Caveat, Flag, InputError, read_cube

COUNTS = np.linspace(5000, 65520, 48).astype(np.uint16).reshape(6, 8)


def write_band(path, properties, counts=COUNTS, *, more=(), exif=None):
    attributes = " ".join(f'Camera:{name}="{value}"' for name, value in properties.items())
    packet = f"<rdf:RDF><rdf:Description {attributes}/></rdf:RDF>".encode()
    tags = [(700, "B", len(packet), packet), (50714, "H", 4, [4800] * 4)]
    tifffile.imwrite(path, counts, extratags=[*tags, *more, *[(34666, "I", 1, 0)] * bool(exif)])
    if exif:  # tifffile writes no EXIF, so a directory of ratios is appended and pointed at.
        data, count = path.read_bytes(), len(exif)
        values = len(data) + 6 + 12 * count
        entries = (struct.pack("<2H2I", tag, 5, 1, values + 8 * n) for n, tag in enumerate(exif))
        ratios = np.array(list(exif.values()), "<u4").tobytes()
        pointer = struct.pack("<2H2I", 34665, 4, 1, len(data))
        data = data.replace(struct.pack("<2H2I", 34666, 4, 1, 0), pointer)
        path.write_bytes(data + struct.pack("<H", count) + b"".join(entries) + bytes(4) + ratios)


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
    shared["RadiometricCalibration"] = "0.5, 0, 0"  # the adjustment again, and no unit
    for shot in ("0001", "0002"):
        for band, nm, microseconds in (("G", 560, 1000), ("NIR", 860, 4000)):
            own = {"CaptureUUID": shot, "BandFreq": f"{nm}(+/-16)nm", "ExposureTime": microseconds}
            write_band(tmp_path / f"DJI_{shot}_MS_{band}.TIF", shared | own)
    with pytest.raises(InputError, match="2 captures: 'DJI_0001_MS'"):
        read_cube(tmp_path)
    cube = read_cube(tmp_path, variable="DJI_0002_MS")
    signal = 1.5 * (COUNTS[3, 4] - 4800.0) / (65535 - 4800)
    np.testing.assert_allclose(cube.data[3, 4], signal / 4 / np.array([1e-3, 4e-3]), rtol=1e-5)
    assert cube.metadata["scale"] == "relative"


def test_a_sequoia_follows_its_sensor_model_and_is_then_turned(tmp_path):
    vignetting = {"VignettingPolynomial2DName": "0,0,1,0", "VignettingPolynomial2D": "1,-0.4"}
    tags = {"CentralWavelength": 735, "SensorModel": "80000,5000,600", **vignetting}
    exif = {33434: (3, 1000), 33437: (22, 10)}
    write_band(tmp_path / "REG.TIF", tags, more=[(274, "H", 1, 3)], exif=exif)
    light = 2.2**2 * (COUNTS - 5000.0) / (80000 * 0.003 * 100 + 600) / (1 - 0.05 * np.arange(8))
    np.testing.assert_allclose(read_cube(tmp_path).data[..., 0], light[::-1, ::-1], rtol=1e-5)


@pytest.mark.parametrize(("model", "seconds"), [("RedEdge", 0.000274), ("Altum", 1 / 6329)])
def test_an_old_rededge_misstates_one_exposure(tmp_path, model, seconds):
    tags = {"CentralWavelength": 475, "RadiometricCalibration": "1e-4, 0, 0"}
    write_band(tmp_path / "a.tif", tags, more=[(272, "s", 0, model)], exif={33434: (1, 6329)})
    expected = 1e-4 * (COUNTS - 4800.0) / 65536 / seconds
    np.testing.assert_allclose(read_cube(tmp_path).data[..., 0], expected, rtol=1e-5)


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

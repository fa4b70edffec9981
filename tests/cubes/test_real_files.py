"""Every sample from a real writer, against a reader that is not ours."""

import numpy as np
import OpenEXR
import pytest
import pyvips
import scipy.io
import spectral
from PIL import Image, ImageSequence

from bandlift import InputError, read_cube


def by_spectral(path):
    return np.asarray(spectral.envi.open(str(path.with_suffix(".hdr")), str(path)).open_memmap())


def by_vips(path):
    return pyvips.Image.new_from_file(str(path)).numpy()


def by_pillow(path):
    with Image.open(path) as image:
        return np.dstack([np.array(page) for page in ImageSequence.Iterator(image)]).view("i1")


def by_legacy_exr(path):
    file = OpenEXR.InputFile(str(path))
    channels = file.channels([f"T.{nm},000000nm" for nm in range(380, 731, 10)])
    planes = [np.frombuffer(channel, "f4") for channel in channels]
    return np.stack(planes, -1).reshape(400, 600, 36)


def by_numpy(path):
    # spectral refuses this header, which has no byte order.
    return np.fromfile(path, "<u2").reshape(31, 580, 43).transpose(0, 2, 1)


def by_files(path):
    planes = np.dstack([np.array(Image.open(file)) for file in sorted(path.iterdir())])
    return planes / np.iinfo(planes.dtype).max


SAMPLES = {
    "formats/corn-kernel-hyperspectral.raw": (by_numpy, (366.551, 1048.421)),
    "formats/envi": (by_spectral, (460, 2409)),
    "formats/envi_rgbsmall_bil.img": (by_spectral, None),
    "formats/envi_rgbsmall_bip.img": (by_spectral, None),
    "formats/envi_rgbsmall_bsq.img": (by_spectral, None),
    "formats/envi_wl_implicit_um.bsq": (by_spectral, (400, 500)),
    "formats/uint16_envi_bigendian.dat": (by_spectral, None),
    "formats/gdal_wl_fwhm.tif": (by_vips, (400, 500)),
    "formats/rgbsmall_DEFLATE_separate.tif": (by_vips, None),
    "formats/multi-channel.ome.tif": (by_pillow, None),
    "formats/Macbeth.exr": (by_legacy_exr, (380, 730)),
    "formats/jasperRidge_10band.mat": (lambda path: scipy.io.loadmat(path)["noisy_msi"], None),
    "formats/flea3_bands": (by_files, (400, 700)),
    "cave/balloons_ms": (by_files, (400, 700)),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_sample(data, name):
    reader, ends = SAMPLES[name]
    path, expected = data / name, reader(data / name)
    given = None if ends else 400 + np.arange(expected.shape[2])
    if given is not None:
        with pytest.raises(InputError, match="records no wavelengths"):
            read_cube(path)
    header = path.with_suffix(".hdr")
    for source in (path, header) if header.exists() else (path,):
        cube = read_cube(source, given)
        assert cube.shape == expected.shape
        assert cube.data.dtype.kind == expected.dtype.kind
        np.testing.assert_allclose(cube.data, expected, rtol=2e-7)
        assert ends is None or tuple(cube.wavelengths[[0, -1]]) == pytest.approx(ends)


def test_info_describes_every_sample(data, run):
    for path in (data / "formats").iterdir():
        assert "columns" in run("info", path).stdout

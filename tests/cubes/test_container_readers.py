"""Containers: what a file holds, before it is taken as a cube or a clip."""

import itertools
import pickle
import struct

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
import zarr

from bandlift import Caveat, InputError, read_cube
from bandlift.formats._names import wavelengths_in
from bandlift.formats.containers import open_container
from bandlift.formats.containers.tiff import read_page

VALUES = np.random.default_rng(0).integers(0, 4000, (2, 5, 6, 900), dtype="u2")


def save_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["group/values"] = values


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", np.save),
        ("a.npy", lambda path, values: np.save(path, np.asfortranarray(values))),
        ("a.npz", np.savez),
        ("a.mat", lambda path, values: scipy.io.savemat(path, {"scan": {"values": values}})),
        ("a.h5", save_hdf5),
        ("a.zarr", lambda path, values: zarr.create_array(path, data=values)),
        ("a.tif", lambda path, values: tifffile.imwrite(path, values, byteorder=">")),
        ("a.tif", lambda path, values: tifffile.imwrite(path, values, compression="zlib")),
    ],
)
def test_any_part_of_any_container(tmp_path, name, save):
    save(tmp_path / name, VALUES)
    with open_container(tmp_path / name) as container:
        (variable,) = container.variables.values()
        for index in itertools.product([slice(None), slice(1, 2)], repeat=4):
            np.testing.assert_array_equal(variable[index], VALUES[index])
        np.testing.assert_array_equal(
            variable.arranged([3, 0, 2], {1: 4})[...], VALUES[:, 4].transpose(2, 0, 1)
        )


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_pages_are_read_after_their_file_has_closed(tmp_path, compression):
    metadata = {"axes": "ZCYX", "Channel": {"Name": [f"{nm}/20nm" for nm in range(400, 650, 50)]}}
    tifffile.imwrite(
        path := tmp_path / "a.ome.tif", VALUES, metadata=metadata, compression=compression
    )
    with open_container(path) as container:
        (variable,) = container.variables.values()
    assert variable.axes == ("z", "channel", "y", "x")
    page = pickle.loads(pickle.dumps(variable.selected({"z": 1}, path).pages[3]))
    assert page.wavelength == 550
    np.testing.assert_array_equal(read_page(page)[..., 0], VALUES[1, 3])
    with pytest.raises(InputError, match=r"no z 2. Its axes are z \(2\), channel \(5\)"):
        variable.selected({"z": 2}, path)


@pytest.mark.parametrize(
    ("names", "wavelengths"),
    [
        (["460/40nm", "ET525/50m", "FF01-620/14-25", "700 ± 10 nm"], [460, 525, 620, 700]),
        (["435-485nm", "BP500-550 nm", "590nm to 650nm", "0.7 µm"], [460, 525, 620, 700]),
        (["leaf_525_50nm", "leaf_620nm_10nm", "t300_450nm", "405/488"], [525, 620, 450, None]),
        (["299-450nm", "300-550nm", "3-450nm"], [450, 550, 450]),
        (["422.16 (423.84)", "550", "12", "c:1/3 t:201/300"], [422.16, 550, None, None]),
    ],
)
def test_wavelengths_in_names(names, wavelengths):
    assert wavelengths_in(names, is_label=True) == wavelengths


def test_a_stack_that_ends_between_pages_is_refused(tmp_path, caplog):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        for image in VALUES[0]:
            tiff.write(image, metadata=None)
    with tifffile.TiffFile(path) as tiff:
        end = tiff.pages[3].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(InputError, match="fewer images"), open_container(path):
        pass
    assert not caplog.records


@pytest.mark.parametrize(("place", "byte"), [(184, 0), (145, 8)])
def test_matlab_damage_that_would_crash_scipy(tmp_path, place, byte):
    scipy.io.savemat(path := tmp_path / "a.mat", {"a": VALUES[0], "b": 1})
    content = bytearray(path.read_bytes())
    content[place] = byte  # the type of its values, or the flag for complex ones
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"), open_container(path):
        pass


def test_damage_that_tifffile_logs_becomes_a_caveat(tmp_path, caplog):
    tifffile.imwrite(path := tmp_path / "a.tif", VALUES[0, 0], software="a program's name")
    with tifffile.TiffFile(path) as tiff:
        at = tiff.pages.first.tags["Software"].offset + 8
    content = path.read_bytes()
    path.write_bytes(content[:at] + struct.pack("<I", 10**9) + content[at + 4 :])
    with pytest.warns(Caveat, match="Part of a.tif is damaged"), open_container(path):
        pass
    assert not caplog.records
    tifffile.imread(path)
    assert caplog.records


def test_a_selection_applies_to_the_axes_that_a_reference_has(tmp_path):
    levels = np.array([100, 200], "u2").reshape(2, 1, 1, 1) + np.zeros((3, 4, 5), "u2")
    channels = {"Channel": {"EmissionWavelength": [450, 550, 650]}}
    for name, values in (("scan", levels + 50), ("dark", levels), ("white", levels[1] + 100)):
        metadata = channels | {"axes": "ZCYX"[-values.ndim :]}
        path = tmp_path / f"{name}.ome.tif"
        tifffile.imwrite(path, values, photometric="minisblack", metadata=metadata)
    references = {name: tmp_path / f"{name}.ome.tif" for name in ("dark", "white")}
    cube = read_cube(tmp_path / "scan.ome.tif", select={"z": 1}, **references)
    np.testing.assert_allclose(cube.data, 0.5)


@pytest.mark.parametrize(("step", "is_ftir"), [(15.42774, True), (1.92847, True), (2, False)])
def test_bands_on_the_grid_of_an_interferometer_are_wavenumbers(tmp_path, recwarn, step, is_ftir):
    listed = (step * np.arange(129, 138)).round(5)
    np.zeros((2, 2, 9), "<f4").tofile(tmp_path / "a.dat")
    (tmp_path / "a.hdr").write_text(
        "ENVI\nsamples = 2\nlines = 2\nbands = 9\ndata type = 4\ninterleave = bip\n"
        f"wavelength = {{{', '.join(map(str, listed))}}}\n"
    )
    cube = read_cube(tmp_path / "a.hdr")
    np.testing.assert_allclose(cube.wavelengths, 1e7 / listed[::-1] if is_ftir else listed)
    assert len(recwarn) == len(cube.metadata.get("caveats", [])) == is_ftir

"""Cubes as GDAL and ENVI write them, and as GDAL reads ours."""

import numpy as np
import pytest
import tifffile

from bandlift import Caveat, Cube, Reduction, read_cube, write_cube

VALUES = np.arange(60, dtype="i2").reshape(4, 5, 3)
HEADER = (
    "ENVI\nsamples = 5\nlines = 4\nbands = 3\nheader offset = 0\ndata type = 2\ninterleave = bip\n"
)


def envi(folder, fields, surplus=b""):
    (folder / "a.hdr").write_text(HEADER + fields)
    (folder / "a.img").write_bytes(VALUES.tobytes() + surplus)
    return read_cube(folder / "a.hdr")


@pytest.mark.parametrize(
    "listed",
    [
        "[ 450.  550.\n  650.]",
        "['450', '550', '650']",
        "{[450, 550, 650]}",
        "[np.float64(450.0), np.float64(550.0), np.float64(650.0)]",
    ],
)
def test_lists_as_scripts_print_them(tmp_path, listed):
    cube = envi(tmp_path, f"sensor = [unclosed\nwavelength = {listed}\nbbl = [1, 0, 1]")
    assert cube.wavelengths.tolist() == [450, 550, 650] and cube.metadata["bad_bands"] == [550]


def test_reflectance_gains_come_before_those_for_radiance(tmp_path):
    fields = (
        "wavelength = {450, 550, 650}\ndata reflectance gain values = {0.01, 0.02, 0.01}\n"
        "data reflectance offset values = {0, 0, -0.1}\ndata gain values = {5, 5, 5}"
    )
    with pytest.warns(Caveat, match="read as reflectance"):
        cube = envi(tmp_path, fields)
    np.testing.assert_allclose(cube.data, VALUES * [0.01, 0.02, 0.01] - [0, 0, 0.1], atol=1e-6)
    assert cube.metadata["quantity"] == "reflectance"


def test_surplus_bytes_are_told(tmp_path):
    with pytest.warns(Caveat, match="7 bytes more"):
        cube = envi(tmp_path, "wavelength = {450, 550, 650}", bytes(7))
    assert "header offset" in cube.metadata["caveats"][0]


def test_a_crop_of_a_rotated_cube_lands_where_gdal_puts_that_pixel():
    place = "UTM, 1, 1, 500000, 4000000, 2, 2, 11, North, WGS-84, rotation=30"
    cube = Cube(np.zeros((40, 60, 1)), [500], metadata={"map_info": place})
    words = Reduction((10, 8, 20, 20), 2).apply(cube).metadata["map_info"].split(",")
    wanted = [1, 1, 500025.32, 3999996.14, 4, 4]
    np.testing.assert_allclose(np.array(words[1:7], float), wanted, rtol=0, atol=0.01)


def test_our_tiff_after_gdal_saved_it_band_by_band(tmp_path, cube):
    write_cube(cube, tmp_path / "a.tif")
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        page = tiff.pages.first
        xml = page.tags[42112].value
        start, stop = xml.index("%7B"), xml.index("</Item>")
        xml = xml[:start] + xml[start:stop].replace('"', "&amp;quot;") + xml[stop:]
        tifffile.imwrite(
            tmp_path / "b.tif",
            cube.data.transpose(2, 0, 1),
            photometric="minisblack",
            planarconfig="separate",
            description=page.description,
            metadata=None,
            extratags=[(42112, "s", 0, xml)],
        )
    with pytest.warns(Caveat, match="lost its std and flags"):
        found = read_cube(tmp_path / "b.tif")
    np.testing.assert_array_equal(found.data, cube.data)
    assert found.metadata["camera"] == "Nikon D700"


@pytest.mark.parametrize("place", ["page", "file", "alpha"])
def test_gdal_masks_become_nan(tmp_path, place):
    valid = VALUES[..., 0] != 21
    items = (f'<Item name="wavelength" sample="{n}">{450 + 100 * n}</Item>' for n in range(3))
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(
            np.dstack([VALUES, valid]) if place == "alpha" else VALUES,
            photometric="minisblack",
            planarconfig="contig",
            extrasamples=[0, 0, 2] if place == "alpha" else [0, 0],
            metadata=None,
            extratags=[(42112, "s", 0, f"<GDALMetadata>{''.join(items)}</GDALMetadata>")],
        )
        if place == "page":
            tiff.write(valid, subfiletype=4, photometric="mask", metadata=None)
    if place == "file":
        tifffile.imwrite(tmp_path / "a.tif.msk", valid * np.uint8(255))
    wanted = np.where(valid[..., None], VALUES, np.nan)
    np.testing.assert_array_equal(read_cube(tmp_path / "a.tif").data, wanted)

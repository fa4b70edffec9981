"""Finding a coarse cube in a photo."""

import cv2
import numpy as np
import pytest
import tifffile
from known_scene import GRID, binned, photo_of, scene

from bandlift import Caveat, Cube, InputError, read_cube, write_cube
from bandlift._georeference import georeference
from bandlift.calibration._pairs import load_coarse, locate, pose_record
from bandlift.formats._photos import open_photo
from bandlift.formats.cubes._images import read_georeference
from bandlift.reduction import Reduction

TRUTH = scene()
PHOTO, COARSE = photo_of(TRUTH), binned(TRUTH, 8)


def found(photo, cube, points=None):
    coarse = load_coarse(cube, points)
    return pose_record(coarse, locate(coarse, open_photo(photo)))


def box(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


@pytest.mark.parametrize("ratio", [2, 8, 16])
def test_an_exactly_binned_cube_keeps_the_same_view_and_no_blur(ratio):
    record = found(PHOTO, binned(TRUTH, ratio))
    assert (record["corners"], record["blur"]) == (box(0, 0, 128, 96), 0)


def test_a_noisy_cube_earns_its_shift_and_no_other_freedom():
    moved = binned(np.roll(TRUTH, (-2, -3), (0, 1)), 8).data[:-1, :-1]
    noisy = Cube(np.random.default_rng(0).normal(moved, 0.08), GRID)
    record = found(PHOTO[:-8, :-8] ** 0.6, noisy)
    assert (record["ratio"], record["rotation"]) == (8, 0)
    np.testing.assert_allclose(record["corners"], box(3, 2, 123, 90), atol=1)


def test_a_gap_in_the_photo_does_not_pull_the_pose():
    photo = PHOTO[:-8, :-8].copy()
    photo[:22] = np.nan
    record = found(photo, binned(TRUTH[2:-6, 3:-5], 8))
    np.testing.assert_allclose(record["corners"], box(3, 2, 123, 90), atol=0.3)


def test_a_mirrored_part_of_the_view_is_found():
    record = found(PHOTO, Cube(binned(TRUTH[20:84, 28:108], 4).data[:, ::-1], GRID))
    np.testing.assert_allclose(record["corners"], box(108, 20, 28, 84), atol=0.3)


def test_matching_points_are_believed_where_nothing_matches():
    noise = Cube(np.random.default_rng(0).random(COARSE.shape), GRID)
    with pytest.raises(InputError, match="No part of the photo matches"):
        found(PHOTO, noise)
    record = found(PHOTO, noise, [(5.5, 3.5, 0, 0), (85.5, 83.5, 10, 10)])
    assert record["corners"] == box(2, 0, 130, 96)
    with pytest.raises(InputError, match="Check the matching points"):
        found(PHOTO, noise, [(905, 3, 0, 0), (985, 83, 10, 10)])


def test_a_plain_cube_matches_only_a_plain_photo():
    plain = Cube(np.full(COARSE.shape, 0.4), GRID)
    assert found(np.full(PHOTO.shape, 0.2), plain)["corners"] == box(0, 0, 128, 96)
    with pytest.raises(InputError, match="No part"):
        found(PHOTO, plain)


def test_bad_bands_are_left_out_and_named():
    with pytest.warns(Caveat, match="1 bands of the coarse cube .* marked as bad"):
        coarse = load_coarse(Cube(COARSE.data, GRID, metadata={"bad_bands": [550]}), None)
    assert GRID[np.isnan(coarse.spectra).any(axis=(0, 1))].tolist() == [550]


def geotiff(path, photo, east, north):
    """Write a photo with pixels of half a metre, in UTM zone 33 north."""
    tags = [
        (33550, "d", 3, (0.5, 0.5, 0)),
        (33922, "d", 6, (0, 0, 0, east, north, 0)),
        (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633)),
    ]
    tifffile.imwrite(path, photo, photometric="rgb", extratags=tags)
    return path


def mapped_scan(zone=33, east=1000):
    place = f"UTM, 1, 1, {east}, 5000, 2, 2, {zone}, North, WGS-84"
    return Cube(binned(TRUTH, 4).data, GRID, metadata={"map_info": place})


def test_georeferences_place_a_photo_in_a_far_wider_cube(tmp_path):
    # The photo's own place is out by a pixel, as real ones are.
    tile = geotiff(tmp_path / "tile.tif", PHOTO[40:80, 72:112], 1036.5, 4980)
    np.testing.assert_allclose(found(tile, mapped_scan())["corners"], box(-72, -40, 56, 56), atol=1)


@pytest.mark.parametrize(
    ("scan", "message"),
    [
        (mapped_scan(zone=32), r"EPSG:32633.*EPSG:32632.*different coordinate systems"),
        (mapped_scan(east=1500), "does not match .* where their georeferences put it"),
    ],
)
def test_georeferences_that_cannot_be_used_are_named(tmp_path, scan, message):
    with pytest.warns(Caveat, match=message):
        record = found(geotiff(tmp_path / "photo.tif", PHOTO, 1000, 5000), scan)
    assert record["corners"] == box(0, 0, 128, 96)


@pytest.mark.parametrize("suffix", [".hdr", ".tif"])
def test_real_georeferenced_files_place_a_cube_too_small_to_match(data, tmp_path, suffix):
    photo = data / "formats/rgbsmall_DEFLATE_separate.tif"
    source = data / "formats/envi_rgbsmall_bsq.hdr" if suffix == ".hdr" else photo
    whole = read_cube(source, wavelengths=[450, 550, 650])
    write_cube(Reduction((10, 22, 20, 15), 5).apply(whole), tmp_path / f"scan{suffix}")
    assert found(photo, tmp_path / f"scan{suffix}")["corners"] == box(10, 22, 30, 37)
    assert georeference(read_georeference(photo)).system == "EPSG:4326"


def test_real_aerial_pairs_are_accepted_and_other_ground_is_not(data):
    with np.load(data / "real/neon.npz") as file:
        photos, cubes, wavelengths = file["photos"], file["cubes"], file["wavelengths"]
    for plot in (12, 16):
        halved = cv2.resize(np.float32(cubes[plot]), (10, 10), interpolation=cv2.INTER_AREA)
        record = found(photos[plot], Cube(halved, wavelengths))
        np.testing.assert_allclose(record["corners"], box(0, 0, 200, 200), atol=10)
        with pytest.raises(InputError, match="No part"):
            found(photos[plot + 1], Cube(halved, wavelengths))

"""What a photo's container says of its pixels is used, however it says it."""

import io
import struct
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import pyvips
import tifffile
from PIL import Image, ImageOps
from readers.test_photos import (
    CODES,
    P3,
    TO_P3,
    WORDS,
    adobe_marker,
    assert_reads,
    chunk,
    decoded,
    pixels,
)
from readers.test_raw import flat, write_dng

from bandlift import Caveat, InputError
from bandlift._georeference import georeference
from bandlift.formats._photos import open_photo
from bandlift.formats._pictures import read_counts
from bandlift.formats.cubes._images import read_georeference

pytestmark = pytest.mark.filterwarnings("error::bandlift.errors.Caveat")

ORANGE = np.full((16, 16, 3), (200, 120, 60), np.uint8)
ORANGE_IN_P3 = np.linalg.solve(TO_P3, decoded(ORANGE[0, 0] / 255))
ORANGE_IN_PQ = (10.8, -0.44, -0.13)


def avif(samples, **options):
    return imagecodecs.avif_encode(samples, level=100, speed=10, numthreads=1, **options)


@pytest.mark.parametrize("box", [b"colr", b"free"], ids=["in nclx", "in the bitstream"])
@pytest.mark.parametrize(
    ("primaries", "transfer", "expected"),
    [
        (12, 13, ORANGE_IN_P3),
        (1, 8, ORANGE[0, 0] / 255),
        (9, 16, ORANGE_IN_PQ),
        (9, 18, (1.81, 0.167, 0.028)),
    ],
)
def test_avif_code_points(tmp_path, box, primaries, transfer, expected):
    encoded = avif(ORANGE, primaries=primaries, transfer=transfer).replace(b"colr", box)
    (path := tmp_path / "a.avif").write_bytes(encoded.replace(b"ftypavif", b"ftypmif1"))
    np.testing.assert_allclose(pixels(path)[8, 8], expected, rtol=0.01, atol=0.006)


def test_avif_with_a_profile_and_a_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(ORANGE[:8]).save(tmp_path / "a.avif", icc_profile=P3, exif=exif, quality=100)
    assert_reads(tmp_path / "a.avif", ORANGE_IN_P3, 0.01)
    assert open_photo(tmp_path / "a.avif").shape == (16, 8, 3)


def test_premultiplied_avif(tmp_path):
    image = Image.new("RGBA", (16, 16), (200, 120, 60, 128))
    image.save(tmp_path / "a.avif", alpha_premultiplied=True, quality=100)
    assert_reads(tmp_path / "a.avif", decoded(ORANGE / 255), 0.015)


@pytest.mark.parametrize("bits", [10, 12])
def test_deep_avif_has_its_white(tmp_path, bits):
    counts = WORDS >> 16 - bits
    counts[2, 3] = 2**bits - 1
    (tmp_path / "a.avif").write_bytes(avif(counts, bitspersample=bits, primaries=1, transfer=8))
    values, flags = open_photo(tmp_path / "a.avif").read(slice(None))
    np.testing.assert_allclose(values, counts / (2**bits - 1), atol=1e-6)
    assert np.argwhere(flags).tolist() == [[2, 3]]


@pytest.mark.parametrize("box", [b"colr", b"free"], ids=["in nclx", "in the bitstream"])
@pytest.mark.parametrize("range", ["limited", "full"])
def test_grey_avif_in_either_range(tmp_path, box, range):
    Image.new("L", (16, 16), 40).save(encoded := io.BytesIO(), "avif", quality=100, range=range)
    (tmp_path / "a.avif").write_bytes(encoded.getvalue().replace(b"colr", box))
    assert_reads(tmp_path / "a.avif", 40 / 255, 0.004, encoding="linear")


def test_an_animated_avif_gives_its_main_picture(tmp_path):
    first, second = Image.fromarray(ORANGE), Image.fromarray(ORANGE // 2)
    first.save(tmp_path / "a.avif", append_images=[second], quality=100, speed=10)
    with pytest.warns(Caveat, match="animation"):
        assert_reads(tmp_path / "a.avif", decoded(ORANGE / 255), 0.01)


def test_a_bmp_of_sixteen_bits_reaches_white(tmp_path):
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 58, 54, 40, 2, 1, 1, 16)
    (tmp_path / "a.bmp").write_bytes(header + struct.pack("<2H", 0x7FFF, 0x001F))
    assert_reads(tmp_path / "a.bmp", [[1, 1, 1], [0, 0, 1]])


def test_tiffs_as_scanners_and_editors_save_them(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, CODES, extratags=[(274, "B", 1, 3)])
    assert_reads(path, decoded(CODES[::-1, ::-1] / 255))
    opaque_white = np.tile(np.uint16([65535, 0, 0, 65535]), (4, 4, 1))
    tifffile.imwrite(path, opaque_white, photometric="cielab", extrasamples=[2])
    assert_reads(path, 1, 0.002)
    tifffile.imwrite(path, np.float32(CODES / 255), photometric="rgb", iccprofile=P3)
    with pytest.warns(Caveat, match="floats, which are taken as linear"):
        open_photo(path)
    tifffile.imwrite(path, np.moveaxis(CODES, 2, 0), photometric="ycbcr", planarconfig="separate")
    with pytest.raises(InputError, match="planar YCbCr"):
        open_photo(path)


def test_an_hdr_profile_is_read_by_its_code_points(tmp_path):
    start, size = struct.unpack_from(">II", P3, P3.index(b"wtpt") + 4)
    tag = (b"cicp" + bytes([0, 0, 0, 0, 9, 16, 0, 1])).ljust(size, b"\0")
    tagged = (P3[:start] + tag + P3[start + size :]).replace(b"wtpt", b"cicp")
    tifffile.imwrite(tmp_path / "a.tif", ORANGE, iccprofile=tagged)
    assert_reads(tmp_path / "a.tif", ORANGE_IN_PQ, 0.05)


@pytest.mark.parametrize(
    ("tag", "kind", "white", "expected"),
    [
        (chunk(b"cICP", bytes([1, 8, 0, 0])), "u1", 235, (100 - 16) / 219),
        (chunk(b"sBIT", bytes([12])), "u2", 65520, 100 / 65535),
    ],
)
def test_a_png_whose_white_is_low(tmp_path, tag, kind, white, expected):
    Image.fromarray(np.array([[100, white]], kind)).save(tmp_path / "a.png", **tag)
    values, flags = open_photo(tmp_path / "a.png", encoding="linear").read(slice(None))
    assert (values[0, 0, 0], flags.tolist()) == (pytest.approx(expected), [[0, 1]])


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_interlacing_changes_nothing(tmp_path, channels):
    samples = np.dstack([WORDS, WORDS[..., 0] * (WORDS[..., 1] > 9000)])[..., -channels:]
    kind = "rgb16" if channels > 2 else "grey16"
    image = pyvips.Image.new_from_array(np.ascontiguousarray(samples), interpretation=kind)
    image.write_to_file(tmp_path / "a.png")
    image.write_to_file(tmp_path / "b.png", interlace=True)
    assert_reads(tmp_path / "b.png", pixels(tmp_path / "a.png", encoding="srgb"), encoding="srgb")


def test_jpeg_xl_is_refused_by_name(tmp_path):
    (tmp_path / "a.jxl").write_bytes(imagecodecs.jpegxl_encode(ORANGE, effort=1))
    with pytest.raises(InputError, match=r"JPEG XL.*djxl"):
        open_photo(tmp_path / "a.jxl")


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("subifds", [None, 1])
def test_a_thumbnail_is_not_the_picture(tmp_path, subifds, compression):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        turn = [(274, "H", 1, 3)]
        tiff.write(CODES[::3, ::3], subfiletype=1, subifds=subifds, extratags=turn, metadata=None)
        tiff.write(CODES, compression=compression, metadata=None)
    assert_reads(tmp_path / "a.tif", decoded(CODES[::-1, ::-1] / 255))


def test_counts_are_not_a_thumbnails(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", CODES[::3, ::3, 0], subfiletype=1)
    tifffile.imwrite(tmp_path / "a.tif", WORDS[..., 0], append=True)
    np.testing.assert_array_equal(read_counts(tmp_path / "a.tif"), WORDS[..., 0])


def test_other_pictures_are_mentioned(tmp_path):
    small, large = Image.fromarray(CODES[:4, :4]), Image.fromarray(CODES)
    small.save(tmp_path / "a.tif", save_all=True, append_images=[large])
    with pytest.warns(Caveat, match="only the largest"):
        assert_reads(tmp_path / "a.tif", decoded(CODES / 255))
    large.save(tmp_path / "a.webp", append_images=[ImageOps.flip(large)], lossless=True)
    with pytest.warns(Caveat, match="2 images"):
        assert_reads(tmp_path / "a.webp", decoded(CODES / 255))


@pytest.mark.parametrize("mode", [m for m in Image.MODES if m[0] not in "CFI"])
def test_pillow_modes(mode):
    colours = Image.fromarray(CODES // 2 + 64)
    plain = {"La": "LA", "RGBa": "RGBA"}.get(mode, mode)
    image = colours.quantize().convert(plain) if mode[0] == "P" else colours.convert(plain)
    expected = decoded(np.asarray(image.convert("RGB")) / 255)
    assert_reads(image.convert(mode), expected, 0.05 if mode == "LAB" else 1e-6)


def test_pillow_modes_that_are_not_eight_bit_rgb(tmp_path):
    for mode, kind in {"I;16": "<u2", "I;16B": ">u2", "I": "=i4", "F": "=f4"}.items():
        image = Image.frombytes(mode, (14, 9), WORDS[..., 0].astype(kind).tobytes())
        assert_reads(image, WORDS[..., :1] / 65535, white_level=65535)
    inks = Image.fromarray(CODES).convert("CMYK")
    inks.save(tmp_path / "a.tif")
    assert_reads(inks, pixels(tmp_path / "a.tif"))


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return {"exif": exif}


@pytest.mark.parametrize(
    ("name", "mode", "tags"),
    [
        ("a.jpg", "RGB", {"icc_profile": P3, **turned()}),
        ("a.jpg", "RGB", adobe_marker()),
        ("a.tif", "RGB", {"icc_profile": P3, **turned()}),
        ("a.png", "RGB", chunk(b"gAMA", (100_000).to_bytes(4))),
        ("a.png", "P", {"transparency": 0}),
    ],
)
def test_a_pillow_image_equals_its_file(tmp_path, name, mode, tags):
    image = Image.fromarray(CODES)
    (image.quantize(8) if mode == "P" else image).save(path := tmp_path / name, **tags)
    assert_reads(Image.open(io.BytesIO(path.read_bytes())), pixels(path), 0.01)


def test_a_pillow_image_keeps_its_files_depth_until_it_is_changed(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", WORDS, iccprofile=P3)
    with Image.open(path) as image:
        assert_reads(image, pixels(path))
        image.paste((0, 0, 0), (0, 0, 14, 9))
        assert_reads(image, 0)


FORKED = """
import multiprocessing, sys
from bandlift.formats._photos import open_photo
def shape(path): return open_photo(path).shape
expected = list(map(shape, sys.argv[1:]))
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(shape, sys.argv[1:]).get(60) == expected
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
def test_a_forked_worker_reads_photos(tmp_path):
    image = Image.fromarray(np.tile(CODES, (9, 9, 1)))
    for suffix in ("jpg", "png", "webp", "gif", "avif"):
        image.save(tmp_path / f"a.{suffix}", speed=10)
    image.convert("CMYK").save(tmp_path / "inks.tif", compression="tiff_lzw")
    pyvips.Image.new_from_array(CODES).write_to_file(tmp_path / "laced.png", interlace=True)
    write_dng(tmp_path / "a.nef", flat())
    subprocess.run([sys.executable, "-c", FORKED, *tmp_path.iterdir()], check=True)


@pytest.mark.parametrize("raster_type", [1, 2], ids=["pixel is area", "pixel is point"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_geotiff_keeps_each_pixel_in_its_place(tmp_path, orientation, raster_type):
    # Each pixel holds the east and north of its own centre.
    y, x = np.indices((4, 6)) + (raster_type == 1) / 2
    places = np.dstack([100 + 2 * x, 900 - 3 * y]).astype(np.float32)
    keys = (1, 1, 0, 2, 1025, 0, 1, raster_type, 3072, 0, 1, 32633)
    tags = [(33550, "d", 3, (2, 3, 0)), (33922, "d", 6, (0, 0, 0, 100, 900, 0))]
    tags += [(34735, "H", 12, keys), (274, "H", 1, orientation)]
    layout = {"photometric": "minisblack", "planarconfig": "contig", "extrasamples": [0]}
    tifffile.imwrite(path := tmp_path / "a.tif", places, extratags=tags, **layout)
    upright, place = pixels(path), georeference(read_georeference(path))
    y, x = np.indices(upright.shape[:2])
    np.testing.assert_allclose(np.dstack([x, y, x * 0 + 1]) @ place.to_map[:2].T, upright)
    assert place.system == "EPSG:32633"

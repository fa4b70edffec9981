"""Photos of every kind give the linear values that independent writers put in them."""

import struct

import cv2
import numpy as np
import OpenEXR
import pytest
import pyvips
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

from bandlift import Caveat, Flag, InputError
from bandlift.formats import _pictures as pictures
from bandlift.formats._photos import is_photo, open_photo

RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(1, 255, (9, 14, 3), np.uint8)
WORDS = RANDOM.integers(1, 65535, (9, 14, 3), np.uint16)
FLOATS = RANDOM.random((9, 14, 3), np.float32)
# Published matrices from linear sRGB, and each space's primaries adapted to D50.
TO_ADOBE = np.array([[0.71513, 0.28487, 0], [0, 1, 0], [0, 0.04116, 0.95884]])
TO_P3 = np.array([[0.82246, 0.17754, 0], [0.03319, 0.96681, 0], [0.01708, 0.07240, 0.91052]])
ADOBE_D50 = [(0.60974, 0.31111, 0.01947), (0.20528, 0.62567, 0.06087), (0.14919, 0.06322, 0.74457)]
P3_D50 = [(0.51512, 0.24120, -0.00105), (0.29198, 0.69225, 0.04189), (0.15710, 0.06657, 0.78407)]


def decoded(values):
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def encoded(values):
    return np.where(values <= 0.0031308, values * 12.92, 1.055 * values ** (1 / 2.4) - 0.055)


def pixels(source, **options):
    photo = open_photo(source, **options)
    values = photo.read(slice(None)).pixels
    assert values.dtype == np.float32 and values.flags.c_contiguous and values.shape == photo.shape
    return values


def assert_reads(source, expected, atol=1e-6, **options):
    values = pixels(source, **options)
    np.testing.assert_allclose(values, np.broadcast_to(expected, values.shape), atol=atol)


def fixed(*numbers):
    return b"".join(struct.pack(">i", round(number * 65536)) for number in numbers)


def profile(colourants, curve):
    tags = {b"wtpt": b"XYZ \0\0\0\0" + fixed(0.9642, 1, 0.8249)}
    for channel, xyz in zip((b"r", b"g", b"b"), colourants, strict=True):
        tags |= {channel + b"XYZ": b"XYZ \0\0\0\0" + fixed(*xyz), channel + b"TRC": curve}
    table, body, start = len(tags).to_bytes(4), b"", 132 + 12 * len(tags)
    for name, tag in tags.items():
        table, body = table + name + struct.pack(">II", start + len(body), len(tag)), body + tag
    header = (start + len(body)).to_bytes(4) + b"\0\0\0\0\4\0\0\0mntrRGB XYZ " + bytes(12) + b"acsp"
    return (header.ljust(68, b"\0") + fixed(0.9642, 1, 0.8249)).ljust(128, b"\0") + table + body


ADOBE = profile(ADOBE_D50, b"curv\0\0\0\0" + struct.pack(">IHH", 1, 563, 0))
P3 = profile(
    P3_D50, b"para\0\0\0\0\0\3\0\0" + fixed(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
)


def test_float_arrays_are_served_as_views():
    photo = open_photo(FLOATS)
    strip = photo.read(slice(2, 5))
    assert np.shares_memory(strip.pixels, FLOATS) and strip.flags is None
    assert (photo.space, photo.noise) == ("linear", None)


@pytest.mark.parametrize(
    ("array", "options", "expected"),
    [
        (CODES, {}, decoded(CODES / 255)),
        (CODES.tolist(), {}, decoded(CODES / 255)),
        (WORDS.astype(">u2"), {}, decoded(WORDS / 65535)),
        (CODES[..., 0], {}, decoded(CODES[..., :1] / 255)),
        (CODES[:1, :1], {}, decoded(CODES[:1, :1] / 255)),
        (CODES, {"encoding": "linear", "camera_channels": 3}, CODES / 255),
        (FLOATS, {"encoding": "srgb"}, decoded(FLOATS)),
        (FLOATS.astype(float)[:, ::-1], {}, FLOATS[:, ::-1]),
        (np.dstack([WORDS, WORDS]), {}, np.dstack([WORDS, WORDS]) / 65535),
        (np.dstack([FLOATS, FLOATS[..., 0]]), {}, np.dstack([FLOATS, FLOATS[..., 0]])),
        (np.dstack([FLOATS, np.ones((9, 14))]), {"camera_channels": 3}, FLOATS),
        (np.ones((2, 2, 4)), {"camera_channels": 4}, np.ones((2, 2, 4))),
        (WORDS[..., 0], {"camera_channels": 1}, WORDS[..., :1] / 65535),
        (WORDS >> 4, {"black_level": 64, "white_level": 4095}, ((WORDS >> 4) - 64.0) / 4031),
        (WORDS.astype("i4"), {"white_level": (1e5, 2e5, 4e5)}, WORDS / (1e5, 2e5, 4e5)),
    ],
)
def test_conventions(array, options, expected):
    assert_reads(array, expected, **options)


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (CODES, {"camera_channels": 3}, "developed photo.*Name no camera"),
        (WORDS, {"camera_channels": 3}, "may be linear or gamma-encoded.*encoding"),
        (FLOATS, {"camera_channels": 3, "encoding": "srgb"}, "developed photo"),
        (WORDS.astype("i4"), {}, "white_level"),
        (WORDS, {"black_level": 9, "white_level": 5}, "above its black level"),
        (WORDS, {"black_level": (1, 2)}, "3 channels"),
        (FLOATS, {"encoding": "gamma"}, "encoding"),
        (FLOATS[0, 0], {}, "shaped"),
        (FLOATS[:0], {}, "empty"),
        (FLOATS > 0.5, {}, "bool"),
    ],
)
def test_refusals(array, options, cause):
    with pytest.raises(InputError, match=cause):
        open_photo(array, **options)


@pytest.mark.parametrize(
    ("array", "options", "is_developed", "is_grey"),
    [
        (CODES, {}, True, False),
        (CODES[..., 0], {}, True, True),
        (FLOATS[..., 0], {}, False, True),
        (CODES, {"encoding": "srgb"}, False, False),
        (WORDS, {"white_level": 65535}, False, False),
        (WORDS[..., 0], {"camera_channels": 1}, False, False),
    ],
)
def test_what_was_guessed(array, options, is_developed, is_grey):
    photo = open_photo(array, **options)
    assert (photo.is_developed, photo.is_grey) == (is_developed, is_grey)


@pytest.mark.filterwarnings("error")
def test_only_untagged_deep_data_is_doubted(tmp_path):
    with pytest.warns(Caveat, match="16-bit values are taken as sRGB"):
        open_photo(WORDS)
    open_photo(CODES.tolist())
    open_photo(WORDS, encoding="srgb")
    tifffile.imwrite(tmp_path / "a.tif", WORDS, iccprofile=P3)
    assert open_photo(tmp_path / "a.tif").is_developed


@pytest.mark.parametrize("suffix", ["jpg", "tif", "avif"])
def test_developed_photos_name_their_camera(tmp_path, suffix):
    exif = Image.Exif()
    exif.update({271: "NIKON CORPORATION", 272: "NIKON D70"})
    Image.fromarray(CODES).save(tmp_path / f"a.{suffix}", exif=exif)
    assert open_photo(tmp_path / f"a.{suffix}").camera_name == "NIKON D70"


@pytest.mark.parametrize("channels", [3, 5])
def test_clipped_pixels_are_flagged(channels):
    counts = np.full((4, 4, channels), 100, np.uint16)
    counts[1, 2, -1] = 4095
    expected = (counts[..., -1] > 100) * Flag.CLIPPED
    for array in (counts, counts.astype(float)):
        photo = open_photo(array, white_level=4095)
        np.testing.assert_array_equal(photo.read(slice(None)).flags, expected)
        assert photo.read(slice(2, 4)).flags is None


@pytest.mark.parametrize("array", [CODES, FLOATS])
def test_masked_pixels_are_no_data(array):
    masked = np.ma.masked_array(array)
    masked[2, 3] = np.ma.masked
    assert np.argwhere(np.isnan(pixels(masked)).any(axis=2)).tolist() == [[2, 3]]


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "webp", "ppm"])
@pytest.mark.parametrize("mode", ["RGB", "L", "P", "1", "RGBA", "LA"])
def test_modes(tmp_path, suffix, mode):
    image = Image.fromarray(CODES).convert(mode)
    if mode not in {"bmp": ("RGB", "L", "P", "1"), "ppm": ("RGB", "L")}.get(suffix, [mode]):
        image = image.convert("RGB")
    expected = decoded(np.asarray(image.convert("RGB")) / 255)
    if image.mode.endswith("A"):
        image.putpixel((3, 2), (0,) * len(mode))
        expected[2, 3] = np.nan
    image.save(path := tmp_path / f"résumé [1].{suffix}", lossless=True)
    assert is_photo(path)
    assert_reads(path, expected)


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
def test_sixteen_bits(tmp_path, suffix):
    cv2.imwrite(path := str(tmp_path / f"deep.{suffix}"), WORDS[..., ::-1])
    assert_reads(path, decoded(WORDS / 65535))
    assert_reads(path, WORDS / 65535, camera_channels=3, encoding="linear")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(CODES).save(path := tmp_path / f"turned.{suffix}", exif=exif, subsampling=0)
    assert_reads(path, decoded(np.asarray(ImageOps.exif_transpose(Image.open(path))) / 255), 0.01)


def test_one_colour_in_every_space(tmp_path):
    colours = 0.05 + 0.9 * FLOATS.astype(float)
    spaces = {ADOBE: (colours @ TO_ADOBE.T) ** (256 / 563), P3: encoded(colours @ TO_P3.T)}
    for tag, values in spaces.items():
        words = np.rint(values * 65535).astype(np.uint16)
        tifffile.imwrite(tmp_path / "wide.tif", words, iccprofile=tag)
        image = pyvips.Image.new_from_array(words, interpretation="rgb16").copy()
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", tag)
        image.write_to_file(tmp_path / "wide.png")
        for path in (tmp_path / "wide.tif", tmp_path / "wide.png"):
            assert_reads(path, colours, 5e-4)
            with pytest.raises(InputError, match="developed"):
                open_photo(path, camera_channels=3)


def chunk(name, body):
    info = PngImagePlugin.PngInfo()
    info.add(name, body)
    return {"pnginfo": info}


def adobe_marker():
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    return {"exif": exif, "quality": 100}


@pytest.mark.parametrize(
    ("name", "tags", "to_space"),
    [
        ("p3.png", {"icc_profile": P3}, TO_P3),
        ("p3.png", chunk(b"cICP", bytes([12, 13, 0, 1])), TO_P3),
        ("adobe.jpg", {"icc_profile": ADOBE, "quality": 100}, TO_ADOBE),
        ("adobe.jpg", adobe_marker(), TO_ADOBE),
    ],
)
def test_colours_outside_srgb_go_negative(tmp_path, name, tags, to_space):
    Image.new("RGB", (8, 8), (0, 255, 0)).save(tmp_path / name, **tags)
    assert_reads(tmp_path / name, np.linalg.inv(to_space)[:, 1], 1e-3)


@pytest.mark.parametrize(
    ("gamma", "expected"),
    [(100_000, CODES / 255), (55_556, (CODES / 255) ** 1.8), (45_455, decoded(CODES / 255))],
)
def test_png_gamma(tmp_path, gamma, expected):
    Image.fromarray(CODES).save(tmp_path / "g.png", **chunk(b"gAMA", gamma.to_bytes(4)))
    assert_reads(tmp_path / "g.png", expected, 1e-5)


@pytest.mark.parametrize("name", ["cmyk.tif", "cmyk.jpg", "lab.tif"])
def test_print_colour_spaces(tmp_path, name):
    colour = np.full((8, 8, 3), (170, 120, 90), np.uint8)
    image = pyvips.Image.new_from_array(colour, interpretation="srgb")
    image = (
        image.icc_transform("cmyk", input_profile="srgb")
        if "cmyk" in name
        else image.colourspace("labs")
    )
    image.write_to_file(tmp_path / name)
    assert_reads(tmp_path / name, decoded(colour / 255), 0.015)


def test_bare_paper_is_clipped(tmp_path):
    inks = np.array([[[0, 0, 0, 0], [0, 200, 200, 0], [0, 0, 0, 90], [40, 40, 40, 0]]], np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", inks, photometric="separated")
    assert open_photo(tmp_path / "a.tif").read(slice(None)).flags.tolist() == [[1, 1, 0, 0]]
    with pytest.raises(InputError, match="not counts"):
        open_photo(tmp_path / "a.tif", encoding="linear")


def test_a_profile_of_look_up_tables(tmp_path):
    corners = np.indices((2, 2, 2)).reshape(3, -1).T @ np.array(P3_D50)
    ramps = struct.pack(">2H", 0, 65535) * 3
    table = b"mft2\0\0\0\0\3\3\2\0" + fixed(*np.eye(3).flat) + b"\0\2\0\2"
    table += ramps + np.rint(corners.clip(0) * 32768).astype(">u2").tobytes() + ramps
    tagged = profile(P3_D50, table).replace(b"rTRC", b"A2B0").replace(b"mntr", b"scnr")
    words = WORDS.copy()
    words[2, 3, 1] = 65535
    tifffile.imwrite(tmp_path / "a.tif", words, iccprofile=tagged)
    values, flags = open_photo(tmp_path / "a.tif").read(slice(None))
    np.testing.assert_allclose(values @ TO_P3.T, words / 65535, atol=0.01)
    assert np.argwhere(flags).tolist() == [[2, 3]]
    assert_reads(tmp_path / "a.tif", words / 65535, encoding="linear", camera_channels=3)


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_packed_tiff(tmp_path, bits):
    counts, top = WORDS >> 16 - bits, 2**bits - 1
    counts[0, 0] = top
    tifffile.imwrite(tmp_path / "a.tif", counts, bitspersample=bits)
    assert_reads(tmp_path / "a.tif", counts / top, encoding="linear")
    assert open_photo(tmp_path / "a.tif").read(slice(1)).flags[0, 0] == Flag.CLIPPED
    tifffile.imwrite(tmp_path / "b.tif", counts[..., 0], bitspersample=bits)
    np.testing.assert_array_equal(pictures.read_counts(tmp_path / "b.tif"), counts[..., 0])


@pytest.mark.parametrize("compression", ["lzw", "zstd", "packbits"])
def test_compression_changes_nothing(tmp_path, compression):
    stack = np.dstack([WORDS, WORDS[..., 0]])
    tifffile.imwrite(
        tmp_path / "a.tif",
        stack,
        compression=compression,
        photometric="minisblack",
        planarconfig="contig",
    )
    assert_reads(tmp_path / "a.tif", stack / 65535)
    tifffile.imwrite(
        tmp_path / "b.tif", FLOATS.astype(float), compression=compression, photometric="rgb"
    )
    assert_reads(tmp_path / "b.tif", FLOATS)


@pytest.mark.parametrize("channels", [2, 5, 16])
@pytest.mark.parametrize(("name", "save"), [("a.tif", tifffile.imwrite), ("a.npy", np.save)])
def test_bare_arrays_with_channels_first_or_last(tmp_path, name, save, channels):
    stack = np.tile(FLOATS, 6)[..., :channels]
    for array in (stack, np.moveaxis(stack, 2, 0)):
        save(tmp_path / name, array)
        assert_reads(tmp_path / name, stack, camera_channels=channels)


def test_opencv_s_unmarked_alpha_and_a_low_maximum(tmp_path):
    cv2.imwrite(tmp_path / "a.tif", np.dstack([FLOATS[..., ::-1], np.ones((9, 14), np.float32)]))
    assert_reads(tmp_path / "a.tif", FLOATS)
    (tmp_path / "a.ppm").write_bytes(b"P6 1 1 100\n" + bytes([20, 50, 100]))
    assert_reads(tmp_path / "a.ppm", [0.2, 0.5, 1], encoding="linear")


@pytest.mark.parametrize("name", ["L.bmp", "L.pgm", "P.bmp", "P.tif"])
def test_counts_from_machine_vision_and_label_tools(tmp_path, name):
    image = Image.fromarray(CODES[..., 0])
    if name[0] == "P":
        image.putpalette(RANDOM.integers(0, 256, 768).tolist())
    image.save(tmp_path / name)
    np.testing.assert_array_equal(pictures.read_counts(tmp_path / name), CODES[..., 0])


def test_a_damaged_exr_prints_no_result(tmp_path, capfd):
    OpenEXR.File({}, {"RGB": FLOATS}).write(str(path := tmp_path / "a.exr"))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="damaged"):
        open_photo(path)
    assert not capfd.readouterr().out


@pytest.mark.parametrize("layout", ["samples", "planes", "pages", "lzw pages", "imagej", "npy"])
@pytest.mark.parametrize("channels", [2, 4, 16])
def test_stacks(tmp_path, layout, channels):
    stack = np.tile(WORDS, 6)[..., :channels] >> np.arange(channels, dtype=np.uint16) % 5
    planes, path, grey = (
        np.moveaxis(stack, 2, 0),
        tmp_path / "stack.tif",
        {"photometric": "minisblack"},
    )
    if layout == "npy":
        np.save(path := tmp_path / "stack.npy", stack)
    elif layout == "samples":
        tifffile.imwrite(path, stack, planarconfig="contig")
    elif layout == "planes":
        tifffile.imwrite(path, planes, planarconfig="separate", byteorder=">", **grey)
    elif layout == "imagej":
        tifffile.imwrite(path, planes, imagej=True)
    else:
        for plane in planes:
            tifffile.imwrite(
                path, plane, append=True, compression="lzw" if "lzw" in layout else None
            )
    assert_reads(path, stack / 65535, camera_channels=channels)


def test_float_files(tmp_path):
    bright = 4 * FLOATS - 0.5
    tifffile.imwrite(tmp_path / "a.tif", bright, photometric="rgb")
    tifffile.imwrite(
        tmp_path / "b.tif", bright, photometric="rgb", compression="lzw", predictor=True
    )
    cv2.imwrite(str(tmp_path / "c.pfm"), bright[..., ::-1])
    OpenEXR.File({}, {"RGB": bright}).write(str(tmp_path / "d.exr"))
    covered = np.dstack([bright, np.ones((9, 14), np.float32)]) / 2
    OpenEXR.File({}, {"RGBA": covered}).write(str(tmp_path / "e.exr"))
    unused_alpha = np.dstack([bright, np.zeros((9, 14), np.float32)])
    OpenEXR.File({}, {"RGBA": unused_alpha}).write(str(tmp_path / "f.exr"))
    for path in tmp_path.iterdir():
        assert_reads(path, bright, camera_channels=3)


def test_exr_primaries_and_stacks(tmp_path):
    header = {"chromaticities": (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329)}
    OpenEXR.File(header, {"RGB": np.float32(FLOATS @ TO_P3.T)}).write(str(tmp_path / "p3.exr"))
    assert_reads(tmp_path / "p3.exr", FLOATS, 5e-4)
    planes = {f"band{n}": np.full((2, 2), n, np.float16) for n in range(12)}
    OpenEXR.File({}, planes).write(str(tmp_path / "stack.exr"))
    assert_reads(tmp_path / "stack.exr", np.arange(12))


def test_strips_do_not_depend_on_their_bounds(tmp_path):
    Image.fromarray(np.tile(CODES, (3, 5, 1))).save(tmp_path / "p3.png", icc_profile=P3)
    photo = open_photo(tmp_path / "p3.png")
    strips = [photo.read(slice(top, top + 4)).pixels for top in range(0, 27, 4)]
    np.testing.assert_array_equal(np.concatenate(strips), photo.read(slice(None)).pixels)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "bmp", "gif", "ppm", "npy", "exr"])
@pytest.mark.parametrize("share", [0, 0.01, 0.6, 0.9])
def test_truncated_files_are_named(tmp_path, suffix, share):
    path, codes = (
        tmp_path / f"cut.{suffix}",
        np.random.default_rng(1).integers(0, 255, (64, 64, 3), "u1"),
    )
    if suffix == "npy":
        np.save(path, codes)
    elif suffix == "exr":
        OpenEXR.File({}, {"RGB": np.float32(codes)}).write(str(path))
    else:
        Image.fromarray(codes).save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=f"cut.{suffix} .*(empty|truncated|cut short)"):
        open_photo(path)


def test_jpeg_quirks_pass_and_lost_data_do_not(tmp_path):
    Image.fromarray(np.tile(CODES, (9, 9, 1))).save(path := tmp_path / "a.jpg")
    whole, expected = path.read_bytes(), pixels(path)
    for quirk in (whole.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1), whole + b"a trailing video"):
        path.write_bytes(quirk)
        assert_reads(path, expected)
    path.write_bytes(whole[: len(whole) // 2] + b"\xff\xd9")
    with pytest.raises(InputError, match="truncated"):
        open_photo(path)


def test_false_claims_and_wrong_files(tmp_path):
    Image.fromarray(CODES).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes().replace(struct.pack(">HH", 9, 14), b"\x70\0\x70\0"))
    (tmp_path / "text.png").write_text("<svg/>")
    (tmp_path / "text.cr2").write_text("not a raw file")
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    Image.fromarray(CODES).save(tmp_path / "icc.jpg", icc_profile=P3[:150])
    causes = {
        "a.jpg": "claims",
        "text.png": "not a photo",
        "text.cr2": "raw",
        "pickle.npy": "numbers",
    }
    for name, cause in (causes | {"none.jpg": "not exist", "": "folder", "icc.jpg": "ICC"}).items():
        with pytest.raises(InputError, match=cause) as refusal:
            open_photo(tmp_path / name)
        assert name in str(refusal.value)


@pytest.mark.parametrize(("name", "quality"), [("a.png", 0), ("a.jpg", 60), ("a.jpg", 95)])
def test_noise_matches_the_real_error(tmp_path, name, quality):
    random = np.random.default_rng(3)
    shading = cv2.resize(random.random((40, 40, 1)), (256, 256), interpolation=cv2.INTER_CUBIC)
    paint = cv2.resize(
        random.uniform(0.1, 0.8, (7, 7, 3)), (256, 256), interpolation=cv2.INTER_NEAREST
    )
    truth = cv2.GaussianBlur(paint * (0.6 + 0.3 * shading[..., None]), (0, 0), 1)
    Image.fromarray(np.rint(255 * encoded(truth)).astype("u1")).save(
        tmp_path / name, quality=quality
    )
    variance = open_photo(tmp_path / name).noise.variance(truth)
    assert 0.6 < np.sqrt(np.mean((pixels(tmp_path / name) - truth) ** 2 / variance)) < 1.6


@pytest.mark.parametrize(
    ("name", "bits", "channels"),
    [("a.png", 16, 3), ("a.tif", 8, 3), ("a.tif", 16, 4), ("a.tif", 32, 1)],
)
def test_linear_pictures_come_back_linear(tmp_path, name, bits, channels):
    values = np.tile(FLOATS, 2)[..., :channels]
    pictures.write_picture(values, tmp_path / name, bits=bits, linear=True)
    assert_reads(tmp_path / name, values, 0.51 / (2**bits - 1), camera_channels=channels)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_our_own_pictures_have_a_known_tone_curve(tmp_path, name):
    pictures.write_picture(FLOATS, tmp_path / name)
    assert not open_photo(tmp_path / name).is_developed


def test_written_pictures(tmp_path):
    pictures.write_picture(CODES / 255, tmp_path / "a.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "a.png"), CODES)
    for name, bits, cause in (
        ("a.png", 8, "exists"),
        ("a.jpg", 16, "16 bits"),
        ("a.doc", 8, "png"),
    ):
        with pytest.raises(InputError, match=cause):
            pictures.write_picture(FLOATS, tmp_path / name, bits=bits)
    pictures.write_animation([CODES, CODES[::-1], CODES], tmp_path / "a.gif", fps=5)
    with Image.open(tmp_path / "a.gif") as film:
        assert (film.n_frames, film.size, film.info["duration"]) == (3, (14, 9), 200)


def test_counts_are_untouched(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", WORDS[..., 0], extratags=[(274, "H", 1, 6)])
    np.testing.assert_array_equal(pictures.read_counts(tmp_path / "a.tif"), WORDS[..., 0])
    labels = Image.fromarray(CODES).quantize(5)
    labels.save(tmp_path / "labels.png")
    np.testing.assert_array_equal(pictures.read_counts(tmp_path / "labels.png"), labels)
    Image.fromarray(CODES[..., 0]).convert("RGBA").save(tmp_path / "grey.png")
    np.testing.assert_array_equal(pictures.read_counts(tmp_path / "grey.png"), CODES[..., 0])
    Image.fromarray(CODES).save(tmp_path / "colour.png")
    with pytest.raises(InputError, match="colour"):
        pictures.read_counts(tmp_path / "colour.png")

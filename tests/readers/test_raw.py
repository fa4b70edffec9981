"""Raw files, written here as DNG with known levels, noise and tags."""

import io
import struct
import sys

import numpy as np
import pytest
import tifffile

from bandlift import Caveat, InputError
from bandlift.formats._photos import open_photo
from bandlift.formats._photos.raw import camera_name

BLACK, WHITE = 512, 15000
COLOUR = np.array([0.2, 0.5, 0.3])
MATRIX = np.array([[0.8, -0.2, -0.1], [-0.4, 1.2, 0.2], [-0.1, 0.2, 0.7]])


def rationals(values):
    return [part for value in np.ravel(values) for part in (round(value * 1000), 1000)]


def mosaic_of(scene):
    rows, columns = np.indices(scene.shape[:2])
    return scene[rows, columns, rows % 2 + columns % 2]


def write_counts(path, counts, tags=(), **options):
    """Write a mosaic or a linear DNG. `tags` maps names to a type and values, or to None."""
    chosen = {
        "Make": ("s", "Acme"),
        "Model": ("s", "One"),
        "DNGVersion": ("B", (1, 4, 0, 0)),
        "BlackLevel": ("H", [BLACK] * np.atleast_3d(counts).shape[2]),
        "WhiteLevel": ("H", [WHITE] * np.atleast_3d(counts).shape[2]),
        "ColorMatrix1": ("2i", rationals(MATRIX)),
        "AsShotNeutral": ("2I", rationals([0.5, 1, 0.625])),
    }
    if counts.ndim == 2:
        chosen |= {"CFARepeatPatternDim": ("H", (2, 2)), "CFAPattern": ("B", (0, 1, 1, 2))}
    codes = {"CFAPattern": 33422, "BlackLevel": 50714, "WhiteLevel": 50717}
    extra = [
        (codes.get(name) or tifffile.TIFF.TAGS[name], tag[0], len(tag[1]) // len(tag[0]), tag[1])
        for name, tag in (chosen | dict(tags)).items()
        if tag
    ]
    kind = "cfa" if counts.ndim == 2 else "linear_raw"
    tifffile.imwrite(path, counts, photometric=kind, extratags=extra, metadata=None, **options)
    return path


def counts_of(values, ceiling=WHITE):
    return (BLACK + values * (WHITE - BLACK)).round().clip(0, ceiling).astype("u2")


def write_dng(path, scene, orientation=1, ceiling=WHITE):
    counts = counts_of(mosaic_of(scene), ceiling)
    return write_counts(path, counts, {"Orientation": ("H", [orientation])})


def pixels(path, **options):
    return open_photo(path, **options).read(slice(None)).pixels


def opcode_list(*opcodes):
    heads = (
        struct.pack(">4I", number, 0x01030000, 0, len(body)) + body for number, body in opcodes
    )
    return "B", len(opcodes).to_bytes(4) + b"".join(heads)


def area(top=0, left=0, plane=0, planes=1, step=1):
    return struct.pack(">8I", top, left, 64, 96, plane, planes, step, step)


def counted(values, kind, less=0):
    return (len(values) - less).to_bytes(4) + np.array(values, kind).tobytes()


def flat():
    return np.tile(COLOUR, (64, 96, 1))


BOTH_READERS = pytest.mark.parametrize("name", ["a.dng", "a.nef"])
"""A maker's suffix sends the same file through LibRaw's processing."""


@pytest.mark.parametrize("name", ["résumé.DNG", "renamed.tif", "résumé.nef"])
def test_values_and_tags(tmp_path, name):
    photo = open_photo(write_dng(tmp_path / name, flat()), camera_channels=3)
    strip = photo.read(slice(None))
    np.testing.assert_allclose(strip.pixels, flat(), atol=1e-4)
    assert (photo.space, photo.camera_name, strip.flags) == ("raw", "Acme One", None)
    np.testing.assert_allclose(photo.xyz_to_camera, MATRIX, atol=1e-3)
    np.testing.assert_allclose(photo.as_shot_white, [0.5, 1, 0.625], atol=1e-5)


@BOTH_READERS
def test_given_levels(tmp_path, name):
    photo = open_photo(write_dng(tmp_path / name, flat()), black_level=100, white_level=12000)
    expected = (BLACK + COLOUR * (WHITE - BLACK) - 100) / 11900
    np.testing.assert_allclose(photo.read(slice(9, 10)).pixels[0, 9], expected, atol=1e-4)


@pytest.mark.parametrize("ceiling", [WHITE, 13000])
@BOTH_READERS
def test_clipping_is_flagged_upright(tmp_path, name, ceiling):
    scene = flat()
    scene[:16, :16] = 2
    flags = open_photo(write_dng(tmp_path / name, scene, 6, ceiling)).read(slice(None)).flags
    assert flags.shape == (96, 64)
    assert flags[:16, -16:].all() and not flags[20:].any() and not flags[:, :-20].any()


@BOTH_READERS
def test_noise_is_estimated_despite_edges(tmp_path, name):
    random = np.random.default_rng(0)
    scene = np.kron(random.random((12, 12, 3)) ** 3 * 0.7, np.ones((75, 75, 1)))
    scene += random.normal(size=scene.shape) * np.sqrt(0.002**2 + 1e-4 * scene)
    noise = open_photo(write_dng(tmp_path / name, scene)).noise
    assert (noise.floor, noise.shot) == pytest.approx((0.002, 1e-4), rel=0.15)


@pytest.mark.parametrize("container", [b"FUJIFILMCCD-RAW " * 10 + b"II*\0", b"IIRO", b"IIU\0"])
def test_names_in_other_containers(tmp_path, container):
    exif = write_dng(io.BytesIO(), flat()).getvalue()
    (tmp_path / "a.raw").write_bytes(container + exif[4:])
    assert camera_name(tmp_path / "a.raw") == "Acme One"


def test_refusals(tmp_path, monkeypatch):
    path = write_dng(tmp_path / "cut.dng", flat())
    path.write_bytes(path.read_bytes()[:8000])
    with pytest.raises(InputError, match=r"cut\.dng .* cut short"):
        open_photo(path)
    broken = {"OpcodeList2": opcode_list((9, area() + b"short"))}
    with pytest.raises(InputError, match="damaged"):
        open_photo(write_counts(tmp_path / "a.dng", counts_of(flat()), broken))
    path = write_dng(tmp_path / "a.nef", flat())
    monkeypatch.setitem(sys.modules, "rawpy", None)
    with pytest.raises(InputError, match=r'pip install "\.\[raw\]"'):
        open_photo(path)


def test_demosaicing_equals_libraws(tmp_path):
    scene = np.random.default_rng(0).uniform(0.1, 0.5, (64, 96, 3))
    ours, theirs = (pixels(write_dng(tmp_path / name, scene, 8)) for name in ("a.dng", "a.nef"))
    np.testing.assert_allclose(ours[1:-1, 1:-1], theirs[1:-1, 1:-1], atol=1e-4)


@BOTH_READERS
def test_noise_does_not_lift_shadows(tmp_path, name):
    scene = np.random.default_rng(0).normal(0.001, 0.005, (128, 128, 3))
    assert pixels(write_dng(tmp_path / name, scene)).mean() == pytest.approx(0.001, abs=1.5e-4)


@BOTH_READERS
def test_a_linear_file_has_its_levels_and_flags(tmp_path, name):
    scene = flat()
    scene[:10] = 1
    values, flags = open_photo(write_counts(tmp_path / name, counts_of(scene))).read(slice(None))
    np.testing.assert_allclose(values, scene, atol=1e-4)
    assert flags[:10].all() and not flags[10:].any()


@pytest.mark.parametrize("is_mosaic", [False, True])
def test_floats_keep_their_scale(tmp_path, is_mosaic):
    scene = flat().astype("f4")
    scene[:4, :4] = 8
    tags = {"BlackLevel": None, "WhiteLevel": None}
    path = write_counts(tmp_path / "a.dng", mosaic_of(scene) if is_mosaic else scene, tags)
    values, flags = open_photo(path).read(slice(None))
    np.testing.assert_allclose(values[[1, 20], [1, 20]], [[8, 8, 8], COLOUR], rtol=1e-6)
    assert flags is None


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "jpeg", "compressionargs": {"lossless": True, "bitspersample": 16}},
        {"compression": "jpegxl_dng", "compressionargs": {"lossless": True, "effort": 1}},
        {"bitspersample": 14},
    ],
)
def test_compression_changes_nothing(tmp_path, options):
    counts = counts_of(np.random.default_rng(0).uniform(0.1, 0.5, (64, 96)))
    table = {"LinearizationTable": ("H", (np.arange(WHITE) ** 2 // WHITE).tolist())}
    expected = pixels(write_counts(tmp_path / "a.dng", counts, table))
    assert expected[0, 0, 0] == pytest.approx((int(counts[0, 0]) ** 2 // WHITE - BLACK) / 14488)
    packed = write_counts(tmp_path / "b.dng", counts, table, **options)
    np.testing.assert_array_equal(pixels(packed), expected)


def test_margins_black_patterns_and_interleaving(tmp_path):
    by_row, tile = np.arange(1100) % 7, np.array([[500, 510], [520, 530]])
    signal = mosaic_of(np.tile(COLOUR, (1100, 32, 1))) * (WHITE - 536)
    counts = np.pad(signal + np.tile(tile, (550, 16)) + by_row[:, None], ((3, 1), (1, 1)))
    tags = {
        "ActiveArea": ("H", (3, 1, 1103, 33)),
        "BlackLevelRepeatDim": ("H", (2, 2)),
        "BlackLevel": ("2I", rationals(tile)),
        "BlackLevelDeltaV": ("2i", rationals(by_row)),
        "RowInterleaveFactor": ("H", [2]),
    }
    fields = np.vstack([counts[::2], counts[1::2]]).round().astype("u2")
    values = pixels(write_counts(tmp_path / "a.dng", fields, tags))
    np.testing.assert_allclose(values, np.tile(COLOUR, (1100, 32, 1)), atol=1e-4)


Y, X = (np.indices((64, 96)) + 0.5) / np.reshape((64, 96), (2, 1, 1))
FLAT = mosaic_of(flat())
RADIUS_SQUARED = ((96 * (X - 0.25)) ** 2 + (64 * (Y - 0.5)) ** 2) / (72**2 + 32**2)
BLUE = COLOUR[2] == FLAT
GAINS = struct.pack(">2I4dI", 2, 2, 1, 1, 0, 0, 1) + np.array([1, 2, 3, 4], ">f4").tobytes()
ROWS, COLUMNS = np.linspace(1, 2, 64), np.linspace(1, 2, 96)
HOT = np.where((Y * 64 // 1 == 10) & (X * 96 // 1 == 21), 1, FLAT)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("stage", "number", "parameters", "mosaic"),
    [
        (2, 9, area(1, 1, step=2) + GAINS, np.where(BLUE, FLAT / (1 + X + 2 * Y), FLAT)),
        (2, 3, struct.pack(">7d", 1, 0, 0, 0, 0, 0.25, 0.5), FLAT / (1 + RADIUS_SQUARED)),
        (2, 7, area() + counted(2 * np.arange(32768), ">u2"), FLAT / 2),
        (1, 7, area() + counted(np.arange(WHITE) + 1811, ">u2"), FLAT - 0.125),
        (2, 8, area() + counted([0, 0, 1], ">f8", less=1), np.sqrt(FLAT)),
        (2, 10, area() + counted(ROWS / 20, ">f4"), FLAT - ROWS[:, None] / 20),
        (2, 11, area() + counted(COLUMNS / 20, ">f4"), FLAT - COLUMNS / 20),
        (2, 12, area() + counted(ROWS, ">f4"), FLAT / ROWS[:, None]),
        (2, 13, area() + counted(COLUMNS, ">f4"), FLAT / COLUMNS),
        (3, 8, area(plane=2) + counted([0, 2], ">f8", less=1), np.where(BLUE, FLAT / 2, FLAT)),
        (1, 4, struct.pack(">2I", WHITE, 0), HOT),
        (1, 5, struct.pack(">5I", 0, 1, 0, 10, 21), HOT),
        (1, 5, struct.pack(">7I", 0, 0, 1, 10, 20, 12, 22), HOT),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_opcodes_restore_a_flat_scene(tmp_path, stage, number, parameters, mosaic):
    tags = {f"OpcodeList{stage}": opcode_list((number, parameters))}
    values = pixels(write_counts(tmp_path / "a.dng", counts_of(mosaic), tags))
    np.testing.assert_allclose(values, flat(), atol=3e-4)


def test_brightened_corners_are_not_clipped_and_warps_are_named(tmp_path):
    tags = {"OpcodeList3": opcode_list((1, bytes(68)), (9, area(planes=3) + GAINS), (99, b""))}
    with pytest.warns(Caveat, match="WarpRectilinear and opcode 99"):
        photo = open_photo(write_counts(tmp_path / "a.dng", counts_of(FLAT), tags))
    values, flags = photo.read(slice(None))
    np.testing.assert_allclose(values, flat() * (1 + X + 2 * Y)[..., None], atol=3e-4)
    assert flags is None


def test_a_white_given_as_chromaticity_uses_its_illuminants_matrix(tmp_path):
    tungsten, balance = MATRIX * [[1.2], [1], [0.9]], np.array([1, 1, 1.1])
    tags = {
        "ColorMatrix1": ("2i", rationals(tungsten)),
        "CalibrationIlluminant1": ("H", [17]),
        "ColorMatrix2": ("2i", rationals(MATRIX)),
        "CalibrationIlluminant2": ("H", [21]),
        "AnalogBalance": ("2I", rationals(balance)),
        "AsShotNeutral": None,
        "AsShotWhiteXY": ("2I", rationals([0.448, 0.407])),
    }
    photo = open_photo(write_counts(tmp_path / "a.dng", counts_of(FLAT), tags))
    white = balance * (tungsten @ [0.448, 0.407, 0.145])
    np.testing.assert_allclose(photo.as_shot_white, white / white.max(), atol=1e-3)
    np.testing.assert_allclose(photo.xyz_to_camera, balance[:, None] * MATRIX, atol=1e-6)


def test_raw_data_below_a_preview_with_a_transparency_mask(tmp_path):
    shown = np.full((64, 96), 255, np.uint8)
    shown[:, :5] = 0
    version, white = (50706, "B", 4, (1, 4, 0, 0)), (50717, "H", 3, [1000] * 3)
    with tifffile.TiffWriter(tmp_path / "a.dng") as tiff:
        tiff.write(shown[:8, :8], subfiletype=1, subifds=2, extratags=[version], metadata=None)
        counts = (1000 * flat()).astype("u2")
        tiff.write(counts, photometric="linear_raw", extratags=[white], metadata=None)
        tiff.write(shown > 0, subfiletype=4, photometric="mask", metadata=None)
    expected = np.where(shown[..., None], flat(), np.nan)
    np.testing.assert_allclose(pixels(tmp_path / "a.dng"), expected, atol=1e-6)

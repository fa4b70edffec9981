"""One clip in each form that rigs save it."""

import json
import pickle
import struct
from fractions import Fraction

import cv2
import numpy as np
import pytest
import tifffile
from video.rigs import texture

from bandlift import Caveat, Flag, InputError, open_frames, read_cube
from bandlift.video.restoration import plan_restoration

BANDS = [600, 450, 500]
WHEEL = [[nm] for nm in BANDS]
COUNTS = np.random.default_rng(0).integers(100, 4000, (5, 3, 6, 8), dtype=np.uint16)
TIMES = 0.1 * np.arange(15).reshape(5, 3)


def images(source):
    """Every image, (count, rows, columns), in the order of capture."""
    frames = list(source)
    return np.array([f.band(nm) for f in frames for nm in BANDS if nm in f.wavelengths])


def assert_is_the_clip(source, counts=COUNTS, scale=65535):
    np.testing.assert_allclose(images(source), counts.reshape(-1, 6, 8) / scale, rtol=1e-5)


def assert_is_timed(source):
    found = [frame.metadata["band_times"] for frame in source]
    np.testing.assert_allclose(found, TIMES[:, np.argsort(BANDS)])


@pytest.mark.parametrize("axes", ["TC", "CT"])
@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
def test_ome_tiff_gives_wavelengths_times_exposures_and_depth(tmp_path, axes, compression):
    def stored(values):
        return values if axes == "TC" else values.swapaxes(0, 1)

    exposures = np.tile([10, 20, 20], (5, 1))
    metadata = {
        "axes": f"{axes}YX",
        "SignificantBits": 12,
        "Channel": {"EmissionWavelength": [0.6, 0.45, 0.5], "EmissionWavelengthUnit": ["µm"] * 3},
        "Plane": {
            "DeltaT": stored(1000 * TIMES).ravel().tolist(),
            "DeltaTUnit": ["ms"] * 15,
            "ExposureTime": stored(exposures).ravel().tolist(),
        },
    }
    path = tmp_path / "clip.ome.tif"
    options = {"photometric": "minisblack", "compression": compression}
    tifffile.imwrite(path, stored(COUNTS), metadata=metadata, **options)
    evened = COUNTS * (20 / exposures)[..., None, None]
    for source in (open_frames(path), open_frames(path, WHEEL), open_frames(tmp_path)):
        assert_is_the_clip(source, evened, 4095)
    assert_is_timed(open_frames(path))
    with pytest.raises(InputError, match="is at 600 nm, but the schedule says 450"):
        open_frames(path, sorted(WHEEL))
    with pytest.raises(InputError, match="3 images at each time point"):
        open_frames(path, WHEEL[:2])
    with pytest.warns(Caveat, match="records the wavelengths 450, 500, 600"):
        assert open_frames(path, [[601], [451], [501]])[0].wavelengths == [601]


@pytest.mark.parametrize("past_4_gb", [False, True])
def test_imagej_stacks(tmp_path, past_4_gb):
    labels = [f"wheel {nm} nm" for nm in BANDS] * 5
    metadata = {"axes": "TCYX", "finterval": 0.5, "Labels": labels}
    path = tmp_path / "clip.tif"
    tifffile.imwrite(
        path, COUNTS, imagej=True, metadata=metadata, truncate=past_4_gb, byteorder=">"
    )
    assert_is_the_clip(open_frames(path))
    assert open_frames(path).times.tolist() == [0, 0.5, 1, 1.5, 2]
    assert_is_the_clip(open_frames(path, WHEEL))
    path.write_bytes(path.read_bytes()[:1800])
    with pytest.raises(InputError, match="Copy it again"):
        open_frames(path, WHEEL)


def test_one_slice_of_a_focal_stack_is_chosen(tmp_path, run):
    path, values = tmp_path / "z.tif", np.stack([COUNTS // 2, COUNTS], 1)
    tifffile.imwrite(path, values, imagej=True, metadata={"axes": "TZCYX"})
    assert "time (5), z (2), channel (3)" in run("info", path).stdout
    words = ("restore", path, "--schedule", "600/450/500", "-o", tmp_path / "out")
    assert "z=0" in run(*words, status=2).output
    assert "no z 2" in run(*words, "--select", "z=2", status=2).output
    assert_is_the_clip(open_frames(path, WHEEL, select={"z": 1}))


def test_a_wavelength_that_all_images_share_leaves_the_schedule_alone(tmp_path):
    images, metadata = COUNTS.reshape(15, 6, 8), {"axes": "TYX", "Channel": {"Name": "532 nm"}}
    tifffile.imwrite(tmp_path / "a.ome.tif", images, metadata=metadata)
    tifffile.imwrite(tmp_path / "b.tif", images, description="laser at 532 nm", metadata=None)
    np.save(tmp_path / "c.npy", images)
    for path in tmp_path.iterdir():
        assert_is_the_clip(open_frames(path, WHEEL))
        with pytest.raises(InputError, match=r"has no (z 1|further axes)"):
            open_frames(path, WHEEL, select={"z": 1})


def test_one_series_of_an_ome_tiff_is_chosen(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as tiff:
        for values in (COUNTS // 2, COUNTS):
            tiff.write(values, photometric="minisblack", metadata={"axes": "TCYX"})
    with pytest.warns(Caveat, match="holds 2 series"):
        assert_is_the_clip(open_frames(path, WHEEL), COUNTS // 2)
    assert_is_the_clip(open_frames(path, WHEEL, select={"position": 1}))


def write_ome(path, sizes, inside, notes=""):
    xml = (
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image ID="Image:0">'
        f'<Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="8" SizeY="6" SizeZ="1" {sizes}>'
        f'{inside}</Pixels><AnnotationRef ID="A"/></Image>{notes}</OME>'
    )
    tifffile.imwrite(path, COUNTS, description=xml, metadata=None, photometric="minisblack")
    return path


@pytest.mark.parametrize(
    ("axis", "sizes"), [("T", 'SizeC="1" SizeT="15"'), ("C", 'SizeC="3" SizeT="5"')]
)
def test_wavelengths_folded_into_another_ome_axis(tmp_path, axis, sizes):
    places = (np.ndindex(15, 1) if axis == "T" else np.ndindex(5, 3), TIMES.flat)
    planes = (
        f'<Plane TheT="{t}" TheC="{c}" DeltaT="{s}"/>' for (t, c), s in zip(*places, strict=True)
    )
    notes = (
        '<StructuredAnnotations><XMLAnnotation ID="A" Namespace="dimension/modulo"><Value><Modulo>'
        f'<ModuloAlong{axis} Type="lambda" Unit="nm">'
        + "".join(f"<Label>{nm}</Label>" for nm in BANDS)
        + f"</ModuloAlong{axis}></Modulo></Value></XMLAnnotation></StructuredAnnotations>"
    )
    source = open_frames(
        write_ome(tmp_path / "a.tif", sizes, "<TiffData/>" + "".join(planes), notes)
    )
    assert_is_the_clip(source)
    assert_is_timed(source)


def test_ome_metadata_that_declare_too_few_channels(tmp_path):
    places = enumerate(np.ndindex(5, 3))
    listed = "".join(f'<TiffData IFD="{n}" FirstT="{t}" FirstC="{c}"/>' for n, (t, c) in places)
    path, sizes = tmp_path / "a.tif", 'SizeC="1" SizeT="5"'
    with pytest.warns(Caveat, match="SizeC, taken to be 3"):
        assert_is_the_clip(open_frames(write_ome(path, sizes, listed), WHEEL))
    with pytest.raises(InputError, match="10 images more"):
        open_frames(write_ome(path, sizes, "<TiffData/>"), WHEEL)


@pytest.mark.parametrize("name", ["clip.npy", "clip.tif"])
@pytest.mark.parametrize("layout", ["images", "bands second", "bands last"])
def test_arrays(tmp_path, name, layout):
    values = {"images": COUNTS.reshape(15, 6, 8), "bands last": np.moveaxis(COUNTS, 1, 3)}
    if name.endswith("npy"):
        np.save(tmp_path / name, values.get(layout, COUNTS))
    else:
        planes = {"planarconfig": "contig"} if layout == "bands last" else {}
        tifffile.imwrite(tmp_path / name, values.get(layout, COUNTS), photometric=1, **planes)
    assert_is_the_clip(open_frames(tmp_path / name, [BANDS]))


def test_pages_keep_their_order_whatever_their_compression(tmp_path):
    with tifffile.TiffWriter(tmp_path / "clip.tif") as tiff:
        for number, image in enumerate(COUNTS.reshape(15, 6, 8)):
            tiff.write(image, metadata=None, compression="zlib" if number == 4 else None)
    assert_is_the_clip(open_frames(tmp_path / "clip.tif", WHEEL))


def test_a_stack_for_each_band(tmp_path):
    for place, nm in enumerate(BANDS):
        tifffile.imwrite(tmp_path / f"leaf_{nm}nm.tif", COUNTS[:, place])
    assert_is_the_clip(open_frames(tmp_path))


def record(t, c):
    return {"ElapsedTime-ms": 1000 * TIMES[t, c], "Exposure-ms": 10, "BitDepth": 12}


SUMMARY = {"ChNames": [f"{nm}nm" for nm in BANDS], "MicroManagerVersion": "2.0.0", "Frames": 9}


def single_images(folder, version, position="Pos0"):
    (folder / position).mkdir()
    records = {"Summary": SUMMARY}
    for t, c in np.ndindex(5, 3):
        name, key = f"img_{t:09d}_{BANDS[c]}nm_000.tif", f"FrameKey-{t}-{c}-0"
        if version != 1.4:
            name = version.format(c=f"channel{c:03d}", t=f"time{t:09d}")
            key = f"Metadata-Pos0/{name}"
        tifffile.imwrite(folder / position / name, COUNTS[t, c])
        records[key] = record(t, c)
    (folder / position / "metadata.txt").write_text(json.dumps(records, indent=1)[:-1])  # left open


def stack_files(folder):
    """Two files of one stack. Each has a header that points to a summary and an index map."""
    places = list(np.ndindex(5, 3))
    for name, own in (("a_MMStack_Pos0", places[:7]), ("a_MMStack_Pos0_1", places[7:])):
        summary, body, index = json.dumps(SUMMARY).encode().ljust(200), b"", b""
        for t, c in own:
            start, text = 240 + len(body), json.dumps(record(t, c)).encode().ljust(100)
            tags = [(256, 8), (257, 6), (258, 16), (262, 1), (273, start + 90), (279, 96)]
            entries = b"".join(struct.pack("<HHII", code, 4, 1, value) for code, value in tags)
            entries += struct.pack("<HHII", 51123, 2, 100, start + 186)
            following = 0 if (t, c) == own[-1] else start + 286
            body += b"\7\0" + entries + struct.pack("<I", following) + COUNTS[t, c].tobytes() + text
            index += struct.pack("<5I", c, 0, t, 0, start)
        marks = (240, 54773648, 240 + len(body), 483765892, 0, 99384722, 0, 2355492, 200)
        index = struct.pack("<2I", 3453623, len(own)) + index
        header = b"II*\0" + struct.pack("<9I", *marks)
        (folder / f"{name}.ome.tif").write_bytes(header + summary + body + index)


def ndtiff(folder):
    folder.mkdir(exist_ok=True)
    path, index = folder / "a_NDTiffStack.tif", b""
    tifffile.imwrite(path, COUNTS[0, 0])
    for t, c in np.ndindex(5, 3):
        start, text = path.stat().st_size, json.dumps(record(t, c)).encode()
        path.write_bytes(path.read_bytes() + COUNTS[t, c].tobytes() + text)
        for field in (json.dumps({"time": t, "channel": f"{BANDS[c]} nm"}), path.name):
            index += struct.pack("<I", len(field)) + field.encode()
        index += struct.pack("<8I", start, 8, 6, 1, 0, start + 96, len(text), 0)
    (folder / "NDTiff.index").write_bytes(index)


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: single_images(folder, 1.4),
        lambda folder: single_images(folder, "img_{c}_position000_{t}_z000.tif"),
        lambda folder: single_images(folder, "img_{t}_{c}.tif"),
        stack_files,
        ndtiff,
        lambda folder: ndtiff(folder / "Full resolution"),
    ],
)
def test_micro_manager(tmp_path, write):
    write(tmp_path)
    for path in (tmp_path, sorted(tmp_path.iterdir())[-1]):
        assert_is_the_clip(open_frames(path), scale=4095)
        assert_is_the_clip(open_frames(path, WHEEL), scale=4095)
        assert_is_timed(open_frames(path))


@pytest.mark.parametrize("write", [stack_files, ndtiff])
def test_one_time_point_of_an_acquisitions_folder_is_a_cube(tmp_path, write):
    write(tmp_path)
    with pytest.raises(InputError, match=r"its axes are time \(5\).*--select time=0"):
        read_cube(tmp_path)
    cube = read_cube(tmp_path, select={"time": 2})
    assert cube.wavelengths.tolist() == sorted(BANDS)
    np.testing.assert_array_equal(cube.data, np.dstack(COUNTS[2, np.argsort(BANDS)]))


def test_one_position_of_micro_manager_is_chosen_and_described(tmp_path, run):
    for position in ("Pos0", "Pos1"):
        single_images(tmp_path, 1.4, position)
    tifffile.imwrite(next(tmp_path.glob("Pos0/*.tif")), 0 * COUNTS[0, 0])
    with pytest.raises(InputError, match="position=0"):
        open_frames(tmp_path)
    assert_is_the_clip(open_frames(tmp_path, select={"position": 1}), scale=4095)
    facts = json.loads(run("info", tmp_path / "Pos1", "--json").stdout)
    assert (facts["kind"], facts["frames"], facts["wavelengths"]) == ("clip", 5, sorted(BANDS))


def test_an_image_that_micro_manager_lost_leaves_the_others_their_bands(tmp_path):
    single_images(tmp_path, "img_{c}_{t}.tif")
    next(tmp_path.glob("*/img_channel001*time000000002*")).unlink()
    left = np.delete(COUNTS.reshape(15, 6, 8), 7, axis=0)
    for schedule in (None, WHEEL):
        with pytest.warns(Caveat, match="lacks 1 of its images"):
            assert_is_the_clip(source := open_frames(tmp_path, schedule), left, 4095)
    assert source.dropped == [range(7, 8)]


def write_video(
    path, planes, codec, layout, *, ticks=None, tags=(), options=None, rate=10, turn=None
):
    """Write luma as it is given, with neutral chroma, or RGB."""
    av = pytest.importorskip("av")
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=rate, options=options)
        stream.height, stream.width, stream.pix_fmt = *planes.shape[1:3], layout
        if turn:
            stream.set_display_rotation(**turn)
        for name, value in dict(tags).items():
            setattr(stream.codec_context, name, value)
        for tick, plane in zip(ticks or range(len(planes)), planes, strict=True):
            if plane.ndim == 3:
                frame = av.VideoFrame.from_ndarray(plane, "rgb24")
                frame = frame.reformat(format=layout, dst_colorspace="ITU709")
            else:
                frame = av.VideoFrame(stream.width, stream.height, layout)
                for place, stored in enumerate(frame.planes):
                    values = np.frombuffer(stored, plane.dtype).reshape(stored.height, -1)
                    neutral = 2 ** (frame.format.components[0].bits - 1)
                    values[:, : stored.width] = neutral if place else plane
            frame.pts, frame.time_base = tick, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def test_video_keeps_its_depth_and_its_clock(tmp_path):
    planes = COUNTS.reshape(15, 6, 8).copy()
    planes[4, 0, 0] = 4095
    source = open_frames(
        write_video(tmp_path / "a.mkv", planes, "ffv1", "gray12le", tags={"color_trc": 8}), [BANDS]
    )
    assert source[1].flags[0, 0] == Flag.CLIPPED
    assert_is_the_clip(source, planes, 4095)
    assert_is_timed(source)
    assert source[0].std is None


def test_video_is_decoded_by_its_range_and_curve(tmp_path):
    light = COUNTS.reshape(15, 6, 8) / 4000
    planes = np.rint(64 + 876 * (1.099 * light**0.45 - 0.099)).astype(np.uint16)
    tags = {"color_trc": 1, "color_range": 1}
    source = open_frames(
        write_video(tmp_path / "a.mkv", planes, "ffv1", "yuv420p10le", tags=tags), WHEEL
    )
    errors = (images(source) - light) / np.array([frame.std[..., 0] for frame in source])
    assert 0.9 < errors.std() < 1.4
    assert np.abs(errors).max() < 2.5


@pytest.mark.parametrize("lost", [(), (50,), (20, 90), (29, 60, 90)])
@pytest.mark.parametrize(("name", "rate"), [("a.mkv", 240), ("a.mkv", 700), ("a.avi", 30)])
def test_a_coarse_clock_neither_hides_drops_nor_invents_them(tmp_path, name, rate, lost):
    ticks = [tick for tick in range(120) if tick not in lost]
    planes = np.zeros((len(ticks), 4, 4), np.uint8)
    path = write_video(tmp_path / name, planes, "ffv1", "gray", ticks=ticks, rate=rate)
    source = open_frames(path, WHEEL, encoding="linear")
    assert [frame.wavelengths[0] for frame in source] == [BANDS[tick % 3] for tick in ticks]
    np.testing.assert_allclose(source.times, np.divide(ticks, rate), atol=1e-6)
    assert len(source.caveats) == bool(lost)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_a_video_is_turned_and_mirrored(tmp_path, degrees, is_mirrored):
    planes = np.arange(48, dtype=np.uint8).reshape(1, 6, 8)
    turn = {"degrees": degrees, "hflip": is_mirrored}
    path = write_video(tmp_path / "a.mov", planes, "png", "gray", turn=turn)
    expected = np.rot90(planes[0], degrees // 90)[:, :: -1 if is_mirrored else 1]
    found = open_frames(path, [[500]], encoding="linear")[0].data[..., 0]
    np.testing.assert_allclose(255 * found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("suffix", "codec"), [("mkv", "ffv1"), ("avi", "ffv1"), ("mov", "png"), ("y4m", "rawvideo")]
)
def test_a_video_that_is_cut_short_is_refused(tmp_path, suffix, codec):
    planes = np.random.default_rng(0).integers(0, 255, (12, 32, 32), np.uint8)
    path = write_video(tmp_path / f"a.{suffix}", planes, codec, "gray")
    assert len(open_frames(path, WHEEL, encoding="linear")) == 12
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5])
    with pytest.raises(InputError, match="cut short"):
        open_frames(path, WHEEL)


def test_a_dropped_image_of_a_video_takes_its_band_with_it(tmp_path):
    ticks = [tick for tick in range(15) if tick != 4]
    planes = COUNTS.reshape(15, 6, 8)[ticks]
    path = write_video(tmp_path / "a.mkv", planes, "ffv1", "gray16le", ticks=ticks)
    with pytest.warns(Caveat, match="skips 1 images"):
        source = open_frames(path, WHEEL, encoding="linear")
    assert [frame.wavelengths[0] for frame in source] == [BANDS[tick % 3] for tick in ticks]


@pytest.mark.parametrize("quality", [18, 33])
def test_lossy_video_gets_its_noise(tmp_path, quality):
    scene = texture(1, (96, 160)) * texture(2, (96, 160), 8)
    planes = np.uint8([30 + scene[:, t : t + 128] * (120 + 40 * (t % 3)) for t in range(12)])
    options, tags = {"crf": str(quality)}, {"color_range": 2}
    path = write_video(tmp_path / "a.mp4", planes, "libx264", "yuv420p", tags=tags, options=options)
    with pytest.warns(Caveat, match="taken as srgb"):
        open_frames(path, WHEEL)
    source = open_frames(path, WHEEL, encoding="linear")
    errors = (images(source) - planes / 255) / np.array([frame.std[..., 0] for frame in source])
    assert 0.5 < errors.std() < 2


def test_a_video_restored_in_parts_equals_a_plain_run(tmp_path):
    planes = np.uint8([200 * texture(1)[:40, t : t + 40] for t in range(15)])
    path = write_video(tmp_path / "a.mp4", planes, "libx264", "yuv420p", tags={"color_trc": 1})
    clip = open_frames(path, [[450, 600], [500]])
    plan = plan_restoration(clip)
    whole = [cube.data for cube in plan.restore(clip)]
    for source, start in ((pickle.loads(pickle.dumps(clip)), 8), (clip, 2)):
        np.testing.assert_array_equal(next(plan.restore(source, start)).data, whole[start])


def test_a_file_that_is_no_video(tmp_path):
    pytest.importorskip("av")
    write_video(tmp_path / "b.mkv", COUNTS[0], "ffv1", "gray16le")
    (tmp_path / "a.mkv").write_text("ffconcat version 1.0\nfile b.mkv\n")
    with pytest.raises(InputError, match="not a video"):
        open_frames(tmp_path / "a.mkv", WHEEL)


@pytest.mark.parametrize("form", ["png", "video"])
def test_a_colour_image_is_three_bands(tmp_path, form):
    colours = np.uint8([[[[200, 120, 40]] * 16] * 16] * 4)
    if form == "video":
        tags = {"colorspace": 1, "color_trc": 13}
        path = write_video(tmp_path / "a.mkv", colours, "ffv1", "yuv444p", tags=tags)
    else:
        path = tmp_path
        for number, image in enumerate(colours):
            cv2.imwrite(str(path / f"{number}.png"), image[..., ::-1])
    with pytest.warns(Caveat) as caught:
        source = open_frames(path, [[610, 460, 540]])
    assert "blue, green and red" in str(caught[-1].message)
    assert len(source) == 4
    np.testing.assert_allclose(source[3].data[8, 8], [0.021, 0.188, 0.578], atol=0.006)
    with pytest.warns(Caveat) as caught:
        np.testing.assert_allclose(open_frames(path, WHEEL)[0].data, 0.262, atol=0.004)
    assert "mean of its channels" in str(caught[-1].message)


def gaussian(grid, centre, fwhm):
    return 0.5 ** (2 * (grid - centre) / fwhm) ** 2


@pytest.mark.parametrize("optics", ["lamp", "filter", "width"])
def test_broad_bands_give_spectra(run, tmp_path, optics):
    grid = np.arange(400.0, 701)
    spectrum = 0.2 + 0.5 * gaussian(grid, 600, 150)
    camera = np.array([gaussian(grid, nm, 90) + 0.02 for nm in (610, 540, 460)])
    np.savetxt(tmp_path / "camera.csv", np.c_[grid, camera.T], delimiter=",")
    rows, readings = [f"frame,{'wavelength,' * (optics == 'width')}{optics}"], []
    for step, centre in enumerate((460, 550, 640)):
        curve = gaussian(grid, centre, 60)
        np.savetxt(tmp_path / f"{step}.csv", np.c_[grid, curve], delimiter=",")
        rows.append(f"{step},{centre},60" if optics == "width" else f"{step},{step}.csv")
        readings.append((camera * curve) @ spectrum / (camera @ curve))
    (tmp_path / "schedule.csv").write_text("\n".join(rows))
    images = np.ones((6, 40, 40, 3)) * np.tile(readings, (2, 1))[:, None, None]
    images[:, :4, :4] = 1
    gains = [30000, 50000, 20000]
    tifffile.imwrite(tmp_path / "clip.tif", np.uint16(images * gains), photometric="rgb")
    words = ("restore", tmp_path / "clip.tif", "-o", tmp_path / "out", "--white", "0,0,4,4")
    assert "Give the camera's" in run(*words, status=2).output
    run(*words, "--camera", tmp_path / "camera.csv")
    cube = read_cube(tmp_path / "out/frame_00003.hdr")
    assert np.abs(cube.data[20, 20] - spectrum[::10])[3:-3].max() < 0.03
    assert cube.metadata["scale"] == "absolute"


def test_a_selection_applies_to_the_axes_that_a_reference_has(tmp_path):
    darks = np.array([10, 50], "u2").reshape(1, 2, 1, 1, 1) + np.zeros((1, 1, 3, 6, 8), "u2")
    stacks = {"clip": COUNTS[:, None] + darks, "dark": darks, "white": darks[:, 1:] + 4000}
    for name, values in stacks.items():
        path, metadata = tmp_path / f"{name}.ome.tif", {"axes": "TZCYX"}
        tifffile.imwrite(path, values, photometric="minisblack", metadata=metadata)
    references = {name: tmp_path / f"{name}.ome.tif" for name in ("dark", "white")}
    clip = open_frames(tmp_path / "clip.ome.tif", [BANDS], select={"z": 1}, **references)
    assert_is_the_clip(pickle.loads(pickle.dumps(clip)), scale=4000)

"""The photo readers, the video reader and the time-series writers, beside their libraries' calls.

Run: python benchmarks/photo_files.py [PART ...]

`large_jpeg` gives the time and memory of reading a JPEG as linear strips, beside OpenCV doing
the same. The libraries' calls only decode, and leave out linearising, flags and noise.
"""

import warnings
from functools import partial

import cv2
import numpy as np
import pyvips
import tifffile
from _measure import cost, data_path, isolated, run_parts, timed
from PIL import Image

import bandlift
from bandlift.formats._photos import open_photo

STRIP_ROWS = 64


def read_with_bandlift(path):
    photo = open_photo(path)
    for top in range(0, photo.shape[0], STRIP_ROWS):
        photo.read(slice(top, top + STRIP_ROWS))


def read_with_opencv(path):
    table = (np.arange(256, dtype=np.float32) / 255) ** 2.2
    photo = cv2.imread(str(path))
    for top in range(0, len(photo), STRIP_ROWS):
        cv2.LUT(photo[top : top + STRIP_ROWS], table)


def compare(label, ours, theirs):
    mine, library = (timed(job, runs=3).cpu for job in (ours, theirs))
    cost(label, f"{1e3 * mine:.0f} ms of CPU, {mine / library:.1f} times its library's")


def photo_readers(folder):
    import OpenEXR
    import pi_heif
    import rawpy

    def with_pillow(path):
        return np.asarray(Image.open(path))

    def with_libraw(path):
        with rawpy.imread(str(path)) as raw:
            return raw.postprocess(demosaic_algorithm=rawpy.DemosaicAlgorithm.LINEAR)

    files = {
        data_path("photos/colorchart.dng"): with_libraw,
        data_path("photos/arrow.heic"): lambda path: np.asarray(pi_heif.open_heif(path)),
    }
    picture = Image.open(data_path("photos/Landscape_1.jpg"))
    for name, size in (("small", (96, 64)), ("6 MP", (3000, 2000))):
        image = picture.resize(size)
        for suffix in ("jpg", "png", "webp", "gif", "avif", "bmp", "ppm", "tif"):
            image.save(path := folder / f"{name}.{suffix}", speed=10, method=0, compress_level=1)
            files[path] = tifffile.imread if suffix == "tif" else with_pillow
        values = np.asarray(image, np.float32) / 255
        OpenEXR.File({}, {"RGB": values.astype(np.float16)}).write(str(folder / f"{name}.exr"))
        files[folder / f"{name}.exr"] = lambda path: OpenEXR.File(str(path))
    for path, read in files.items():
        compare(path.name, partial(read_with_bandlift, path), partial(read, path))


def video_reader(folder):
    import av

    def ours(path):
        return sum(frame.data.size for frame in bandlift.open_frames(path, [[500]]))

    def theirs(path, layout):
        with av.open(path) as video:
            return sum(frame.to_ndarray(format=layout).size for frame in video.decode(video=0))

    scene = np.asarray(Image.open(data_path("photos/Landscape_1.jpg")))
    for name, codec, layout, count, rows, columns in (
        ("1,000 small frames.mkv", "ffv1", "gray", 1000, 32, 32),
        ("20 grey 720p frames.mkv", "ffv1", "gray", 20, 720, 1280),
        ("20 colour 720p frames.mp4", "libx264", "rgb24", 20, 720, 1280),
    ):
        with av.open(folder / name, "w") as video:
            stream = video.add_stream(codec, rate=25, height=rows, width=columns)
            stream.pix_fmt = "gray" if layout == "gray" else "yuv420p"
            for shift in range(count):
                image = np.ascontiguousarray(scene[:rows, shift : shift + columns])
                video.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
            video.mux(stream.encode())
        compare(
            f"Reading {name}", partial(ours, folder / name), partial(theirs, folder / name, layout)
        )


def series_writers(folder):
    import zarr

    def with_zarr(path, values):
        zarr.create_array(path, data=values, compressors=None, zarr_format=2, overwrite=True)

    for count, bands, size in ((1000, 5, 32), (8, 31, 512)):
        values = np.random.default_rng(0).random((count, size, size, bands), np.float32)
        cubes = [bandlift.Cube(frame, 400 + 10 * np.arange(bands)) for frame in values]
        planes = np.moveaxis(values, 3, 1)
        for suffix, write in (("tif", tifffile.imwrite), ("zarr", with_zarr)):
            ours = partial(bandlift.write_series, cubes, folder / f"a.ome.{suffix}", overwrite=True)
            theirs = partial(write, folder / f"b.ome.{suffix}", planes)
            compare(f"Writing {count:,} frames of {size} px as {suffix}", ours, theirs)


def large_jpeg(folder):
    small, large = data_path("photos/Landscape_1.jpg"), folder / "large.jpg"
    image = pyvips.Image.new_from_file(small)
    image.embed(0, 0, 6000, 4000, extend="repeat").write_to_file(large, Q=90)
    ours, theirs = (
        isolated(partial(read, large), partial(read, small), runs=3).cpu
        for read in (read_with_bandlift, read_with_opencv)
    )
    cost("Reading a 24 MP JPEG", f"{ours:.2f} s of CPU, {ours / theirs:.1f} times OpenCV's")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bandlift.Caveat)
    run_parts(large_jpeg, photo_readers, video_reader, series_writers)

"""Time and memory of reading a large JPEG as linear strips, beside OpenCV doing the same.

Run: python benchmarks/photo_files.py [MEGAPIXELS]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pyvips
from _measure import data_path, isolated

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


def main():
    megapixels = float(sys.argv[1]) if sys.argv[1:] else 24
    small = data_path("photos/Landscape_1.jpg")
    rows = round((megapixels * 1e6 / 1.5) ** 0.5)
    with tempfile.TemporaryDirectory() as folder:
        large = Path(folder, "large.jpg")
        image = pyvips.Image.new_from_file(small)
        image.embed(0, 0, round(1.5 * rows), rows, extend="repeat").write_to_file(large, Q=90)
        costs = {}
        for name, read in (("bandlift", read_with_bandlift), ("OpenCV", read_with_opencv)):
            cost = costs[name] = isolated(partial(read, large), partial(read, small), runs=3)
            print(f"{name:9} {megapixels:g} MP: {cost.cpu:.2f} s of CPU, {cost.added_mib:.0f} MiB")
    print(f"time over OpenCV's: {costs['bandlift'].cpu / costs['OpenCV'].cpu:.2f}")


if __name__ == "__main__":
    main()

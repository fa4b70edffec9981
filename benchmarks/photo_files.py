"""Time and memory of reading a large JPEG as linear strips, beside OpenCV doing the same.

Usage: python benchmarks/photo_files.py [MEGAPIXELS]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyvips

READERS = {
    "bandlift": """
from bandlift.formats._photos import open_photo
def read(path):
    photo = open_photo(path)
    for top in range(0, photo.shape[0], 64):
        photo.read(slice(top, top + 64))
""",
    "OpenCV": """
import cv2, numpy
table = (numpy.arange(256, dtype="f4") / 255) ** 2.2
def read(path):
    photo = cv2.imread(path)
    for top in range(0, len(photo), 64):
        cv2.LUT(photo[top : top + 64], table)
""",
}
MEASURE = """
import sys, time, timeit
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
read(sys.argv[1])
before = peak()
read(sys.argv[2])
used = peak() - before
seconds = timeit.repeat(lambda: read(sys.argv[2]), timer=time.process_time, number=1, repeat=3)
print(min(seconds), used)
"""


def main() -> None:
    """Print each reader's CPU seconds and added MiB. Memory is read as Linux reports it."""
    megapixels = float(sys.argv[1]) if sys.argv[1:] else 24
    small = Path(os.environ["BANDLIFT_DATA"], "photos/Landscape_1.jpg")
    rows = round((megapixels * 1e6 / 1.5) ** 0.5)
    with tempfile.TemporaryDirectory() as folder:
        large = Path(folder, "large.jpg")
        image = pyvips.Image.new_from_file(small)
        image.embed(0, 0, round(1.5 * rows), rows, extend="repeat").write_to_file(large, Q=90)
        results = {}
        for name, code in READERS.items():
            output = subprocess.check_output([sys.executable, "-c", code + MEASURE, small, large])
            results[name] = seconds, memory = [float(word) for word in output.split()]
            print(f"{name:9} {megapixels:g} MP: {seconds:.2f} s, {memory:.0f} MiB")
    print(f"time over OpenCV's: {results['bandlift'][0] / results['OpenCV'][0]:.2f}")


if __name__ == "__main__":
    main()

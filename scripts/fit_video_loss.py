"""Fit `LOSS_LAW`, the error that a lossy codec adds, and test it on recorded footage.

    BANDLIFT_DATA=... python scripts/fit_video_loss.py

The law is fitted on filter-wheel clips that pan over CAVE scenes. The footage is shrunk to a
third or less, which all but removes its own compression, and is not used in the fit. The table
scores the law that the package has now, and not the new fit.
"""

import os
import tempfile
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
from scipy.optimize import minimize

from bandlift import read_cube
from bandlift.formats.containers import open_container
from bandlift.formats.containers.video import VideoReader
from bandlift.formats.frames._images import LOSS_LAW, compression_error

DATA = Path(os.environ["BANDLIFT_DATA"])
FRAMES = 15
CODECS = [
    *(("libx264", {"crf": str(level), "preset": "veryfast"}) for level in (12, 23, 32)),
    *(("mpeg4", {"qmin": str(level), "qmax": str(level)}) for level in (2, 8)),
    *(("mjpeg", {"qmin": str(level), "qmax": str(level), "strict": "-1"}) for level in (2, 8)),
]


def wheel_clips():
    rng = np.random.default_rng(0)
    for number, folder in enumerate(sorted((DATA / "cave").iterdir())[:6]):
        scene = read_cube(folder, np.arange(400, 701, 10)).data.astype(np.float32)
        scene = (scene / np.quantile(scene, 0.99)).clip(0, 1) ** (1, 0.45)[number % 2]
        views = [scene[160:352, 100 + 3 * t : 356 + 3 * t, 3 + 6 * (t % 5)] for t in range(FRAMES)]
        yield rng.normal(views, 0.002 * (1 + number % 3)).clip(0, 1)


def recorded_clips():
    for path in sorted((DATA / "video").iterdir()):
        with av.open(path) as container:
            frames = [
                f.to_ndarray(format="rgb24") for f in islice(container.decode(video=0), FRAMES)
            ]
        small = [cv2.resize(frame, (208, 112), interpolation=cv2.INTER_AREA) for frame in frames]
        yield np.array([frame[..., t % 3] for t, frame in enumerate(small)]) / 255


def trials(clips):
    """Yield each codec's decoded images, their errors, and its bits per pixel of a key frame."""
    for clip in clips:
        counts = np.rint(255 * clip).astype(np.uint8)
        for codec, options in CODECS:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "clip.mkv")
                with av.open(path, "w") as container:
                    stream = container.add_stream(codec, rate=10, options=options)
                    stream.height, stream.width = counts.shape[1:]
                    stream.pix_fmt, stream.codec_context.color_range = "yuv420p", 2
                    for plane in counts:
                        packed = np.vstack([plane, np.full_like(plane[::2], 128)])
                        container.mux(stream.encode(av.VideoFrame.from_ndarray(packed, "yuv420p")))
                    container.mux(stream.encode())
                reader, chosen = VideoReader(path), range(2, FRAMES, 4)
                images = np.array([reader.read(number)[0] / 255 for number in chosen])
                images = images.mean(axis=3, keepdims=True)  # some codecs decode to three channels
                errors = images - counts[chosen, :, :, None] / 255
                with open_container(path) as video:
                    yield images, errors, video.variables["video"].tag("key_frame_bits")


def log_errors(law, images, bits):
    return np.log([compression_error(image, bits, law)[::5, ::5] for image in images])


def main():
    # The law is linear in its logarithm, so each trial's terms are found once.
    fitted = list(trials(wheel_clips()))
    terms = np.concatenate(
        [
            np.reshape([log_errors((1, *one), images, bits) for one in np.eye(3)], (3, -1))
            for images, _, bits in fitted
        ],
        axis=1,
    )
    squares = np.concatenate([errors[:, ::5, ::5].ravel() ** 2 for _, errors, _ in fitted])

    def surprise(values):
        logs = values[0] + values[1:] @ terms
        return np.mean(logs + squares / (2 * np.exp(2 * logs)))

    gain, *exponents = minimize(surprise, [-1, 0.5, 0.4, 0.8]).x
    law = tuple(float(f"{value:.3g}") for value in (np.exp(gain), *exponents))
    print(f"LOSS_LAW = {law}")
    print("| Clips | Median error over `std` | Range |\n|---|---|---|")
    for name, cases in (("CAVE, fitted", fitted), ("Recorded", trials(recorded_clips()))):
        ratios = []
        for images, errors, bits in cases:
            std = np.exp(log_errors(LOSS_LAW, images, bits))
            ratios.append(np.sqrt(np.mean((errors[:, ::5, ::5] / std) ** 2)))
        low, middle, high = np.quantile(ratios, (0, 0.5, 1))
        print(f"| {name} | {middle:.2f} | {low:.2f}-{high:.2f} |")


if __name__ == "__main__":
    main()

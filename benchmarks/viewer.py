"""The page's size and speed in headless Chromium, beside the same spectra as deflated float16.

Needs BANDLIFT_DATA, and chromium on PATH.
"""

import base64
import shutil
import tempfile
import zlib
from pathlib import Path

import numpy as np
from _measure import data_path, timed
from playwright.sync_api import sync_playwright

import bandlift
from bandlift._wavelengths import resample
from bandlift.cli._terminal import print_table
from bandlift.viewer._maps import binned
from bandlift.viewer._page import view

FLAGS = "gpu quic background-networking component-update sync"

OPENED = """async () => {
    const frame = () => new Promise(requestAnimationFrame);
    while (document.body.ariaBusy !== "false") await frame();
    await frame();
    await frame();
    return performance.now() / 1000;
}"""

# Reading a pixel back makes the browser finish drawing the chart before the clock stops.
HOVER = """async () => {
    const picture = document.querySelector(".viewport");
    const { left, top, width, height } = picture.querySelector("canvas").getBoundingClientRect();
    const times = [];
    for (let step = 1; step < 200; step++) {
        await new Promise(requestAnimationFrame);
        const start = performance.now();
        const place = { clientX: left + width * step / 200, clientY: top + height * step / 200 };
        picture.dispatchEvent(new PointerEvent("pointermove", place));
        await null;
        document.body.getBoundingClientRect();
        document.getElementById("chart").plot.ctx.getImageData(0, 0, 1, 1);
        times.push(performance.now() - start);
    }
    return times;
}"""


def cubes(data):
    """Yield named 1800 x 1200 cubes, from the most compressible to the least."""
    yield (
        "recovered photo, with std",
        bandlift.recover(data / "photos" / "Landscape_1.jpg", std=True),
    )
    scenes = [bandlift.read_cube(path) for path in sorted((data / "cave").glob("*_ms"))]
    tiles = [scenes[index % len(scenes)].data for index in range(12)]
    mosaic = np.vstack([np.hstack(tiles[row : row + 4]) for row in (0, 4, 8)])[:1200, :1800]
    rng, grid = np.random.default_rng(0), scenes[0].wavelengths
    noisy = mosaic + 0.02 * rng.standard_normal(mosaic.shape, np.float32)
    yield "CAVE, 2% noise, with std", bandlift.Cube(noisy, grid, 0.02 + np.abs(noisy) / 20)
    fine = np.linspace(400, 700, 200)
    counts = np.empty((1200, 1800, 200), np.uint16)
    for row, spectra in enumerate(mosaic):
        noise = 0.02 * rng.standard_normal(counts.shape[1:], np.float32)
        counts[row] = 4000 * (resample(spectra, grid, fine) + noise + 0.1).clip(0)
    yield "200 bands of counts, 2% noise", bandlift.Cube(counts, fine)


def plain_size(cube, binning):
    """The text that the same spectra take as float16, judged from every eighth row."""
    layers = [layer for layer in (cube.data, cube.std) if layer is not None]
    tops = range(0, cube.shape[0], 8 * binning)
    rows = np.array(
        [binned(layer[top : top + binning], binning) for layer in layers for top in tops]
    )
    return 8 * len(base64.b64encode(zlib.compress(rows.astype(np.float16).tobytes())))


def measure(browser, cube, path):
    making = timed(lambda: view(cube, out=path, overwrite=True)).wall
    openings = []
    for _ in range(3):
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable")
        page.goto(path.as_uri())
        seconds = page.evaluate(OPENED)
        metrics = {m["name"]: m["value"] for m in tools.send("Performance.getMetrics")["metrics"]}
        openings.append((seconds, metrics["ProcessTime"]))
        page.close()
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.goto(path.as_uri())
    for x in (300, 400, 500):
        page.click(".viewport", position={"x": x, "y": 200})
    hovers = page.evaluate(HOVER)
    columns, rows = page.eval_on_selector(".viewport canvas", "c => [c.width, c.height]")
    page.close()
    size = path.stat().st_size
    return [
        f"{columns} x {rows}",
        f"{size / 1e6:.1f}",
        f"{plain_size(cube, round(cube.shape[1] / columns)) / size:.1f}x",
        f"{making:.1f}",
        "{:.2f} ({:.2f})".format(*np.median(openings, axis=0)),
        f"{np.median(hovers):.1f} / {np.quantile(hovers, 0.95):.1f}",
    ]


def main():
    heading = ["cube", "spectra", "MB", "float16 is", "made, s", "opens, s (CPU)"]
    heading.append("hover, ms: median / 95%")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--no-first-run", *(f"--disable-{flag}" for flag in FLAGS.split())],
        )
        path = Path(folder) / "page.html"
        data = data_path()
        print_table(
            [heading, *([name, *measure(browser, cube, path)] for name, cube in cubes(data))]
        )


if __name__ == "__main__":
    main()

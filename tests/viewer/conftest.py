import csv
import itertools
import json
import shutil

import numpy as np
import pytest

from bandlift import Cube
from bandlift.calibration._charts import chart_spectra
from bandlift.viewer._page import view

GRID = np.arange(400, 701, 10.0)
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # The address bar's hidden pop-ups take longer to start than the rest of a window. This list
    # replaces Playwright's own, so it repeats the features there that call a service.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,RenderDocument,PaintHolding,"
    "SpareRendererForSitePerProcess,MediaRouter,OptimizationHints,NetworkTimeServiceQuerying,"
    "AimEnabled,LensOverlay,Translate",
]


@pytest.fixture
def chart():
    """A 60 x 40 ColorChecker, shaded so that no two pixels are alike, with std and two flags."""
    patches = chart_spectra(GRID).reshape(4, 6, -1).repeat(10, axis=0).repeat(10, axis=1)
    data = patches * np.random.default_rng(0).uniform(0.7, 1, (40, 60, 1))
    flags = np.zeros((40, 60), np.uint8)
    flags[:5, :6], flags[30:, 50:] = 1, 2
    metadata = {"quantity": "reflectance", "model_checksum": "0123", "illuminant": "D65"}
    return Cube(
        data.astype(np.float32), GRID, (0.01 + data / 10).astype(np.float32), flags, metadata
    )


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("needs a browser: put chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)


class Reader:
    """A page in the browser, used as a person would."""

    def __init__(self, page):
        self.page = page

    def at(self, x, y):
        """Where the centre of a cell is on the screen."""
        canvas = self.page.locator(".viewport canvas").first
        box = canvas.bounding_box()
        scale = box["width"] / int(canvas.get_attribute("width"))
        return box["x"] + (x + 0.5) * scale, box["y"] + (y + 0.5) * scale

    def drag(self, start, end):
        self.page.mouse.move(*self.at(*start))
        self.page.mouse.down()
        self.page.mouse.move(*self.at(*end), steps=2)
        self.page.mouse.up()

    def pin_rectangle(self, start, end):
        self.page.keyboard.down("Shift")
        self.drag(start, end)
        self.page.keyboard.up("Shift")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def text(self, selector):
        return self.page.locator(selector).first.inner_text()

    def curves(self):
        """The mean, high and low of each line on the chart. The cursor's come last."""
        series = self.page.evaluate("document.getElementById('chart').plot.data")
        return np.array(series[1:], dtype=float).reshape(-1, 3, len(series[0]))

    def every_spectrum(self, rows, columns):
        """Walk the cursor over every cell, and return the mean and high that the chart drew."""
        walk = """([rows, columns]) => {
            const picture = document.querySelector(".viewport");
            const press = (key, times) => {
                while (times--) picture.dispatchEvent(new KeyboardEvent("keydown", {key}));
            };
            press("ArrowUp", rows);
            return JSON.stringify(Array.from({length: rows}, () => {
                press("ArrowLeft", columns);
                const row = Array.from({length: columns}, () => {
                    const [, mean, high] = document.getElementById("chart").plot.data;
                    press("ArrowRight", 1);
                    return [mean, high];
                });
                press("ArrowDown", 1);
                return row;
            }));
        }"""
        cells = np.array(json.loads(self.page.evaluate(walk, [rows, columns])), dtype=float)
        return cells[:, :, 0], cells[:, :, 1]

    def pixels(self, panel=0):
        read = """(canvas) => {
            const image = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            return [image.width, image.data.join()];
        }"""
        width, values = self.page.locator(".viewport canvas").nth(panel).evaluate(read)
        return np.array(values.split(","), dtype=int).reshape(-1, width, 4)

    def pins(self):
        """The name and place of each pin."""
        read = "(names) => names.map((name) => [name.value, name.nextSibling.textContent])"
        return list(map(tuple, self.page.locator("input.name").evaluate_all(read)))

    def reload(self):
        self.page.reload()
        self.page.wait_for_selector("body[aria-busy=false]")

    def save(self, button, path):
        with self.page.expect_download() as download:
            self.page.click(button)
        download.value.save_as(path)
        return path

    def load(self, path):
        """Load pins from a file, and return what the page says."""
        self.page.evaluate("document.getElementById('message').textContent = ''")
        self.page.set_input_files("#file", path)
        return self.page.wait_for_selector("#message:not(:empty)").inner_text()

    def download(self):
        with self.page.expect_download() as download:
            self.page.click("#download")
        with download.value.path().open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def tab(browser):
    """One tab serves most tests, as starting another takes longer than they do."""
    return browser.new_context().new_page()


@pytest.fixture
def visit(browser, tab):
    """Open an HTML file. The test fails on any console error or request from the page.

    With any `screen`, it opens in a browser of its own. With `beside`, in a second tab.
    """
    faults, pages = [], []
    listeners = {
        "console": lambda message: message.type != "error" or faults.append(message.text),
        "pageerror": lambda error: faults.append(error),
        "request": lambda sent: sent.is_navigation_request() or faults.append(sent.url),
    }

    def open_file(path, beside=False, **screen):
        page = browser.new_page(**screen) if screen else tab.context.new_page() if beside else tab
        if page not in pages:
            pages.append(page)
            for event, listener in listeners.items():
                page.on(event, listener)
        page.goto(path.as_uri())
        page.wait_for_selector("body[aria-busy=false]")
        return Reader(page)

    yield open_file
    for page in pages:
        if page is tab:
            page.mouse.move(0, 0)
            page.evaluate("localStorage.clear()")
            for event, listener in listeners.items():
                page.remove_listener(event, listener)
        else:
            page.close()
    assert not faults


@pytest.fixture
def show(visit, tmp_path):
    """Make a page with the arguments of `view`, and open it."""
    numbers = itertools.count()

    def make_and_open(*cubes, screen=None, **options):
        path = view(*cubes, out=tmp_path / f"{next(numbers)}.html", **options)
        return visit(path, **(screen or {}))

    return make_and_open

"""The page in Firefox, and in a notebook that JupyterLab runs."""

import itertools
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager
from importlib.util import find_spec

import numpy as np
import pytest

import bandlift

# Firefox is to call no service of its own. It honours some of these only with the variable below.
FIREFOX_PREFERENCES = {
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
}
FIREFOX_ENVIRONMENT = {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}

# It hides an optional parser of web addresses, which takes half of JupyterLab's time to start.
JUPYTERLAB = """
import sys
sys.modules["rfc3987_syntax"] = None
from jupyterlab.labapp import main
main()
"""
CELL = """import sys, bandlift
display(bandlift.read_cube("chart.npz"))
print("Imported Matplotlib:", "matplotlib" in sys.modules)"""


@contextmanager
def serving(command, address, **options):
    """Start a program, and yield the address that it prints."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield next(match[0] for line in process.stderr if (match := re.search(address, line)))
        finally:
            process.terminate()
            process.communicate()


class Firefox:
    """Just enough of WebDriver BiDi, as Playwright drives only its own build of Firefox."""

    def __init__(self, socket):
        self.socket, self.numbers = socket, itertools.count()
        self.call("session.new", capabilities={})
        self.tab = self.call("browsingContext.getTree")["contexts"][0]["context"]

    def call(self, method, **params):
        self.socket.send(json.dumps({"id": next(self.numbers), "method": method, "params": params}))
        reply = json.loads(self.socket.recv())
        assert reply["type"] == "success", reply
        return reply["result"]

    def evaluate(self, expression):
        reply = self.call(
            "script.evaluate",
            expression=f"(async () => JSON.stringify(await ({expression})))()",
            target={"context": self.tab},
            awaitPromise=True,
        )
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def open(self, path):
        self.call("browsingContext.navigate", context=self.tab, url=path.as_uri(), wait="complete")
        self.evaluate("""new Promise(function poll(done) {
            document.body.ariaBusy === "false" ? done(true) : setTimeout(poll, 20, done);
        })""")

    def click(self, x, y):
        box = self.evaluate("document.querySelector('.viewport canvas').getBoundingClientRect()")
        move = {"x": round(box["x"] + x * box["width"]), "y": round(box["y"] + y * box["height"])}
        steps = [{"type": "pointerMove"} | move]
        steps += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        mouse = {"type": "pointer", "id": "mouse", "actions": steps}
        self.call("input.performActions", context=self.tab, actions=[mouse])


@pytest.fixture
def firefox(tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if program is None:
        pytest.skip("needs firefox on PATH")
    websocket = pytest.importorskip("websocket")
    (profile := tmp_path / "profile").mkdir()
    lines = [f"user_pref{json.dumps(pair)};\n" for pair in FIREFOX_PREFERENCES.items()]
    (profile / "user.js").write_text("".join(lines).replace("[", "(").replace("]", ")"))
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    environment = os.environ | FIREFOX_ENVIRONMENT | {"HOME": str(tmp_path)}
    with serving(command, r"ws://127\.0\.0\.1:\d+", env=environment) as address:
        socket = websocket.create_connection(
            f"{address}/session", timeout=120, suppress_origin=True, http_no_proxy=["127.0.0.1"]
        )
        with closing(socket):
            yield Firefox(socket)


def test_firefox_draws_pins_and_keeps_them(firefox, chart, tmp_path):
    path = bandlift.view(chart, out=tmp_path / "page.html")
    firefox.open(path)
    firefox.click(13.5 / 60, 27.5 / 40)
    firefox.open(path)
    mean = firefox.evaluate("document.getElementById('chart').plot.data[1]")
    assert mean == pytest.approx(chart.data[27, 13], abs=0.003)
    canvas = "document.querySelector('.viewport canvas').getContext('2d')"
    pixels = np.reshape(firefox.evaluate(f"[...{canvas}.getImageData(0, 0, 60, 40).data]"), (-1, 4))
    assert np.abs(pixels[:, :3] - 255 * bandlift.render(chart).reshape(-1, 3)).mean() < 0.5


def test_a_notebook_shows_a_page_that_works_and_saves_its_pins(browser, visit, chart, tmp_path):
    if not find_spec("jupyterlab"):  # importing it, or nbformat, takes seconds
        pytest.skip("needs jupyterlab")
    bandlift.write_cube(chart, tmp_path / "chart.npz")
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    notebook = {"nbformat": 4, "nbformat_minor": 4, "cells": [cell | {"source": CELL}]}
    notebook["metadata"] = {"kernelspec": {"name": "python3", "display_name": "Python"}}
    (tmp_path / "a.ipynb").write_text(json.dumps(notebook))
    token = secrets.token_hex()
    command = [sys.executable, "-c", JUPYTERLAB, "--no-browser", "--allow-root", "--core-mode"]
    command += ["--ip=127.0.0.1", "--port=0", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.news_url=None", "--ServerApp.jpserver_extensions=jupyter_lsp=False"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    environment = os.environ | {"HOME": str(tmp_path), "JUPYTER_TOKEN": token}
    with (
        serving(command, r"http://127\.0\.0\.1:[1-9]\d*", cwd=tmp_path, env=environment) as address,
        closing(browser.new_page(viewport={"width": 1400, "height": 1100})) as page,
    ):
        page.set_default_timeout(120_000)
        page.goto(f"{address}/lab/tree/a.ipynb?token={token}")
        page.get_by_text("| Idle").wait_for()
        page.locator(".jp-Cell .cm-content").press("Control+Enter")
        frame = page.frame_locator("iframe[title='Spectral cube']")
        frame.locator("body[aria-busy=false] .viewport").press("Enter")
        value = frame.locator(".value").last.inner_text().split()[0]
        assert float(value) == pytest.approx(chart.data[20, 30, 15], abs=0.003)
        assert page.locator(".jp-OutputArea pre").inner_text().split()[-1] == "False"
        assert "Save page keeps them" in frame.locator("#message").inner_text()
        with page.expect_download() as download:
            frame.locator("#save").click()
        download.value.save_as(tmp_path / "saved.html")
    assert visit(tmp_path / "saved.html").pins() == [("Point 1", "x 30, y 20")]

"""Run every tutorial's commands, as a reader would, and save their pictures for the manual."""

import re
import shlex
import tempfile
from contextlib import chdir
from pathlib import Path

from PIL import Image

from bandlift.cli import main

DOCS = Path(__file__).parents[1] / "docs"
PAGES = sorted((DOCS / "tutorials").glob("*.md"))


def follow(page: Path) -> list[Path]:
    """Run a tutorial in the current folder of samples, and return the pictures that it shows."""
    text = page.read_text()
    commands = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    for line in commands.replace("\\\n", " ").splitlines():
        if line.startswith("bandlift ") and "--samples" not in line:
            main(shlex.split(line)[1:], standalone_mode=False)
    for block in re.findall(r"^```py\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        exec(block, {})
    return [Path(name) for name in re.findall(r"\(\.\./images/(.+?)\)", text)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main(["demo", "--samples", "-o", "."], standalone_mode=False)
        for page in PAGES:
            for picture in follow(page):
                with Image.open(picture) as image:
                    image.thumbnail((900, 900))
                    # The default method drops rare colours, such as the top of a colour bar.
                    small = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2)
                    small.save(DOCS / "images" / picture, optimize=True)

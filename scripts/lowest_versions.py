"""Print each lower bound in pyproject.toml as a pin, for pip's --constraint."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [group for name, group in project["optional-dependencies"].items() if name != "dev"]
for requirement in sorted({line for group in (project["dependencies"], *extras) for line in group}):
    if not requirement.startswith("bandlift"):
        bound = re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement)
        assert bound, f"{requirement} needs a lower bound"
        print(f"{bound[1]}=={bound[2]}")

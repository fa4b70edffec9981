"""Measure the tables of docs/results.md again, and write them into that page.

A table follows a line that holds only its commands and a colon. It becomes the table that those
commands print. Give some words to remake only the tables whose commands contain one of them.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/results.md"
TABLE = re.compile(r"^((?:`python [^`]+`,?\s?)+):\n\n((?:\|.*\n)*)", re.MULTILINE)


def measured(commands):
    """Return the rows that some commands print, with the heading that they share given once."""
    rows = []
    for command in re.findall(r"`python ([^`]+)`", commands):
        print(command, flush=True)
        words = [sys.executable, *shlex.split(command)]
        said = subprocess.run(words, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
        rows += [line for line in said.splitlines(keepends=True) if line.startswith("|")]
    if not rows:
        sys.exit(f"{commands} printed no table.")
    return "".join(dict.fromkeys(rows))


if __name__ == "__main__":
    for commands, _ in TABLE.findall(PAGE.read_text()):
        if any(word in commands for word in sys.argv[1:] or [""]):
            table, page = measured(commands), PAGE.read_text()
            (old,) = (found for found in TABLE.finditer(page) if found[1] == commands)
            PAGE.write_text(page[: old.start(2)] + table + page[old.end(2) :])

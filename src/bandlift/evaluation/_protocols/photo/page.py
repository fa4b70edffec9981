"""A run's results as tables, and as a page of Markdown."""

from collections.abc import Iterator
from typing import Any

from bandlift.evaluation._protocols.report import Document
from bandlift.evaluation._scoring import METRICS, format_metric
from bandlift.formats._documents import markdown_table, markdown_text

_NAMES_LISTED = 10


def summary_table(document: Document) -> list[list[str]]:
    """Return each method's means over all the tests, under a heading row."""
    metrics = [*document["metrics"], "coverage"]
    return [["Camera", "Method", *(METRICS[name].label for name in metrics)]] + [
        [row["camera"], row["method"], *(format_metric(name, row[name]) for name in metrics)]
        for camera in document["cameras"]
        for row in document["means"]
        if row["camera"] == camera
    ]


def score_notes(document: Document) -> list[str]:
    """Return what `score` noted about any result."""
    return [
        f"{row['method']} on {row['scene']}: {note}"
        for row in document["results"]
        for note in row["notes"]
    ]


def markdown_blocks(document: Document) -> Iterator[str]:
    """Yield the headings, paragraphs and tables of the report."""
    published = document["published"]
    yield f"# {document['title']}"
    yield f"Means over the tests, of which there are {len(document['split'])}."
    yield markdown_table(summary_table(document))
    yield "\n".join(
        f"- **{markdown_text(name)}**: {markdown_text(method['summary'])}."
        for name, method in document["methods"].items()
    )
    yield from map(markdown_text, score_notes(document))
    for camera in document["cameras"]:
        for metric in document["metrics"]:
            yield f"## {METRICS[metric].label}, {markdown_text(camera)}"
            yield markdown_table(_group_table(document, camera, metric))
    yield "## Published figures"
    yield f"From {published['source']}. {published['comparability']}"
    yield markdown_table(_published_table(document))
    yield "## Conditions"
    yield markdown_table(_conditions(document))
    yield markdown_table(
        [["Test scene", "Training scenes"]]
        + [[trial["test"], _listed(trial["training"])] for trial in document["split"]]
    )
    if document["figures"]:
        yield "## Figures"
        yield from (f"![{path}]({path})" for path in document["figures"])


def _group_table(document: Document, camera: str, metric: str) -> Iterator[list[str]]:
    """Yield a row for each scene or domain, with the published figures beside ours."""
    ours = {
        (row["group"], row["method"]): row[metric]
        for row in document["groups"]
        if row["camera"] == camera
    }
    groups = dict.fromkeys(group for group, _ in ours)
    cells = ours | {
        (row["group"], f"published {row['method']}"): row[metric]
        for row in document["published"]["figures"]
        if row["group"] in groups
    }
    columns = dict.fromkeys(method for _, method in cells)
    yield ["", *columns]
    for group in groups:
        yield [group, *(format_metric(metric, cells.get((group, name))) for name in columns)]


def _published_table(document: Document) -> Iterator[list[str]]:
    metrics = document["metrics"]
    cells = {
        (row["group"], row["method"]): " / ".join(format_metric(m, row[m]) for m in metrics)
        for row in document["published"]["figures"]
    }
    groups, methods = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    yield [" / ".join(METRICS[name].label for name in metrics), *methods]
    yield from ([group, *(cells[group, method] for method in methods)] for group in groups)


def _conditions(document: Document) -> list[list[Any]]:
    grid = document["wavelengths"]
    return [
        ["Condition", "Value"],
        ["bandlift", document["version"]],
        ["Seed", document["seed"]],
        ["Split", document["split_rule"]],
        ["Bands", f"{len(grid)}, {grid[0]:g}-{grid[-1]:g} nm"],
        ["Scaling", document["scaling"]],
        ["Pixels dropped from each side", document["border"] + document["margin"]],
        ["Photos", "linear and noise-free: each sensitivity is read at the bands, and sums to 1"],
        ["Training pixels, at most", f"{document['most_training_pixels']:,}"],
        ["Sensitivities, settings and checksums", "in results.json"],
    ]


def _listed(names: list[str]) -> str:
    if len(names) <= _NAMES_LISTED:
        return ", ".join(names)
    return f"{len(names)} scenes, from {names[0]} to {names[-1]}"

"""The video benchmark's results as tables."""

from collections.abc import Iterator

from bandlift.evaluation._protocols.report import Document
from bandlift.formats._documents import markdown_table, markdown_text

METRICS = {
    "rmse": "RMSE",
    "sam": "SAM (degrees)",
    "coverage": "90% coverage",
    "flow_error": "Flow error (pixels)",
    "false_motion": "Static share seen to move",
}


def experiment_table(document: Document, experiment: str) -> list[list[str]]:
    """Return a row for each variant: its RMSE on each clip, its means, and the paper's RMSE."""
    clips = list(document["clips"]) if len(document["clips"]) > 1 else []
    means = [row for row in document["means"] if row["experiment"] == experiment]
    metrics = [name for name in METRICS if any(row.get(name) is not None for row in means)]
    published = document["experiments"][experiment]["published"]
    by_clip = {
        (row["variant"], row["clip"]): row.get("rmse")
        for row in document["clip_means"]
        if row["experiment"] == experiment
    }
    table = [["Variant", *clips, *map(METRICS.__getitem__, metrics)]]
    table[0] += ["Paper's RMSE"] if published else []
    for row in means:
        values = [by_clip.get((row["variant"], clip)) for clip in clips]
        values += [row.get(name) for name in metrics]
        values += [published.get(row["variant"])] if published else []
        table.append([row["variant"], *("" if x is None else f"{x:.2f}" for x in values)])
    return table


def markdown_blocks(document: Document) -> Iterator[str]:
    """Yield the headings, paragraphs and tables of the report."""
    yield "# Video restoration: the experiments of Mian and Hartley"
    yield (
        "RMSE is on the 0-255 scale, over every band of the moving pixels. Figures are means over "
        "the scored frames, then over the clips. The paper's are from its own recording, so "
        "compare their order and not their size."
    )
    if any(clip["composed"] for clip in document["clips"].values()):
        yield (
            "A composed clip is not a recording: an oval cut from one measured still moves over "
            "another, with no shadows, reflections or motion blur."
        )
    for name, experiment in document["experiments"].items():
        yield f"## {markdown_text(experiment['title'])}"
        yield markdown_text(experiment["summary"])
        yield markdown_table(experiment_table(document, name))
    yield "## Conditions"
    yield f"bandlift {document['version']}. `results.json` holds every setting and checksum."
    heading = ["Clip", "Source", "Size", "Frames", "Scored", "Cycle", "Noise", "Peak", "Seed"]
    rows = [
        [
            name,
            "composed" if clip["composed"] else "dense video",
            "{} x {}".format(*clip["size"]),
            clip["frames"],
            ", ".join(map(str, clip["scored"])),
            len(clip["schedule"]),
            f"{clip['noise']:.3g}",
            f"{clip['peak']:g}",
            clip["seed"],
        ]
        for name, clip in document["clips"].items()
    ]
    yield markdown_table([heading, *rows])

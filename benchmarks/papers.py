"""Akhtar and Mian's experiments on CAVE, as `bandlift benchmark cave` runs them.

`methods` scores every method, and draws the manual's pictures. `table_1` repeats their Table 1.
`claims` tests their side claims: that LARS beats OMP, that 1% of the pixels is enough, and that the
hyper-parameters hardly matter. A second seed shows how large a change must be to mean anything.
"""

from pathlib import Path

import numpy as np
from _measure import data_path, run_parts, table
from PIL import Image

from bandlift.evaluation._protocols.photo.protocols import PROTOCOLS
from bandlift.evaluation._protocols.photo.run import BenchmarkOptions, run_benchmark
from bandlift.evaluation._protocols.photo.splits import Split

IMAGES = Path(__file__).parents[1] / "docs/images"
AS_PRINTED = {"weighting": "none", "outside": "nearest"}
SCENES = ("glass_tiles", "pompoms", "real_and_fake_apples")
HYPER_PARAMETERS = [f"{letter}0" for letter in "abcdefgh"]
VARIANTS = {  # the method, its settings and the seed
    "arad, LARS": ("arad", {}, 0),
    "arad, OMP": ("arad", {"coder": "omp"}, 0),
    "gp": ("gp", {}, 0),
    "gp, another seed": ("gp", {}, 1),
    "gp, a0 to h0 at 1e-3": ("gp", dict.fromkeys(HYPER_PARAMETERS, 1e-3), 0),
    "gp, 0.25% of pixels": ("gp", {"pixel_fraction": 0.0025}, 0),
    "gp, 3% of pixels": ("gp", {"pixel_fraction": 0.03}, 0),
}


def run(work, folders=("cave",), figures=False, **options):
    paths = [data_path(folder) for folder in folders]
    chosen = BenchmarkOptions(figures=figures, **options)
    return run_benchmark("cave", paths, work, chosen, overwrite=True)


def shown(*rows):
    return "{:.1f} / {:.1f}".format(*np.mean([(row["rmse_255"], row["sam"]) for row in rows], 0))


def methods(work):
    split = Split(rule="next")
    means = run(work, split=split, figures=True)["means"]
    for name in ("bands.jpg", "spectra.png", "processes.png"):
        picture = Image.open(work / f"figures/{Path(name).stem}.png").convert("RGB")
        picture.save(IMAGES / f"cave-{name}", optimize=True)
    (printed,) = run(work, split=split, methods=["gp"], settings=AS_PRINTED)["means"]
    rows = [(f"`{row['method']}`", row) for row in means] + [("`gp` as printed", printed)]
    held = [f"{row['coverage']:.0%}" if row["coverage"] else "" for _, row in rows]
    cells = [(name, shown(row), each) for (name, row), each in zip(rows, held, strict=True)]
    table("Method | RMSE / SAM | Coverage", cells)


def table_1(work):
    published, names = PROTOCOLS["cave"].published, ("mixture", "gp", "dl", "arad", "fusion")
    camera, split = data_path("cameras/nikon_d700_fusion_papers.csv"), Split(tests=[*published])
    report = run(work, ("cave", "cave-more"), methods=names, cameras=[camera], split=split)
    rows = []
    for label, scenes in [*((scene, [scene]) for scene in published), ("Mean", [*published])]:
        rows.append([label])
        for name in names:
            ours = [r for r in report["results"] if r["method"] == name and r["scene"] in scenes]
            theirs = [published[scene].get("SR" if name == "fusion" else name) for scene in scenes]
            beside = " ({:.1f}/{:.1f})".format(*np.mean(theirs, 0)) if theirs[0] else ""
            rows[-1].append(shown(*ours).replace(" ", "") + beside)
    table(" | ".join(["RMSE/SAM (published)", *(f"`{name}`" for name in names)]), rows)


def claims(work):
    split, rows = Split(rule="next", tests=SCENES), []
    for label, (method, settings, seed) in VARIANTS.items():
        report = run(work, methods=[method], settings=settings, split=split, seed=seed)
        rows.append((label, shown(*report["means"])))
    table("Variant | RMSE / SAM", rows)


if __name__ == "__main__":
    run_parts(methods, table_1, claims)

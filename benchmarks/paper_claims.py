"""Akhtar and Mian's side claims, on three CAVE scenes with the measured Nikon D700.

They are that LARS beats OMP, that 1% of the pixels is enough, and that the hyper-parameters hardly
matter. A second seed shows how large a change must be to mean anything.

    BANDLIFT_DATA=data python benchmarks/paper_claims.py [WORK_FOLDER]

Given a work folder, it keeps its models there and resumes.
"""

import sys
import tempfile
from pathlib import Path

from _measure import data_path

from bandlift.evaluation._protocols.photo.run import BenchmarkOptions, run_benchmark
from bandlift.evaluation._protocols.photo.splits import Split

SCENES = ("glass_tiles", "pompoms", "real_and_fake_apples")
HYPER_PARAMETERS = [f"{letter}0" for letter in "abcdefgh"]
VARIANTS = {  # the method, its settings and the seed
    "arad, LARS": ("arad", {}, 0),
    "arad, OMP": ("arad", {"coder": "omp"}, 0),
    "gp": ("gp", {}, 0),
    "gp, another seed": ("gp", {}, 1),
    "gp, a0 to h0 at 1e-3": ("gp", dict.fromkeys(HYPER_PARAMETERS, 1e-3), 0),
    "gp, a0 to h0 at 1e-9": ("gp", dict.fromkeys(HYPER_PARAMETERS, 1e-9), 0),
    "gp, 0.25% of pixels": ("gp", {"pixel_fraction": 0.0025}, 0),
    "gp, 3% of pixels": ("gp", {"pixel_fraction": 0.03}, 0),
    "gp, delta at 0.1": ("gp", {"radius": 0.1}, 0),
}


def main(work: Path) -> None:
    cave = data_path("cave")
    split = Split(rule="next", tests=SCENES)
    print(f"| RMSE / SAM | {' | '.join(SCENES)} | Mean |\n{'| --- ' * (len(SCENES) + 2)}|")
    for label, (method, settings, seed) in VARIANTS.items():
        options = BenchmarkOptions(
            methods=[method], settings=settings, split=split, seed=seed, figures=False
        )
        report = run_benchmark("cave", [cave], work, options, overwrite=True)
        rows = report["results"] + report["means"]
        cells = (f"{row['rmse_255']:.2f} / {row['sam']:.2f}" for row in rows)
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch) / "paper-claims")

"""`bandlift benchmark`: a published protocol on a data set, one subcommand each."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from bandlift.cli._options import PATH, json_option, overwrite_option, seed_option, settings_option
from bandlift.cli._terminal import print_json, print_table, progress_bar, say
from bandlift.cli.clips import benchmark_video

_PROTOCOLS = {
    "cave": "CAVE, as in Table 1 of Akhtar and Mian. Five other scenes train for each scene.",
    "fusion": "CAVE, with each test scene also given as a cube binned 32 times, as in papers on "
    "image fusion. --set ratio=8 changes that.",
    "icvl": "ICVL within domains, as in their Table 2. Each subfolder is a domain: three of its "
    "scenes are tested, each after training on four others.",
    "icvl-cross": "ICVL across domains, as in their Table 3. Each subfolder is a domain: three "
    "scenes of one are tested after training on five of another.",
    "harvard": "Harvard, as in their Table 4. Each subfolder is a domain: three of its scenes are "
    "tested, each after training on seven others.",
    "ntire2022": "NTIRE 2022 on ARAD_1K. Scenes 1-900 train, and 901-950 are scored, cropped.",
}
_HELP = """{summary}

Without FOLDER, it says where to get the data set and how to lay it out. Several folders count as
one. The report is written as Markdown, CSV and JSON, with figures. To resume an interrupted run,
repeat the command.

\b
  bandlift benchmark {name} FOLDER -o report
  bandlift benchmark {name} FOLDER -o quick --method gp --set sweeps=50
  bandlift benchmark {name} FOLDER -o theirs --results their-cubes
"""


_several = partial(click.option, multiple=True)
_OPTIONS = (
    click.argument("folders", metavar="[FOLDER]...", type=PATH, nargs=-1),
    click.option(
        "-o", "--output", type=PATH, help="The report's folder, benchmark-NAME by default."
    ),
    _several(
        "--method",
        "methods",
        metavar="NAME",
        help="A method of `train`, otsu2018, otsu2018-grey, or on CAVE fusion. "
        "Repeat it for several. By default all, or none with --results.",
    ),
    _several(
        "--camera",
        "cameras",
        default=["Nikon D700"],
        metavar="NAME|FILE",
        help="The camera that takes the photos. Repeat it for several: they share each model.",
    ),
    _several("--scene", "tests", metavar="NAME", help="Test only this scene. May be repeated."),
    _several("--train", "training", metavar="NAME", help="Train on this scene. May be repeated."),
    click.option(
        "--split",
        "rule",
        default="random",
        metavar="random|next|FILE",
        help="Draw scenes by the seed, take them in order of name, or repeat a results.json.",
    ),
    settings_option("Change a setting of every method that has it. May be repeated."),
    _several(
        "--results",
        type=PATH,
        help="Also score this folder of another tool's cubes, each named as its scene.",
    ),
    click.option("--save-photos", is_flag=True, help="Write the test photos, for another tool."),
    click.option(
        "--save-pairs", is_flag=True, help="Write the training photos and cubes, for another tool."
    ),
    click.option("--figures/--no-figures", default=True, help="Draw bands, errors and spectra."),
    click.option("--figure-scene", metavar="NAME", help="The test scene that the figures show."),
    seed_option,
    overwrite_option,
    json_option,
)
_PAIR = _several(
    "--pair",
    "pairs",
    nargs=2,
    metavar="TEST TRAIN",
    help="Two domains. May be repeated. By default the paper's pairs if present, or else all.",
)
_PAPER_SCENES = click.option(
    "--paper-scenes", is_flag=True, help="Test only the seven scenes of Akhtar and Mian's Table 1."
)
_OWN_OPTIONS = {"cave": [_PAPER_SCENES], "fusion": [_PAPER_SCENES], "icvl-cross": [_PAIR]}


def _run(
    folders: tuple[Path, ...],
    output: Path | None,
    rule: str,
    tests: tuple[str, ...],
    training: tuple[str, ...],
    overwrite: bool,
    as_json: bool,
    pairs: tuple[tuple[str, str], ...] = (),
    paper_scenes: bool = False,
    **choices: Any,
) -> None:
    from bandlift.evaluation._protocols.photo import run
    from bandlift.evaluation._protocols.photo.protocols import PROTOCOLS
    from bandlift.evaluation._protocols.photo.splits import Split

    name = str(click.get_current_context().command.name)
    output = output or Path(f"benchmark-{name}")
    tests += tuple(PROTOCOLS[name].published) if paper_scenes else ()
    options = run.BenchmarkOptions(
        split=Split(rule=rule, tests=tests, training=training, pairs=pairs), **choices
    )
    with progress_bar(name) as progress:
        report = run.run_benchmark(
            name, folders, output, options, overwrite=overwrite, progress=progress
        )
    if as_json:
        print_json(report)
    else:
        print_table(run.summary_table(report))
    for note in run.score_notes(report):
        say(note)
    say(f"Wrote {output / 'results.md'}, with each scene's scores and the published figures.")


def _protocol_command(name: str) -> click.Command:
    built = click.Command(
        name, callback=_run, help=_HELP.format(name=name, summary=_PROTOCOLS[name])
    )
    for option in (*_OPTIONS, *_OWN_OPTIONS.get(name, [])):
        option(built)
    return built


@click.group("benchmark", commands=[*map(_protocol_command, _PROTOCOLS), benchmark_video])
def command() -> None:
    """Run a published protocol on a data set, and write a report.

    \b
      bandlift benchmark cave complete_ms_data -o report
    """

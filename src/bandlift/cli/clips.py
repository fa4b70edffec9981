"""The commands for video: `restore`, `capture`, `simulate video` and `benchmark video`."""

import math
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any

import click

import bandlift
from bandlift.cli import _options as shared
from bandlift.cli._options import COUNT, PATH, given, keyed
from bandlift.cli._terminal import long_progress, print_json, print_table, progress_bar, say

_BANDS_A_FRAME = 5  # as in Mian and Hartley's schedule
_MS = click.FloatRange(min=0)
_MS.name = "MS"
_schedule_options = shared.together(
    click.option(
        "--cycle",
        type=COUNT,
        help="Interleave the bands over N frames. By default a frame has up to five.",
    ),
    click.option(
        "--schedule",
        metavar="NM,NM/NM,NM",
        help="In place of that, each frame's own bands, such as 450,550/500,600.",
    ),
)


@click.command("restore")
@click.argument("frames", type=PATH)
@shared.output_option(
    "The folder for the cubes, or one time series: NAME.ome.tif or NAME.ome.zarr."
)
@click.option(
    "--schedule",
    metavar="TABLE|BANDS",
    help="Which band each image shows: a table, or one cycle such as 450,550/500,600, with "
    "slashes between frames. By default, schedule.csv beside the images, or their own metadata.",
)
@click.option(
    "--first-step",
    type=click.IntRange(min=0),
    default=0,
    help="The frame of the cycle at which the clip starts.",
)
@shared.select_option
@shared.reference_options
@click.option(
    "--exposure",
    "exposures",
    **keyed("NM=TIME", float, float),
    help="A band's exposure, in any unit. Give one for every band.",
)
@click.option(
    "--shift",
    "shifts",
    **keyed("NM=X,Y", float, shared.Numbers("X,Y", float)),
    help="How far right and down a band's image lies, in pixels. May be repeated.",
)
@click.option(
    "--interval",
    type=float,
    metavar="SECONDS",
    help="From each image to the next, if the bands were taken in turn and no times are recorded.",
)
@click.option(
    "--encoding",
    metavar="NAME|GAMMA",
    help="linear, srgb, bt709, pq, hlg or a gamma, where the files do not say or are wrong.",
)
@click.option("--camera", help="For broad bands: a camera's name or its spectral sensitivities.")
@click.option("--illuminant", help="For broad bands that name no lamp: a CIE name or a table.")
@shared.capture_options("mosaic", "mosaic_offset")
@click.option("--model", type=PATH, help="For broad bands: a model from `train`.")
@click.option("--bits", type=int, help="The sensor's depth, such as 12 for 0-4095 in 16-bit files.")
@click.option(
    "--method",
    type=click.Choice(["fusion", "sparse"]),
    default="fusion",
    help="sparse is Mian and Hartley's method, which is slower and less accurate.",
)
@click.option("--patch-size", type=int, help="For sparse: the side of a spatial patch, 3 or 5.")
@click.option("--iterations", type=int, help="For sparse: how often to run its two stages.")
@click.option(
    "--causal", is_flag=True, default=None, help="Use only earlier frames, as a live view must."
)
@click.option(
    "--draft", is_flag=True, default=None, help="Several times faster, with less fine detail."
)
@click.option(
    "--no-align",
    "align",
    flag_value=False,
    default=None,
    help="Leave bands that are out of register where they are.",
)
@click.option("--std/--no-std", default=True, help="Keep an error bar for every value.")
@click.option("--preview", type=PATH, help="Also write an sRGB animation, as .gif or .webp.")
@click.option(
    "--fps", type=click.FloatRange(0.01, 100), default=10, help="The preview's frame rate."
)
@shared.storage_options
@shared.batch_options
def restore(frames: Path, output: Path, **options: Any) -> None:
    """Restore every band of every frame, from a few bands per frame.

    FRAMES is a folder of cubes or images, a TIFF or NPY stack, an acquisition of Micro-Manager, a
    video, or a clip from `capture`. Running the command again does only the frames that are
    missing, or whose input or settings have changed.

    \b
    Examples:
      bandlift restore clip -o dense --preview dense.gif
      bandlift restore wheel.ome.tif -o dense.ome.tif --white 20,20,40,40
      bandlift restore wheel.mkv -o dense --schedule 450/500/550/600/650 --dark dark.tif
      bandlift restore day -o dense --format zarr --scheduler tcp://head:8786
    """
    from bandlift.formats.frames import open_frames

    chosen = {name: value for name, value in options.items() if value is not None}
    if "shifts" in chosen:  # Shifts that were measured are not estimated again.
        chosen["align"] = False
    of_clip = chosen.keys() & signature(open_frames).parameters
    source = open_frames(frames, **{name: chosen.pop(name) for name in of_clip})
    with long_progress("Restoring") as progress:
        summary = bandlift.restore_files(source, output, progress=progress, **chosen)
    say(summary.describe())


@contextmanager
def _stopped_as_by_ctrl_c() -> Iterator[None]:
    """Have a closed terminal or a request to end interrupt the block, which closes the shutter."""

    def interrupt(number: int, frame: object) -> None:
        for each in earlier:  # A closing terminal and its shell each send one.
            signal.signal(each, signal.SIG_IGN)
        raise KeyboardInterrupt

    known = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]
    heeded = [each for each in known if signal.getsignal(each) is not signal.SIG_IGN]  # for nohup
    earlier = {each: signal.signal(each, interrupt) for each in heeded}
    try:
        yield
    finally:
        for each, handler in earlier.items():
            signal.signal(each, handler)


@click.command("capture")
@click.argument("configuration", type=PATH)
@shared.output_option("A new folder for the clip.")
@click.option(
    "--filter",
    required=True,
    metavar="DEVICE[:PROPERTY]",
    help="The label of the tunable filter or the wheel.",
)
@click.option("--bands", type=shared.WAVELENGTHS, help="450,550,650 or FIRST:LAST:STEP, in nm.")
@_schedule_options
@click.option(
    "--position",
    "positions",
    **keyed("NM=LABEL", float, str),
    help="A wheel's label for a band, or its position counted from 0, if no label has the "
    "wavelength in it. Repeatable.",
)
@click.option("--frames", type=COUNT, help="By default, until Ctrl-C.")
@click.option(
    "--period",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="From one frame to the next. By default, as fast as the rig goes.",
)
@click.option("--settle", type=_MS, help="Wait after each filter change. By default, measured.")
@click.option(
    "--longest-exposure",
    type=_MS,
    default=200,
    help="A band that is too dark even at this is dropped.",
)
@click.option(
    "--white", type=shared.RECTANGLE, help="The white target, if it does not fill the frame."
)
@click.option("--white-reflectance", default=1.0, help="The white target's reflectance.")
@click.option("--timeout", default=5.0, metavar="SECONDS", help="Give up on a device after this.")
@click.option(
    "--preview",
    is_flag=False,
    flag_value="",
    metavar="[PICTURE]",
    help="Show restored frames in a window, or keep the latest in a .png or .jpg.",
)
@click.option("-y", "--yes", is_flag=True, help="Do not wait for the target and the scene.")
def capture(
    configuration: Path, output: Path, preview: str | None, yes: bool, **options: Any
) -> None:
    """Record a clip through Micro-Manager, a few bands in each frame.

    CONFIGURATION is Micro-Manager's .cfg file of the rig. Each band's exposure is found from a
    white target, and dark and white frames are saved, so `restore` needs no options.

    \b
    Examples:
      bandlift capture rig.cfg -o clip --filter LCTF --bands 400:720:10 --frames 60
      bandlift capture rig.cfg -o clip --filter Wheel --schedule 460/535/620/700 --preview
    """
    from bandlift.capture import calibrate_rig, open_rig, record
    from bandlift.capture._run import picture_file, window
    from bandlift.formats.frames._saved import check_new_capture
    from bandlift.video.schedule import Schedule

    bands, cycle, schedule = (options.pop(name) for name in ("bands", "cycle", "schedule"))

    def interleaved(grid: list[float]) -> Schedule:
        length = min(cycle, len(grid)) if cycle else math.ceil(len(grid) / _BANDS_A_FRAME)
        return Schedule.interleaved(grid, length)

    def ask(request: str) -> None:
        if not yes:
            click.prompt(f"{request} Then press Enter", "", show_default=False, err=True)

    if (bands is None) == (schedule is None) or (schedule and cycle):
        raise click.UsageError("Give either --bands, perhaps with --cycle, or --schedule.")
    planned = interleaved(bands or []) if schedule is None else Schedule.parse(schedule)
    check_new_capture(output)
    show = None if preview is None else picture_file(Path(preview)) if preview else window()
    devices = given({name: options.pop(name) for name in ("filter", "positions", "timeout")})
    run = {name: options.pop(name) for name in ("frames", "period")}
    devices["settle"] = (settle := options.pop("settle")) and settle / 1000
    try:
        with _stopped_as_by_ctrl_c(), open_rig(configuration, **devices) as rig:
            calibration = calibrate_rig(rig, planned.wavelengths, ask=ask, **options)
            exposures = ([f"{nm:g}", f"{ms:.3g}"] for nm, ms in calibration.exposures.items())
            print_table([["nm", "exposure (ms)"], *exposures])
            say(f"Clipping at {calibration.ceiling:,} counts; {rig.wait * 1000:.0f} ms to settle.")
            if bands:
                planned = interleaved(list(calibration.exposures))
            ask(f"{'Put' if rig.shutter else 'Uncover the lens, and put'} the scene in view.")
            say("Capturing. Ctrl-C stops it, and keeps every whole frame.")
            with progress_bar("Capturing") as progress:
                outcome = record(
                    rig, calibration, planned, output, preview=show, progress=progress, **run
                )
    except KeyboardInterrupt:
        saved = f" Every whole frame is saved in {output}." if output.exists() else ""
        say(f"Stopped, with the shutter closed.{saved}")
        raise click.exceptions.Exit(130) from None
    say(f"Saved {outcome.saved:,} frames in {output}.")


_clip_options = shared.together(
    click.option(
        "--frames",
        type=click.IntRange(1, 100_000),
        metavar="N",
        help="How many frames. By default 12 are composed, and a dense video is used whole.",
    ),
    _schedule_options,
    click.option(
        "--size",
        type=shared.Numbers("WIDTH,HEIGHT"),
        help="Of a composed frame. By default the background's.",
    ),
    click.option(
        "--speed",
        type=float,
        help="The composed object's pixels a frame. By default 2% of the shorter side.",
    ),
    click.option("--turn", default=1.5, help="The composed object's degrees a frame."),
    click.option("--pan", default=0.0, help="The composed background's pixels a frame."),
    click.option(
        "--effect",
        "effects",
        **keyed("NAME=AMOUNT", str, str),
        help="Add to a composed clip, such as shadow=0.4, highlights=0.5, bend=4, pulse=0.1, "
        "in_turn=1 or misregistration=2. May be repeated.",
    ),
    shared.wavelengths_option,
    shared.seed_option,
)


def clip_options(command: shared.Command) -> shared.Command:
    """Add the options of a simulated clip. With ``--noise`` they arrive as ``settings``."""

    @wraps(command)
    def gathered(**options: Any) -> Any:
        from bandlift.evaluation._protocols.video.clips import ClipSettings
        from bandlift.video.schedule import Schedule
        from bandlift.video.simulation import Effects

        chosen = {field.name: options.pop(field.name) for field in fields(ClipSettings)}
        if chosen["schedule"] is not None:
            if chosen["cycle"]:
                raise click.UsageError("Give --schedule or --cycle, not both.")
            chosen["schedule"] = Schedule.parse(chosen["schedule"])
        chosen["effects"] = chosen["effects"] and Effects.of("compose", chosen["effects"])
        return command(settings=ClipSettings(**chosen), **options)

    return _clip_options(gathered)


@click.command("video")
@click.argument(
    "sources", metavar="VIDEO|BACKGROUND FOREGROUND", nargs=-1, required=True, type=PATH
)
@shared.output_option("The folder to write.")
@click.option("--noise", default=0.0, help="Standard deviation of noise, in the cubes' units.")
@clip_options
@shared.overwrite_option
def simulate_video(sources: tuple[Path, ...], output: Path, settings: Any, overwrite: bool) -> None:
    """Thin a dense video to a few bands a frame, or compose such a clip from two still cubes.

    VIDEO is a folder with a cube for each frame. Given stills, an oval cut from FOREGROUND moves
    over BACKGROUND. The output holds the measured frames/, the dense truth/, and masks of the
    moving/ pixels.

    \b
      bandlift simulate video wall.hdr fruit.hdr -o clip --noise 0.004
      bandlift restore clip/frames -o restored
      bandlift score restored clip/truth --mask clip/moving
    """
    from bandlift.evaluation._protocols.video.clips import open_clip
    from bandlift.formats._output import check_distinct
    from bandlift.formats.frames._saved import write_simulated_clip
    from bandlift.video.simulation import thin

    check_distinct([output], sources)
    clip = open_clip(sources, settings)
    schedule, count = settings.schedule_for(clip.wavelengths), len(clip)
    measured = thin(clip, schedule, noise=settings.noise or 0, seed=settings.seed)
    record = asdict(settings) | {
        "sources": [path.resolve().name for path in sources],
        "frames": count,
        "schedule": schedule.steps,
        "version": bandlift.__version__,
    }
    with progress_bar("Simulating") as progress:
        write_simulated_clip(
            zip(measured, clip, map(clip.moving, range(count)), strict=True),
            output,
            count=count,
            settings=record,
            overwrite=overwrite,
            progress=progress,
        )
    say(f"Wrote {count} frames to {output / 'frames'}, and their truth to {output / 'truth'}.")


@click.command("video")
@click.argument("videos", metavar="[VIDEO]...", nargs=-1, type=PATH)
@click.option(
    "--compose",
    "pairs",
    nargs=2,
    multiple=True,
    type=PATH,
    metavar="BACKGROUND FOREGROUND",
    help="Test on a clip composed from two still cubes. May be repeated.",
)
@click.option("-o", "--output", type=PATH, default="benchmark-video", help="The report's folder.")
@click.option(
    "--experiment",
    "experiments",
    multiple=True,
    metavar="NAME",
    help="methods, interpolation, iterations (the slowest), volumetric, flow, equations or "
    "learning. Repeat it for several. By default all.",
)
@click.option("--every", type=COUNT, default=1, help="Score one frame in N.")
@click.option(
    "--peak", type=float, help="The value that counts as 255. By default 1, or the largest count."
)
@click.option(
    "--noise",
    type=float,
    help="Standard deviation of noise, in the cubes' units. By default 1/255 of the peak is added "
    "to a composed clip, and none to a dense video.",
)
@clip_options
@shared.overwrite_option
@shared.json_option
def benchmark_video(output: Path, as_json: bool, **options: Any) -> None:
    """Video restoration, as in Tables 1-3 and Figure 5 of Mian and Hartley, beside fusion.

    Each VIDEO is a folder with a dense cube for each frame. It is thinned to a schedule, restored,
    and scored on its moving pixels. The report is written as Markdown, CSV and JSON. To resume an
    interrupted run, repeat the command.

    \b
      bandlift benchmark video dense-frames -o report
      bandlift benchmark video --compose wall.hdr fruit.hdr --size 256,256 --every 4
    """
    from bandlift.evaluation._protocols.video.experiments import (
        experiment_table,
        run_video_benchmark,
    )

    sources = [*([video] for video in options.pop("videos")), *options.pop("pairs")]
    with progress_bar("video") as progress:
        report = run_video_benchmark(sources, output, progress=progress, **options)
    if as_json:
        print_json(report)
    else:
        for name, experiment in report["experiments"].items():
            click.echo(f"{experiment['title']}\n")
            print_table(experiment_table(report, name))
            click.echo()
    say(f"Wrote {output / 'results.md'}. Each frame's scores are in results.csv.")

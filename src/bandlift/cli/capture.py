"""``bandlift capture``: record a clip with a camera and a tunable filter or wheel."""

import math
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from bandlift.cli._options import PATH, RECTANGLE, WAVELENGTHS, output_option
from bandlift.cli._terminal import print_table, progress_bar, say

_BANDS_A_FRAME = 5  # as in Mian and Hartley's schedule
_MS = click.FloatRange(min=0)


def _positions(ctx: click.Context, param: click.Parameter, values: list[str]) -> dict[float, str]:
    try:
        return {float(nm): label for nm, label in (value.split("=", 1) for value in values)}
    except ValueError as error:
        raise click.BadParameter("Give each as NM=LABEL, such as 450=Blue.") from error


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
@output_option("A new folder for the clip.")
@click.option(
    "--filter",
    required=True,
    metavar="DEVICE[:PROPERTY]",
    help="The label of the tunable filter or the wheel.",
)
@click.option("--bands", type=WAVELENGTHS, help="450,550,650 or FIRST:LAST:STEP, in nm.")
@click.option(
    "--cycle",
    type=click.IntRange(min=1),
    metavar="N",
    help="Interleave those over N frames. By default a frame has up to five.",
)
@click.option(
    "--schedule", metavar="NM,NM/NM,NM", help="In place of --bands, each frame's own bands."
)
@click.option(
    "--position",
    "positions",
    metavar="NM=LABEL",
    multiple=True,
    callback=_positions,
    help="A wheel's label for a band, or its position counted from 0, if no label has the "
    "wavelength in it. Repeatable.",
)
@click.option("--frames", type=click.IntRange(min=1), metavar="N", help="By default, until Ctrl-C.")
@click.option(
    "--period",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="From one frame to the next. By default, as fast as the rig goes.",
)
@click.option(
    "--settle", type=_MS, metavar="MS", help="Wait after each filter change. By default, measured."
)
@click.option(
    "--longest-exposure",
    type=_MS,
    default=200,
    metavar="MS",
    help="A band that is too dark even at this is dropped.",
)
@click.option("--white", type=RECTANGLE, help="The white target, if it does not fill the frame.")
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
def command(
    configuration: Path,
    output: Path,
    bands: list[float] | None,
    cycle: int | None,
    schedule: str | None,
    frames: int | None,
    period: float | None,
    preview: str | None,
    yes: bool,
    **options: Any,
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
    from bandlift.formats.frames._folders import check_new_capture
    from bandlift.video.schedule import Schedule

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
    devices = {name: options.pop(name) for name in ("filter", "positions", "timeout")}
    devices["settle"] = (settle := options.pop("settle")) and settle / 1000
    try:
        with _stopped_as_by_ctrl_c(), open_rig(configuration, **devices) as rig:
            calibration = calibrate_rig(rig, planned.wavelengths, ask=ask, **options)
            exposures = ([f"{nm:g}", f"{ms:.3g}"] for nm, ms in calibration.exposures.items())
            print_table([["nm", "exposure (ms)"], *exposures])
            say(f"Clipping at {calibration.ceiling:,} counts; {rig.wait * 1000:.0f} ms to settle.")
            if bands:
                planned = interleaved(list(calibration.exposures))
            ask(
                "Uncover the lens, and put the scene in view."
                if not rig.shutter
                else "Put the scene in view."
            )
            say("Capturing. Ctrl-C stops it, and keeps every whole frame.")
            with progress_bar("Capturing") as progress:
                run: dict[str, Any] = {"frames": frames, "period": period, "preview": show}
                outcome = record(rig, calibration, planned, output, progress=progress, **run)
    except KeyboardInterrupt:
        saved = f" Every whole frame is saved in {output}." if output.exists() else ""
        say(f"Stopped, with the shutter closed.{saved}")
        raise click.exceptions.Exit(130) from None
    say(f"Saved {outcome.saved:,} frames in {output}.")

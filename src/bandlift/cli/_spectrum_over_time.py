"""What ``bandlift spectrum`` does with a clip."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from bandlift.cli._terminal import say


def report_clip(
    path: Path,
    places: Sequence[Sequence[int]],
    labels: Path | None,
    names: Sequence[str],
    outputs: Sequence[Path],
    illuminant: str | None,
    follow: bool,
    overwrite: bool,
) -> None:
    """Print or write the spectrum over time of each point, rectangle and label."""
    import numpy as np

    from bandlift.analysis._regions import label_spectra, region_spectrum
    from bandlift.analysis._time_course import time_courses
    from bandlift.formats._pictures import read_counts, write_figure
    from bandlift.formats._tables import csv_text, write_csv
    from bandlift.formats.frames import open_frames
    from bandlift.viewer._report import lamp_for_lab
    from bandlift.viewer._time_report import time_course_figure, time_course_rows

    clip = open_frames(path)
    first = clip[0]
    regions: list[Any] = list(places)
    spectra = [region_spectrum(first, place) for place in places]
    if labels is not None:
        image = read_counts(labels)
        spectra += label_spectra(first, image, str(labels))
        regions += [image == number for number in np.unique(image[image != 0])]
    lamp = lamp_for_lab(first, illuminant)
    courses = time_courses(clip, regions, follow=follow, labels=names or [s.label for s in spectra])
    if not outputs:
        click.echo(csv_text(time_course_rows(courses, lamp)), nl=False)
    # Plots go first: one with too many regions is refused, and should leave nothing behind.
    for output in sorted(dict.fromkeys(outputs), key=lambda path: path.suffix.lower() == ".csv"):
        if output.suffix.lower() == ".csv":
            write_csv(time_course_rows(courses, lamp), output, overwrite=overwrite)
        else:
            write_figure(time_course_figure(courses), output, overwrite=overwrite)
        say(f"Wrote {output}.")

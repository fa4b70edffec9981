"""Showing restored frames while they are being captured."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.formats._output import check_vacant
from bandlift.formats._pictures import write_picture
from bandlift.video._preview import preview_picture


def picture_file(path: Path) -> Callable[[Cube], None]:
    """Return a preview that keeps replacing one picture, for a rig with no display."""
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"Cannot tell how to write the preview {path}. End it in .png or .jpg.")
    if path.exists():
        raise InputError(f"{path} already exists, and a capture replaces nothing. Name another.")
    check_vacant(path, overwrite=False)
    return lambda cube: write_picture(preview_picture(cube) / 255, path, overwrite=True)


def window() -> Callable[[Cube], None]:
    """Return a preview that draws in a window, or refuse where there can be none."""
    from matplotlib import pyplot

    figure, ax = pyplot.subplots(num="bandlift capture", layout="constrained")
    if figure.canvas.required_interactive_framework is None:
        pyplot.close(figure)
        raise InputError("No window can be opened here. Name a picture: --preview live.png.")
    ax.set_axis_off()
    shown: list[Any] = []

    def show(cube: Cube) -> None:
        if not shown:
            shown.append(ax.imshow(preview_picture(cube)))
            figure.show()
        shown[0].set_data(preview_picture(cube))
        ax.set_title(f"{cube.metadata['time']:.1f} s")
        figure.canvas.draw_idle()
        figure.canvas.flush_events()

    return show

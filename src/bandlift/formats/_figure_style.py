"""What every saved figure shares: its colour scales, its canvas, and safe text."""

from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

UNCERTAINTY_COLOURS = "viridis"
ERROR_COLOURS = "magma"

_DOTS_PER_INCH = 160
_MARGIN = 0.12  # inches


def as_text(words: str) -> str:
    """Return a user's words so that Matplotlib neither typesets them as maths nor hides them."""
    return ("\N{ZERO WIDTH SPACE}" if words.startswith("_") else "") + words.replace("$", r"\$")


def report_axis(width: float, height: float) -> "Axes":
    """Return an axis on a new figure of about this many inches. It needs no display."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure((width, height), dpi=_DOTS_PER_INCH)
    FigureCanvasAgg(figure)
    return figure.add_subplot()


def fitted_figure(ax: "Axes") -> "Figure":
    """Return the axis's figure, cut or grown to leave an even margin round all that is drawn."""
    figure = cast("Figure", ax.figure)
    page = figure.get_tightbbox().padded(_MARGIN)
    inner = ax.get_window_extent().transformed(figure.dpi_scale_trans.inverted())
    figure.set_size_inches(page.width, page.height)
    corner = (inner.x0 - page.x0) / page.width, (inner.y0 - page.y0) / page.height
    ax.set_position((*corner, inner.width / page.width, inner.height / page.height))
    return figure

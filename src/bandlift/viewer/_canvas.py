"""The figure around one axis, for commands that write it to a file. It needs no display."""

from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DOTS_PER_INCH = 160
_MARGIN = 0.12  # inches


def report_axis(width: float, height: float) -> "Axes":
    """Return an axis on a new figure of about this many inches."""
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

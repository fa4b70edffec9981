"""Uneven light over a chart: a smooth gain, fitted at its patches and divided out of the photo."""

import numpy as np

from bandlift._aliases import Floats
from bandlift.calibration._chart_finding import Patches, pitch
from bandlift.calibration._charts import Chart
from bandlift.calibration._white import Lighting
from bandlift.registration._pose import project

_MOST_CELLS = 384
_FADE = 0.5  # beyond the chart the light is unknown, so the gain dies out over this share of it


def light_terms(chart: Chart, cells: Floats) -> Floats:
    """Return the slopes and bends (..., 5) that add up to the log of the light at some cells.

    They are zero at the chart's centre, and its longer side has a length of 1.
    """
    x, y = np.moveaxis((cells - chart.cells[-1] / 2) / max(chart.shape), -1, 0)
    return np.stack([x, y, x * x, x * y, y * y], axis=-1)


def chart_lighting(patches: Patches, amounts: Floats, shape: tuple[int, int, int]) -> Lighting:
    """Return the light across a photo of this shape: 1 at the chart's centre, and far from it."""
    chart = patches.chart
    side = int(max(pitch(patches.corners, chart) / 2, max(shape[:2]) / _MOST_CELLS, 1))
    counts = -(-np.array(shape[:2]) // side)
    points = (np.moveaxis(np.indices(counts)[::-1], 0, -1) + 0.5) * side
    cells = project(np.linalg.inv(patches.grid), points)
    nearest = cells.clip(-1, chart.cells[-1] + 1)
    beyond = np.linalg.norm(cells - nearest, axis=-1) / (_FADE * max(chart.shape))
    logs = light_terms(chart, nearest) @ amounts * np.exp(-(beyond**2))
    return Lighting(np.repeat(np.exp(logs)[..., None], shape[2], axis=2), side)

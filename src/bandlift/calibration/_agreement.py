"""Making a further capture agree with the first: its exposure, fall of light, flare and colour.

The model predicts what the further capture should read at each pixel, from the first. What it does
read differs by the faults of the capture, which follow a few parameters, and by the error of the
prediction, which is shared by the pixels of one material and is the evidence that we are after.
A linear mixed model parts the two. Marginal likelihood chooses the size of each fault, since
fitting one also takes away some of that evidence.
"""

from typing import Any, NamedTuple

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._compiled import ordered_kernel, single, subroutine
from bandlift.calibration._sampling import UNUSUAL
from bandlift.sparse._kmeans import kmeans, nearest

_MATERIALS = 20  # clusters of colour, each of which stands for one material
_WITHIN_MATERIAL = 0.25  # the share of the prediction's variance that differs between its pixels
# The sizes that each fault may have, as shares of the signal. They were set by hand.
_SIZES = {
    "exposure": (0, 1),
    "fall of light": (0, 0.3),
    "white": (0, 0.04, 0.5),
    "mixing": (0.01, 0.03, 0.08),  # never 0, as no real camera and illuminant are known exactly
    "flare": (0, 0.01),  # of the brightest pixel
    "misfit": (0, 0.004, 0.008, 0.016),  # what differs by material, and no spectrum would cause
    "materials": (1, 2, 4),  # not a fault: how many times further off they are than expected
}

_CELLS = 32  # along each side of the table of expected colours
_RUN = 256  # pixels that are matched at once
_MOST_GAIN = 0.4  # a pixel whose own gain is further off lies in a shadow or a highlight


class Sample(NamedTuple):
    """Pixels that both captures show well, with brightness divided out.

    Attributes:
        places: Their (x, y), from -1 to 1 across the picture, (pixels, 2).
        brightness: What was divided out, (pixels, 1).
        first: What the first capture reads, (pixels, its channels).
        other: What the further capture reads, (pixels, channels).
        predicted: What the model expects it to read.
        covariance: Of that prediction and of the noise, (pixels, channels, channels).
    """

    places: Floats
    brightness: Floats
    first: Floats
    other: Floats
    predicted: Floats
    covariance: Floats


class Agreement(NamedTuple):
    """What makes a further capture agree with the first, and what it should then read.

    Attributes:
        log_gain: The coefficients of `_surface` for the log of a gain on all its channels.
        white: A gain for each channel.
        mixing: What is then added, from the first capture's channels. It leaves greys alone.
        linear: Predicts its channels from the first capture's, for any smooth spectrum.
        chroma_axes: From a colour of unit brightness, and a 1, to a place in the table.
        table: What this scene's materials add to that prediction, (channels, cells squared).
        axes: The principal axes of the prediction's error, as rows.
        variances: Along them at unit brightness.
        flare: What is added to every channel.
        shading: The spread of each pixel's own gain, from shadows and what is left of misalignment.
        wariness: How readily a surprising brightness is put down to the light.
        doubt: The error that is left in these corrections, as a share of the signal.
        noise: The variance of the captures' difference, and its growth with brightness. While it
            is infinite, no pixel is found to differ, and none gets a gain of its own.
    """

    log_gain: Floats
    white: Floats
    mixing: Floats
    linear: Floats
    chroma_axes: Floats
    table: Floats
    axes: Floats
    variances: Floats
    flare: float
    shading: float
    wariness: float
    doubt: float
    noise: tuple[float, float] = np.inf, 0.0

    def gains(self, x: Floats, y: Floats) -> Floats:
        """Return the gain on all channels (rows, columns), for x and y from -1 to 1."""
        constant, by_x, by_y, by_xx, by_xy, by_yy = self.log_gain
        down = (constant + (by_y + by_yy * y) * y)[:, None]
        return np.asarray(np.exp(np.outer(by_xy * y, x) + (by_x + by_xx * x) * x + down))


def _surface(places: Floats) -> Floats:
    """Return the terms of a quadratic at places (..., 2)."""
    x, y = np.moveaxis(places, -1, 0)
    return np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=-1)


def fit_agreement(
    sample: Sample, linear: Floats, *, is_absolute: bool, is_calibrated: bool
) -> Agreement | None:
    """Return the likeliest faults of a further capture, or None if none explain its colours.

    Args:
        sample: Pixels of both captures.
        linear: As in `Agreement`.
        is_absolute: Whether a reference has set the white of both.
        is_calibrated: Whether a chart has set the colours of both.
    """
    channels = sample.other.shape[1]
    is_settled = {"exposure": is_absolute, "white": is_absolute or channels == 1}
    is_settled["mixing"] = is_settled["flare"] = is_calibrated
    choices = {name: (0,) if is_settled.get(name) else sizes for name, sizes in _SIZES.items()}
    mixed = _MixedModel(sample)
    sizes = {name: options[-1] for name, options in choices.items()} | {"misfit": 0}
    for _ in range(4):
        mixed.reweigh(sizes)
    if mixed.shading > 0.5 or np.median(mixed.weights) < 0.1:
        return None
    for name in [*choices][::-1] * 2:
        sizes = max((sizes | {name: size} for size in choices[name]), key=mixed.evidence)

    unknowns, covariance = mixed.posterior(sizes)
    exposure, fall, white, mixing, flare, *_ = np.split(unknowns, mixed.cuts)
    mixing, faults, effects = mixing.reshape(channels, -1), *mixed.cuts[[4, 6]]
    design = mixed.design[..., :faults]
    left = np.mean((design @ covariance[:faults, :faults]) * design) * faults
    # Faults that are fitted here are only right for the materials that the scene has.
    left += np.mean((mixed.chroma @ mixing.T) ** 2) / 4 + sizes["misfit"] ** 2
    expected = sample.predicted + mixed.design[..., faults:effects] @ unknowns[faults:effects]
    table = _tabulated(sample.first, expected - sample.first @ linear.T)
    variances, axes = np.linalg.eigh(sample.covariance.mean(axis=0))
    corrections = np.append(exposure, fall), np.exp(white), mixing - mixing.mean(axis=1)[:, None]
    arrays = *corrections, linear, *table, axes.T, variances
    wariness = 0.1 if is_calibrated else 1.0  # after a chart, a mild surprise is the material
    doubt = np.sqrt(left + (mixed.shading / 4) ** 2)
    levels = flare[0] * sample.brightness.max(), mixed.shading, wariness, doubt
    fields: list[Any] = [*(np.ascontiguousarray(array, np.float32) for array in arrays), *levels]
    return Agreement(*fields)


class _MixedModel:
    """The model ``other - predicted = -faults + material's effect + pixel's own error``."""

    def __init__(self, sample: Sample) -> None:
        count, channels = sample.other.shape
        colours = np.ascontiguousarray(sample.first, np.float32)
        centres = kmeans(colours, min(_MATERIALS, count), np.random.default_rng(0), 10)
        members = np.eye(len(centres))[nearest(colours, centres)[0]]
        members = members[:, members.any(axis=0)]
        # Neighbouring pixels share their errors, so a material counts as one pixel.
        self.crowding = 1 / (members @ members.sum(axis=0))
        self.sample, self.chroma = sample, sample.first - sample.first.mean(axis=1, keepdims=True)

        # The model also errs alike on all of a scene's materials, which must not pass for a fault.
        loadings = np.column_stack([members, np.ones(count), self.chroma])
        means = np.einsum("nm,ncd->mcd", members / members.sum(axis=0), sample.covariance)
        roots = np.linalg.cholesky([*means, *[means.mean(axis=0)] * (1 + colours.shape[1])])
        predicted, each = sample.predicted[..., None], np.eye(channels)
        gain = -predicted * _surface(sample.places)[:, None]
        parts = [  # in the order of `_SIZES`, and then each material's own gain
            gain[..., :1],
            gain[..., 1:],
            -predicted * each,
            -np.einsum("cd,nk->ncdk", each, self.chroma),
            -np.ones(channels) * sample.brightness.max() / sample.brightness,
            np.einsum("nm,cd->ncmd", members, each),
            np.einsum("nm,mcd->ncmd", loadings, roots),
            predicted * members[:, None],
        ]
        parts = [part.reshape(count, channels, -1) for part in parts]
        self.design = np.concatenate(parts, axis=2)
        self.cuts = np.cumsum([part.shape[2] for part in parts])
        self.weights, self.shading = np.ones(count), 0.02
        ratios = sample.predicted.clip(1e-6) / sample.other.clip(1e-6)
        self._linearise(np.append(np.zeros(6), np.median(np.log(ratios), axis=0)))
        self._accumulate()

    def evidence(self, sizes: dict[str, float]) -> float:
        """Return the log of the marginal likelihood of these sizes."""
        _, precision, pull = self._scaled(sizes)
        return float(pull @ np.linalg.solve(precision, pull) - np.linalg.slogdet(precision)[1]) / 2

    def posterior(self, sizes: dict[str, float]) -> tuple[Floats, Floats]:
        """Return the unknowns' mean and covariance."""
        spreads, precision, pull = self._scaled(sizes)
        inverse = np.linalg.inv(precision)
        return spreads * (inverse @ pull), inverse * np.outer(spreads, spreads)

    def reweigh(self, sizes: dict[str, float]) -> None:
        """Estimate the shading from a fit, and weigh outliers down as Student's t does."""
        unknowns = self.posterior(sizes)[0]
        self._linearise(unknowns[: self.cuts[2]])
        predicted, own = self.sample.predicted, _WITHIN_MATERIAL * self.sample.covariance
        residuals = self.target - self.design @ unknowns
        toward = np.linalg.solve(own, predicted[..., None])[..., 0]
        precisions = np.sum(toward * predicted, axis=1)
        gains = np.sum(toward * residuals, axis=1) / precisions
        excess = (1.48 * np.median(np.abs(gains))) ** 2 - np.median(1 / precisions) / 2
        self.shading = float(np.sqrt(max(excess, 0)))
        distances = np.einsum("nc,ncd,nd->n", residuals, self._precisions(), residuals)
        self.weights = np.minimum(1, (4 + residuals.shape[1]) / (4 + distances))
        self._accumulate()

    def _linearise(self, logs: Floats) -> None:
        """Apply the logs of the gains so far, so that what remains is small enough to be linear."""
        gains = (_surface(self.sample.places) @ logs[:6])[:, None] + logs[6:]
        self.target = self.sample.other * np.exp(gains) - self.sample.predicted * (1 + gains)

    def _scaled(self, sizes: dict[str, float]) -> tuple[Floats, Floats, Floats]:
        """Return the prior spreads, and the normal equations in units of those."""
        spreads = np.repeat([*sizes.values(), self.shading / 2], np.diff(self.cuts, prepend=0))
        spreads[0] += spreads[1] / 3  # a white reference fixes the light only where it lies
        precision = self.normal * np.outer(spreads, spreads) + np.eye(len(spreads))
        return spreads, precision, self.pull * spreads

    def _precisions(self) -> Floats:
        predicted = self.sample.predicted
        shading = self.shading**2 * predicted[..., None] * predicted[:, None]
        return np.linalg.inv(_WITHIN_MATERIAL * self.sample.covariance + shading)

    def _accumulate(self) -> None:
        weights = (self.weights * self.crowding)[:, None, None]
        weighted = ((self._precisions() * weights) @ self.design).reshape(self.target.size, -1)
        self.normal = weighted.T @ self.design.reshape(weighted.shape)
        self.pull = weighted.T @ self.target.ravel()


def _tabulated(colours: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Return the two axes along which some colours vary most, and their values on that plane."""
    centre = colours.mean(axis=0)
    _, _, directions = np.linalg.svd(colours - centre, full_matrices=False)
    directions = np.vstack([directions, np.zeros((2, len(centre)))])[:2]
    places = (colours - centre) @ directions.T
    scale = (_CELLS - 1) / 2 / (np.abs(places).max(axis=0) + 0.1)
    chroma_axes = np.column_stack([directions, -directions @ centre]) * scale[:, None]
    chroma_axes[:, -1] += (_CELLS - 1) / 2
    cells = np.indices((_CELLS, _CELLS)).reshape(2, -1, 1) - (_CELLS - 1) / 2
    # Weights that fall as a power of distance take the nearest materials' value everywhere.
    weights = 1 / (np.sum((cells - (places * scale).T[:, None]) ** 2, axis=0) + 0.5)
    weights *= weights * weights
    table = weights @ values / weights.sum(axis=1)[:, None]
    return chroma_axes, table.T


@subroutine
def _multiply(matrix: Floats, planes: Floats, products: Floats) -> None:
    for row in range(len(products)):
        for p in range(_RUN):
            products[row, p] = matrix[row, 0] * planes[0, p]
        for column in range(1, matrix.shape[1]):
            weight = matrix[row, column]
            for p in range(_RUN):
                products[row, p] += weight * planes[column, p]


@ordered_kernel
def match_pixels(
    first: Floats, other: Floats, gains: Floats, known: Agreement, stack: Floats, at: int, bad: Mask
) -> None:
    """Write the first capture's pixels into the stack, and a further one's from channel `at` on.

    Each pixel's own gain is taken out, as far as shading explains it better than the material does.
    A pixel that still differs too much joins the `bad` ones, and all those get the expected values.
    Arrays are (pixels, channels) or (pixels,). The work is done on a run of pixels at a time, with
    those on the last axis, so that the processor takes several in each step.
    """
    given, channels, cells = first.shape[1], other.shape[1], np.zeros(_RUN, np.uint16)
    floor, shot, flare = single(known.noise[0]), single(known.noise[1]), single(known.flare)
    shading, wariness = single(4 * known.shading**2), single(known.wariness)
    one, last, limit = single(1), single(_CELLS - 1.001), single(UNUSUAL**2)
    colour, place = np.zeros((given + 1, _RUN), single), np.empty((2, _RUN), single)
    value, expected, along, wanted = np.empty((4, channels, _RUN), single)
    brightness, (precision, pull, distance, own_gain) = colour[given], np.empty((4, _RUN), single)
    for start in range(0, len(first), _RUN):
        run, count = slice(start, start + _RUN), min(_RUN, len(first) - start)
        ours, theirs, light, out, is_bad = first[run], other[run], gains[run], stack[run], bad[run]
        for p in range(_RUN):
            brightness[p], precision[p], pull[p], distance[p] = 1e-30, 1e-12, 0, 0
        for channel in range(given):
            for p in range(count):
                colour[channel, p] = out[p, channel] = ours[p, channel]
            for p in range(_RUN):
                brightness[p] += colour[channel, p] ** 2 * single(1 / given)
        for p in range(_RUN):
            brightness[p] = np.sqrt(brightness[p])
        _multiply(known.chroma_axes, colour, place)
        _multiply(known.linear, colour, expected)
        _multiply(known.mixing, colour, value)
        for p in range(_RUN):
            u, v = place[0, p] / brightness[p], place[1, p] / brightness[p]
            u, v = min(u, last) if u > 0 else single(0), min(v, last) if v > 0 else single(0)
            place[0, p], place[1, p] = u - np.floor(u), v - np.floor(v)
            cells[p] = np.int32(np.floor(u) * single(_CELLS) + np.floor(v))
        for channel, table in enumerate(known.table):
            white = known.white[channel]
            for p in range(count):
                cell, u, v = np.int64(cells[p]), place[0, p], place[1, p]
                low = (one - v) * table[cell] + v * table[cell + 1]
                high = (one - v) * table[cell + _CELLS] + v * table[cell + _CELLS + 1]
                expected[channel, p] += brightness[p] * (low + u * (high - low))
                value[channel, p] += light[p] * white * theirs[p, channel] + flare

        # Generalised least squares for the pixel's own gain, along the error's principal axes.
        _multiply(known.axes, value, along)
        _multiply(known.axes, expected, wanted)
        for axis, variance in enumerate(known.variances):
            for p in range(_RUN):
                weight = one / ((variance * brightness[p] + shot) * brightness[p] + floor)
                error = along[axis, p] - wanted[axis, p]
                precision[p] += weight * along[axis, p] ** 2
                pull[p] += weight * along[axis, p] * error
                distance[p] += weight * error**2
        for p in range(count):
            excess = pull[p] / precision[p]
            surprise = excess * pull[p]
            is_mild = (abs(excess) < single(_MOST_GAIN)) | (surprise < limit)
            is_bad[p] |= ~(is_mild & (distance[p] - surprise < limit)) & (brightness[p] < np.inf)
            kept = one / (one + shading * precision[p] + (wariness * surprise) ** 2)
            own_gain[p] = one - excess * (one - kept)
        for channel in range(channels):
            for p in range(count):
                matched = value[channel, p] * own_gain[p]
                out[p, at + channel] = expected[channel, p] if is_bad[p] else matched

"""Correcting a further capture pixel by pixel, and finding the pixels that cannot be matched."""

from typing import NamedTuple

import numpy as np

from bandlift._aliases import Bytes, Floats, Mask
from bandlift._compiled import inlined, kernel
from bandlift.calibration._combining.agreement import Agreement, Sample
from bandlift.cube import Flag

_CELLS = 32
_MOST_DISTANCE = 5.0  # standard deviations from the expected colour
_MOST_GAIN = 0.4  # a pixel whose own gain is further off lies in a shadow or a highlight
_CALIBRATED_WARINESS = 0.1  # after a chart, a mild surprise is the material, and worth keeping
_UNMATCHED = int(Flag.UNMATCHED)


class Matching(NamedTuple):
    """What `match_rows` needs of one further capture. All but the mask are float32.

    Attributes:
        log_gain: As in `Agreement`, like `white` and `mixing`.
        linear: Predicts its channels from the first capture's, for any smooth spectrum.
        chroma_axes: From a colour of unit brightness, and a 1, to a place in the table.
        table: What this scene's materials add to that prediction, (cells, cells, channels).
        axes: The principal axes of the prediction's error, as rows.
        variances: Along them at unit brightness.
        levels: The variance of the noise and its growth with brightness, that of the shading, and
            how readily a surprising brightness is put down to the light.
        unmatched: Where the pictures' structure differs, in blocks of the first capture.
        block: The side of those blocks.
    """

    log_gain: Floats
    white: Floats
    mixing: Floats
    linear: Floats
    chroma_axes: Floats
    table: Floats
    axes: Floats
    variances: Floats
    levels: Floats
    unmatched: Mask
    block: int


def matching_for(
    sample: Sample,
    agreement: Agreement,
    linear: Floats,
    noise: tuple[float, float],
    unmatched: Mask,
    block: int,
    *,
    is_calibrated: bool,
) -> Matching:
    """Tabulate what a further capture should read for each colour of the first."""
    centre = sample.first.mean(axis=0)
    _, _, directions = np.linalg.svd(sample.first - centre, full_matrices=False)
    directions = np.vstack([directions, np.zeros((2, len(centre)))])[:2]
    places = (sample.first - centre) @ directions.T
    scale = (_CELLS - 1) / 2 / (np.abs(places).max(axis=0) + 0.1)
    chroma_axes = np.column_stack([directions, -directions @ centre]) * scale[:, None]
    chroma_axes[:, -1] += (_CELLS - 1) / 2
    cells = np.indices((_CELLS, _CELLS)).reshape(2, -1, 1) - (_CELLS - 1) / 2
    # Weights that fall as a power of distance take the nearest materials' value everywhere.
    weights = (np.sum((cells - (places * scale).T[:, None]) ** 2, axis=0) + 0.5) ** -3
    table = weights @ (agreement.expected - sample.first @ linear.T) / weights.sum(axis=1)[:, None]
    variances, axes = np.linalg.eigh(sample.covariance.mean(axis=0))
    levels = [*noise, agreement.shading**2, _CALIBRATED_WARINESS if is_calibrated else 1]
    parts = (
        *(agreement.log_gain, agreement.white, agreement.mixing, linear, chroma_axes),
        *(table.reshape(_CELLS, _CELLS, -1), axes.T, variances, levels),
    )
    floats: list[Floats] = [np.ascontiguousarray(part, np.float32) for part in parts]
    return Matching._make([*floats, np.ascontiguousarray(unmatched), block])


@inlined
def _dot(weights: Floats, row: int, values: Floats, count: int) -> float:
    total = np.float32(0)
    for index in range(count):
        total += weights[row, index] * values[index]
    return float(total)


@kernel
def match_rows(
    first: Floats,
    other: Floats,
    known: Matching,
    counts: tuple[tuple[int, ...], tuple[int, ...]],
    top: int,
    height: int,
    offset: int,
    stack: Floats,
    flags: Bytes,
) -> None:
    """Write some rows of a further capture into the stack, from its channel `offset` on.

    Each pixel's own gain is taken out, as far as shading explains it better than the material does.
    A pixel that still differs too much gets the expected values, and is flagged. `counts` holds two
    tuples as long as each capture's channels, so that the compiler knows those lengths.
    """
    given, channels, width = len(counts[0]), len(counts[1]), first.shape[1]
    floor, shot, shading = known.levels[0], known.levels[1], known.levels[2]
    wariness = known.levels[3]
    log_gain, table, axes, mask = known.log_gain, known.table, known.axes, known.unmatched
    one, last = np.float32(1), np.float32(_CELLS - 1.001)
    colour, value, expected = (
        np.empty(given, "f4"),
        np.empty(channels, "f4"),
        np.empty(channels, "f4"),
    )
    for row in range(len(first)):
        y = np.float32((2 * (top + row) + 1) / height - 1)
        constant, slope = (
            log_gain[0] + (log_gain[2] + log_gain[5] * y) * y,
            log_gain[1] + log_gain[4] * y,
        )
        differs = mask[min((top + row) // known.block, len(mask) - 1)]
        for column in range(width):
            x = np.float32((2 * column + 1) / width - 1)
            gain = np.exp(constant + (slope + log_gain[3] * x) * x)
            power = np.float32(1e-30)
            for channel in range(given):
                colour[channel] = first[row, column, channel]
                power += colour[channel] ** 2 / np.float32(given)
                stack[row, column, channel] = colour[channel]
            if not power < np.inf:
                stack[row, column, offset : offset + channels] = np.nan
                continue
            brightness = np.sqrt(power)
            p = np.float32(_dot(known.chroma_axes, 0, colour, given)) / brightness
            q = np.float32(_dot(known.chroma_axes, 1, colour, given)) / brightness
            p = min(max(p + known.chroma_axes[0, given], np.float32(0)), last)
            q = min(max(q + known.chroma_axes[1, given], np.float32(0)), last)
            i, j = int(p), int(q)
            p, q = p - np.float32(i), q - np.float32(j)
            for channel in range(channels):
                low = (one - q) * table[i, j, channel] + q * table[i, j + 1, channel]
                high = (one - q) * table[i + 1, j, channel] + q * table[i + 1, j + 1, channel]
                added = brightness * (low + p * (high - low))
                expected[channel] = added + np.float32(_dot(known.linear, channel, colour, given))
                read = gain * known.white[channel] * other[row, column, channel]
                value[channel] = read + np.float32(_dot(known.mixing, channel, colour, given))

            # Generalised least squares for the pixel's own gain, along the error's principal axes.
            precision, pull, distance = np.float32(1e-12), np.float32(0), np.float32(0)
            for axis in range(channels):
                along = np.float32(_dot(axes, axis, value, channels))
                error = along - np.float32(_dot(axes, axis, expected, channels))
                weight = one / (known.variances[axis] * power + floor + shot * brightness)
                precision += weight * along * along
                pull += weight * along * error
                distance += weight * error * error
            excess = pull / precision
            surprise = excess * pull
            is_matched = distance - surprise < _MOST_DISTANCE**2 and (
                abs(excess) < _MOST_GAIN or surprise < _MOST_DISTANCE**2
            )
            if is_matched and not differs[min(column // known.block, len(differs) - 1)]:
                kept = one / (
                    one + np.float32(4) * shading * precision + (wariness * surprise) ** 2
                )
                for channel in range(channels):
                    stack[row, column, offset + channel] = value[channel] * (
                        one - excess * (one - kept)
                    )
            else:
                flags[row, column] |= _UNMATCHED
                for channel in range(channels):
                    stack[row, column, offset + channel] = expected[channel]

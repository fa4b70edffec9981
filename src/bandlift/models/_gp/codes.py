"""Drawing every switch z_ik and weight s_ik, which is nearly all of a sweep's work.

Given the atoms, pixels are independent, so blocks of them run in parallel, each with a generator
of its own. Most switches are off and stay off. Their weights come from the prior, so they are
not stored, and are drawn only if they could turn the switch on.
"""

from typing import NamedTuple

import numpy as np

from bandlift._aliases import Array, Bytes, Floats
from bandlift._compiled import in_parallel, kernel
from bandlift.models._gp.conditionals import switch_conditional, weight_conditional
from bandlift.models._gp.state import State
from bandlift.sparse._coding import Codes, combine_rows, prepare

_BLOCK = 256
_LEAST_LOGIT = np.array([-np.inf, *(np.log(n / (256 - n)) for n in range(1, 256))])


class CodeDraw(NamedTuple):
    """New codes, with the sums that the two precisions' conditionals need."""

    codes: Codes
    deviation: float
    squared_error: float


def block_generators(pixel_count: int, rng: np.random.Generator) -> list[np.random.Generator]:
    """Return a generator for each block of pixels."""
    return rng.spawn(-(-pixel_count // _BLOCK))


def draw_codes(
    pixels: Floats, state: State, means: Codes, generators: list[np.random.Generator]
) -> CodeDraw:
    """Draw z_ik and then s_ik for each pixel and each atom in turn, given the rest of the state."""
    # No switch of an atom whose usage is 0 can be on. Numbering such atoms last skips them.
    order = np.argsort(state.usage == 0, kind="stable").astype(np.int32)
    places = np.argsort(order).astype(np.int32)
    live = max(int(np.count_nonzero(state.usage)), 1)
    atoms, usage = state.atoms[order[:live]], state.usage[order[:live]]
    # Overlaps with the residual, which is small, need only single precision.
    columns, gram = (part.astype(np.float32) for part in prepare(atoms))
    with np.errstate(divide="ignore"):
        odds = np.log(usage) - np.log1p(-usage)
    old, prior = (
        (np.concatenate([[0], np.cumsum(codes.counts)]), places[codes.atoms], codes.weights)
        for codes in (state.codes, means)
    )
    precisions = state.weight_precision, state.noise_precision

    def work(start: int, stop: int) -> CodeDraw:
        rng, room = generators[start // _BLOCK], (stop - start) * live
        dice = rng.bit_generator.random_raw(-(-room // 8)).view(np.uint8)
        new = np.empty(stop - start, np.int32), np.empty(room, np.int32), np.empty(room)
        count, deviation, squared_error = _draw_block(
            pixels, start, atoms, columns, gram, odds, precisions, old, prior, rng, dice, new
        )
        codes = Codes(new[0], order[new[1][:count]], new[2][:count].copy())
        return CodeDraw(codes, deviation, squared_error)

    blocks, deviations, errors = zip(*in_parallel(work, len(pixels), _BLOCK), strict=True)
    codes = Codes(*(np.concatenate(parts) for parts in zip(*blocks, strict=True)))
    return CodeDraw(codes, sum(deviations), sum(errors))


@kernel
def _draw_block(
    pixels: Floats,
    first: int,
    atoms: Floats,
    columns: Floats,
    gram: Floats,
    odds: Floats,
    precisions: tuple[float, float],
    old: tuple[Array, Array, Floats],
    prior: tuple[Array, Array, Floats],
    rng: np.random.Generator,
    dice: Bytes,
    new: tuple[Array, Array, Floats],
) -> tuple[int, float, float]:
    """A switch is on if its log odds beat the logit of a uniform number.

    `dice` holds the first eight bits of each such number. Usually those are enough to show that
    the switch stays off at the best weight that it could draw, which is ``overlap / energy``.
    """
    size, bands = atoms.shape
    weight_precision, noise_precision = precisions
    old_starts, old_atoms, old_weights = old
    prior_starts, prior_atoms, prior_weights = prior
    counts, new_atoms, new_weights = new
    every, residual, overlaps = np.arange(bands), np.empty(bands), np.empty(size, np.float32)
    rounded = np.empty(bands, np.float32)
    weights, means = np.zeros(size), np.zeros(size)
    energies, reach = np.zeros(size), np.empty(size)
    for atom in range(size):
        for i in range(bands):
            energies[atom] += atoms[atom, i] ** 2
        reach[atom] = noise_precision / (2 * energies[atom])
    one, end = np.uint64(1), np.uint64(size)  # unsigned indices need no check for wrapping
    count, deviation, squared_error = 0, 0.0, 0.0
    for n in range(len(counts)):
        pixel, before = first + n, count
        for i in range(bands):
            residual[i] = pixels[pixel, i]
        for entry in range(old_starts[pixel], old_starts[pixel + 1]):
            atom = old_atoms[entry]
            weight = weights[atom] = old_weights[entry]
            for i in range(bands):
                residual[i] -= weight * atoms[atom, i]
        for entry in range(prior_starts[pixel], prior_starts[pixel + 1]):
            if prior_atoms[entry] < size:
                means[prior_atoms[entry]] = prior_weights[entry]
        for i in range(bands):
            rounded[i] = residual[i]
        combine_rows(columns, every, rounded, bands, overlaps)

        throws = dice[n * size : (n + 1) * size]
        following = np.uint64(0)
        while True:
            k = following
            while (  # a loop of its own keeps this, the common case, in registers
                k < end
                and weights[k] == 0
                and odds[k] + reach[k] * overlaps[k] ** 2 <= _LEAST_LOGIT[throws[k]]
            ):
                k += one
            if k == end:
                break
            following, previous, energy = k + one, weights[k], energies[k]
            overlap = overlaps[k] + previous * energy
            weight = previous
            if previous == 0:
                weight = means[k] + rng.standard_normal() / np.sqrt(weight_precision)
            log_odds = switch_conditional(weight, overlap, energy, odds[k], noise_precision)
            weight = 0.0
            if log_odds > _LEAST_LOGIT[throws[k]]:
                uniform = (throws[k] + rng.random()) / 256
                if log_odds > np.log(uniform / (1 - uniform)):
                    mean, precision = weight_conditional(
                        overlap, energy, means[k], weight_precision, noise_precision
                    )
                    weight = mean + rng.standard_normal() / np.sqrt(precision)
                    new_atoms[count], new_weights[count] = k, weight
                    count += 1
                    deviation += (weight - means[k]) ** 2
            if weight != previous:
                change = weight - previous
                for i in range(bands):
                    residual[i] -= change * atoms[k, i]
                for j in range(following, end):
                    overlaps[j] -= np.float32(change) * gram[k, j]
            weights[k] = 0.0

        for entry in range(prior_starts[pixel], prior_starts[pixel + 1]):
            if prior_atoms[entry] < size:
                means[prior_atoms[entry]] = 0.0
        for i in range(bands):
            squared_error += residual[i] ** 2
        counts[n] = count - before
    return count, deviation, squared_error

"""Making a further capture agree with the first: its exposure, fall of light and colour.

The model predicts what the further capture should read at each pixel, from the first. What it does
read differs by the faults of the capture, which follow a few parameters, and by the error of the
prediction, which is shared by the pixels of one material and is the evidence that we are after.
A linear mixed model parts the two. Each kind of fault is fitted only if it raises the marginal
likelihood, since fitting it also takes away some of that evidence.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.sparse._kmeans import kmeans, nearest

_MATERIALS, _MOST_PIXELS = 20, 4
_WITHIN_MATERIAL = 0.25  # the share of the prediction's variance that differs between its pixels
# The sizes that each fault may have, as shares of the signal. They were set by hand.
_EXPOSURE, _FALL_OF_LIGHT, _WHITE, _MIXING = (0, 0.1), (0, 0.1), (0, 0.04), (0, 0.02, 0.08)
_NOVELTY = (0, 1, 3)  # how much further off the materials may be than the model expects
_SHARED = 2.0  # the size of the error that all materials share, over that of each one's own
_PRIOR_COST = 1.5  # the log odds against each size above zero


class Sample(NamedTuple):
    """Pixels that both captures show well, with brightness divided out.

    Attributes:
        places: Their (x, y), from -1 to 1 across the picture, (pixels, 2).
        first: What the first capture reads, (pixels, its channels).
        other: What the further capture reads, (pixels, channels).
        predicted: What the model expects it to read.
        covariance: Of that prediction and of the noise, (pixels, channels, channels).
    """

    places: Floats
    first: Floats
    other: Floats
    predicted: Floats
    covariance: Floats


@dataclass(frozen=True)
class Agreement:
    """What makes a further capture agree with the first.

    Attributes:
        log_gain: The coefficients of `surface` for the log of a gain on all its channels.
        white: A gain for each channel.
        mixing: What is then added, from the first capture's channels. It leaves greys alone.
        expected: What each sampled pixel should then read, given its material.
        shading: The spread of each pixel's own gain, from shadows and what is left of misalignment.
        doubt: The error that is left in these corrections, as a share of the signal.
        outliers: The share of the pixels whose colours they leave unexplained.
    """

    log_gain: Floats
    white: Floats
    mixing: Floats
    expected: Floats
    shading: float
    doubt: float
    outliers: float

    def corrected(self, first: Floats, other: Floats, places: Floats) -> Floats:
        """Return the further capture's readings (..., channels) at places (..., 2), corrected."""
        gains = np.exp(surface(places) @ self.log_gain)[..., None] * self.white
        return np.asarray(other * gains + first @ self.mixing.T)


def surface(places: Floats) -> Floats:
    """Return the terms of a quadratic at places (..., 2)."""
    x, y = np.moveaxis(places, -1, 0)
    return np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=-1)


def fit_agreement(sample: Sample, *, is_absolute: bool, is_calibrated: bool) -> Agreement:
    """Return the likeliest faults of a further capture.

    Args:
        sample: Pixels of both captures.
        is_absolute: Whether a reference has set the white of both.
        is_calibrated: Whether a chart has set the colours of both.
    """
    count, channels = sample.other.shape
    colours = np.ascontiguousarray(sample.first, np.float32)
    centres = kmeans(colours, min(_MATERIALS, count), np.random.default_rng(0), 10)
    members = np.eye(len(centres))[nearest(colours, centres)[0]]
    members = members[:, members.any(axis=0)]
    rough = _rough_gain(sample)
    terms = surface(sample.places)
    evened = sample.other * np.exp(terms @ rough)[:, None]
    cast = np.zeros(channels) if is_absolute else _strong_cast(sample, evened)
    mixed = _Mixed(sample, members, evened * np.exp(cast), rough)

    choices = list(
        product(
            _EXPOSURE[: 1 if is_absolute else None],
            _FALL_OF_LIGHT,
            _WHITE[int(cast.any()) : 1 if is_absolute or channels == 1 else None],
            _MIXING[: 1 if is_calibrated else None],
            _NOVELTY,
        )
    )
    for _ in range(3):
        mixed.reweigh(mixed.solve(choices[-1])[1])
    best = max(
        choices,
        key=lambda sizes: mixed.solve(sizes)[0] - _PRIOR_COST * np.count_nonzero(sizes[:-1]),
    )
    _, unknowns, covariance = mixed.solve(best)
    gain, white, mixing, effects = np.split(unknowns, mixed.cuts)
    faults = mixed.design[..., : mixed.cuts[-1]]
    left = np.einsum(
        "nci,ij,ncj->",
        faults,
        covariance[: mixed.cuts[-1], : mixed.cuts[-1]],
        faults,
        optimize=True,
    )
    mixing = mixing.reshape(channels, -1)
    # Faults that are fitted here are only right for the materials that the scene has.
    doubt = np.sqrt(left / sample.other.size + np.mean((mixed.chroma @ mixing.T) ** 2) / 4)
    return Agreement(
        log_gain=gain,
        white=np.exp(white + cast),
        mixing=mixing - mixing.mean(axis=1, keepdims=True),
        expected=sample.predicted + mixed.of_materials(effects),
        shading=mixed.shading,
        doubt=float(np.hypot(doubt, mixed.shading / 4)),
        outliers=float(np.mean(mixed.weights < 0.1)),
    )


def _rough_gain(sample: Sample) -> Floats:
    """Fit the gain by brightness alone, so that what remains is small enough to be linear."""
    ratios = np.log(sample.predicted.sum(axis=1).clip(1e-6) / sample.other.sum(axis=1).clip(1e-6))
    terms, gain = surface(sample.places), np.r_[np.median(ratios), np.zeros(5)]
    for _ in range(4):
        weights = 1 / (1 + ((ratios - terms @ gain) / 0.05) ** 2)
        ridge = np.diag(np.r_[1e-9, np.full(5, 0.1)])
        gain = np.linalg.solve((terms.T * weights) @ terms + ridge, (terms.T * weights) @ ratios)
    return np.asarray(gain)


def _strong_cast(sample: Sample, evened: Floats) -> Floats:
    """Return the log of each channel's gain if a capture was plainly not white-balanced, or 0."""
    predicted = sample.predicted.clip(1e-6)
    cast = np.median(np.log(predicted / evened.clip(1e-6)), axis=0)
    spread = np.median(np.sqrt(np.einsum("ncc->nc", sample.covariance)) / predicted, axis=0)
    return np.asarray(cast * (len(cast) > 1 and np.any(np.abs(cast) > 3 * (_WHITE[1] + spread))))


class _Mixed:
    """The model ``other - predicted = -faults + material's effect + pixel's own error``."""

    def __init__(self, sample: Sample, members: Array, evened: Floats, rough: Floats) -> None:
        count, channels = evened.shape
        self.sample, self.members, self.evened = sample, members, evened
        self.chroma = sample.first - sample.first.mean(axis=1, keepdims=True)
        gain = -sample.predicted[..., None] * surface(sample.places)[:, None]
        white = -sample.predicted[..., None] * np.eye(channels)
        mixing = -np.einsum("cd,nk->ncdk", np.eye(channels), self.chroma).reshape(
            count, channels, -1
        )
        # Each material has a standard normal effect in each channel, and a gain of its own.
        means = np.einsum("nm,ncd->mcd", members / members.sum(axis=0), sample.covariance)
        # The model also errs alike on all of a scene's materials, which must not pass for a fault.
        shared = _SHARED * np.column_stack([np.full(count, 0.5), self.chroma])
        self.loadings = np.hstack([members, shared])
        self.roots = np.linalg.cholesky([*means, *[means.mean(axis=0)] * shared.shape[1]])
        effects = np.einsum("nm,mcd->ncmd", self.loadings, self.roots).reshape(count, channels, -1)
        shadows = sample.predicted[..., None] * members[:, None]
        self.design = np.concatenate([gain, white, mixing, effects, shadows], axis=2)
        self.cuts = np.cumsum([part.shape[2] for part in (gain, white, mixing)])
        self.target = evened - sample.predicted + gain @ rough
        self.weights, self.shading = np.ones(count), 0.02
        self._accumulate()

    def of_materials(self, effects: Floats) -> Floats:
        """Return what each pixel's material adds to its prediction."""
        amounts = effects[: self.roots.shape[0] * self.roots.shape[1]].reshape(len(self.roots), -1)
        return np.asarray(self.loadings @ np.einsum("mcd,md->mc", self.roots, amounts))

    def solve(self, sizes: tuple[float, ...]) -> tuple[float, Floats, Floats]:
        """Return the log marginal likelihood, and the unknowns' posterior mean and covariance."""
        exposure, fall, white, mixing, novelty = sizes
        effects, materials = self.roots[..., 0].size, self.members.shape[1]
        spreads = np.repeat(
            [np.hypot(10 * exposure, fall), 3 * fall, white, mixing, 1 + novelty, self.shading / 2],
            [1, 5, *np.diff(self.cuts), effects, materials],
        )
        precision = self.normal * np.outer(spreads, spreads) + np.eye(len(spreads))
        inverse, pull = np.linalg.inv(precision), self.pull * spreads
        evidence = (pull @ inverse @ pull - np.linalg.slogdet(precision)[1]) / 2
        return evidence, spreads * (inverse @ pull), inverse * np.outer(spreads, spreads)

    def reweigh(self, unknowns: Floats) -> None:
        """Estimate the shading from a fit, and weigh outliers down as Student's t does."""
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

    def _precisions(self) -> Floats:
        predicted = self.sample.predicted
        shading = self.shading**2 * predicted[..., None] * predicted[:, None]
        return np.linalg.inv(_WITHIN_MATERIAL * self.sample.covariance + shading)

    def _accumulate(self) -> None:
        # Neighbouring pixels share their errors, so a material counts as a few pixels at most.
        crowding = np.minimum(1, _MOST_PIXELS / (self.members @ self.members.sum(axis=0)))
        weighted = (self._precisions() * (self.weights * crowding)[:, None, None]) @ self.design
        flat, weighted = (part.reshape(self.target.size, -1) for part in (self.design, weighted))
        self.normal, self.pull = weighted.T @ flat, weighted.T @ self.target.ravel()

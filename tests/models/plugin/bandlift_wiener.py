"""Wiener estimation, as an example of a method that another package adds to bandlift."""

from dataclasses import dataclass

import numpy as np

from bandlift import InputError
from bandlift.models import CheckedSettings, Method, Model, ResidualEstimator, within


@dataclass(frozen=True, kw_only=True)
class WienerSettings(CheckedSettings):
    held_out: int = within(200, 10)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WienerModel(Model):
    method = "wiener"

    moments: np.ndarray
    held_out: np.ndarray

    def estimator(self, conditions):
        return WienerEstimator(self, conditions)

    def validate(self):
        bands = len(self.wavelengths)
        if self.moments.shape != (bands, bands) or self.held_out.shape[1:] != (bands,):
            raise ValueError("its arrays do not fit its wavelengths")


class WienerEstimator(ResidualEstimator):
    def __init__(self, model, conditions):
        super().__init__(model.held_out, conditions)
        cross = self.matrix @ model.moments
        noise = conditions.sensor.variance(self.matrix @ model.held_out.mean(axis=0))
        self.gain = np.linalg.pinv(cross @ self.matrix.T + np.diag(noise), 1e-10) @ cross

    def predict(self, colours):
        return np.einsum("nc,cb->nb", colours, self.gain)  # BLAS rounds by a row's place in a block


def fit(training, settings, *, seed, progress):
    strips = [strip for cube in training.cubes for strip in cube.strips()]
    spectra = np.concatenate([strip[strip.sum(axis=2) > 0] for strip in strips], dtype=float)
    if len(spectra) <= settings.held_out:
        raise InputError(f"wiener needs more than {settings.held_out} spectra.")
    held_out, seen = np.split(np.random.default_rng(seed).permutation(spectra), [settings.held_out])
    return WienerModel(
        wavelengths=training.wavelengths,
        quantity=training.quantity,
        scale=training.scale,
        moments=np.einsum("na,nb->ab", seen, seen) / len(seen),
        held_out=held_out,
    )


METHOD = Method("Wiener estimation", WienerModel, fit, WienerSettings)

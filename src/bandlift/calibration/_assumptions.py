"""What had to be assumed about a photo, kept as values until the result is made.

Each step adds its guesses, and drops those that it settles. Those that are left at the end give the
caveats, the metadata's ``std_allows_for`` and a `std` that is wider by what they usually cost.
The estimate itself never changes. `scripts/fit_allowances.py` fits the constants for tone and grey.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Floats
from bandlift._caveats import caveat
from bandlift._compiled import in_parallel, kernel, read_only
from bandlift._strips import BLOCK_PIXELS

TONE_FLOOR, TONE_SLOPE, SATURATION = 0.052, 0.122, 0.058
"""An unknown tone curve moves the square root of a value by the floor, and by the slope times its
distance from the level that is known. Saturation moves it by a share of its distance from grey."""

GREY_ERROR = {400: 0.29, 450: 0.25, 500: 0.18, 550: 0.08, 600: 0.17, 650: 0.4, 700: 0.55}
"""How far real spectra are from flat, by wavelength, over the square root of their luminance."""

WHITE_ERROR = 0.08
"""The error of an automatic white in red and in blue, against green. It is set by hand, and is an
angle of about 4 degrees between the whites."""

_GREEN, _TO_RED_OR_BLUE = 545.0, 75.0  # nm


class Guess(StrEnum):
    """What can be guessed. Each value is the word for it in a cube's ``std_allows_for``."""

    CAMERA = "camera"
    """The spectral sensitivities are estimates."""
    WHITE = "white"
    """The white is a camera's own guess, or there is none at all."""
    TONE = "tone curve"
    """The photo went through a tone curve that nothing has undone."""
    GREYSCALE = "greyscale"
    """The photo has one channel, which stands for three equal ones."""
    CHART_SPECTRA = "chart's spectra"
    """The chart's reference held only colours, so its spectra are the likeliest of those."""
    STAND_IN = "stand-in camera"
    """The sensor is a placeholder, which known spectra must replace before any recovery."""


class Assumption(NamedTuple):
    """One guess about one capture.

    Attributes:
        guess: What was guessed.
        doubt: The caveat, where only the step that guessed can word it.
        error: What it adds to `std` in every band, as a share of the spectrum.
        level: For a tone curve, the reflectance at which a reference has made it right.
    """

    guess: Guess
    doubt: str | None = None
    error: float = 0.0
    level: float | None = None


@dataclass(frozen=True)
class Assumptions:
    """The guesses about a photo. ``a | b`` merges those of two steps, or of two captures.

    Example:
        >>> assumed = assume(Guess.WHITE) | assume(Guess.CAMERA, error=0.04)
        >>> Guess.WHITE in assumed, Guess.WHITE in assumed.without(Guess.WHITE)
        (True, False)
    """

    items: tuple[Assumption, ...] = ()

    def __contains__(self, guess: Guess) -> bool:
        return any(item.guess is guess for item in self.items)

    def __or__(self, other: "Assumptions") -> "Assumptions":
        return merged(self, other)

    def without(self, *guesses: Guess) -> "Assumptions":
        """Return the rest, once these are settled. Their caveats are then never issued."""
        return Assumptions(tuple(item for item in self.items if item.guess not in guesses))

    def only(self, *guesses: Guess) -> "Assumptions":
        """Return those of these kinds."""
        return Assumptions(tuple(item for item in self.items if item.guess in guesses))

    def error(self, guess: Guess) -> float:
        """Return the largest error of that kind among the captures."""
        return max((item.error for item in self.only(guess).items), default=0.0)


def assume(
    guess: Guess, doubt: str | None = None, *, error: float = 0.0, level: float | None = None
) -> Assumptions:
    """Return one `Assumption`, ready to be merged with others."""
    return Assumptions((Assumption(guess, doubt, error, level),))


def merged(*several: Assumptions) -> Assumptions:
    """Return the assumptions of several captures together."""
    return Assumptions(tuple(dict.fromkeys(item for each in several for item in each.items)))


@dataclass(frozen=True)
class Allowances:
    """What is added to each variance, in a photo whose white is 1.

    Attributes:
        share: Each band's error as a share of its value, as from the camera and the white.
        grey: Each band's error over the square root of the brightness, in a greyscale photo.
        known_level: The brightness at which an unknown tone curve is right, or None if it is known.
        causes: The guesses, for the cube's metadata.
    """

    share: Floats
    grey: Floats
    known_level: float | None
    causes: tuple[Guess, ...]

    def widen(self, pixels: Floats, data: Floats, std: Floats, white: float) -> None:
        """Add them to the `std` of the spectra of some pixels, whose white is at this level."""
        tone = np.zeros(4, np.float32)
        if self.known_level is not None:
            tone[:] = TONE_FLOOR, TONE_SLOPE, SATURATION, np.sqrt(self.known_level)
        terms = np.array([self.share**2, self.grey**2], np.float32)
        colours, spectra, errors = (
            layer.reshape(-1, layer.shape[2]) for layer in (read_only(pixels), data, std)
        )
        in_parallel(
            lambda a, b: _widen(colours[a:b], spectra[a:b], errors[a:b], terms, tone, white),
            len(colours),
            BLOCK_PIXELS,
        )


def allowances_for(
    assumed: Assumptions, wavelengths: Floats, sample: Floats, white: float
) -> Allowances:
    """Return the allowances for what had to be guessed, and warn of each guess.

    Args:
        assumed: The guesses that nothing has settled.
        wavelengths: The model's bands.
        sample: Some rows of the photo.
        white: The level of a perfect white in it.
    """
    for item in assumed.items:
        if item.doubt is not None:
            caveat(item.doubt)
    known_level = None
    if tones := assumed.only(Guess.TONE).items:
        # Without a reference the scale is free, so the photo is right at its own typical level.
        known_level = (tones[0].level or _typical_level(sample)) / white
        guesses = "tone curve, saturation and white" if Guess.WHITE in assumed else "tone curve"
        caveat(
            f"The camera's {guesses} in this developed photo can only be guessed, so the error "
            "bars are wider. A chart (--chart) or a raw file does better."
        )
    if is_grey := Guess.GREYSCALE in assumed:
        caveat(
            "The photo is greyscale, so each spectrum is neutral and has the wide error bar of one "
            "channel. Use a colour photo if there is one."
        )
    tilt = (Guess.WHITE in assumed) * white_tilts(wavelengths).sum(axis=0)
    return Allowances(
        share=np.hypot(np.linalg.norm([assumed.error(guess) for guess in Guess]), tilt),
        grey=is_grey * np.interp(wavelengths, list(GREY_ERROR), list(GREY_ERROR.values())),
        known_level=known_level,
        causes=tuple(guess for guess in Guess if guess in assumed),
    )


def white_tilts(wavelengths: Floats) -> Floats:
    """Return each band's error, as a share, from a guessed white's blue and from its red."""
    offsets = (wavelengths - _GREEN) / _TO_RED_OR_BLUE
    return np.asarray(WHITE_ERROR * np.array([-offsets, offsets]).clip(0, 1))


def _typical_level(sample: Floats) -> float:
    """Return the mean brightness, weighted by itself so that a black backdrop counts little."""
    levels = np.nan_to_num(sample[:, :: 1 + sample.shape[1] // 256].mean(axis=2), posinf=0).clip(0)
    return float(np.sum(levels**2) / max(levels.sum(), 1e-20))


@kernel
def _widen(
    colours: Floats, spectra: Floats, std: Floats, terms: Floats, tone: Floats, white: float
) -> None:
    floor, slope, saturation, known_root = tone[0], tone[1], tone[2], tone[3]
    shares, grey = terms[0], terms[1]
    for index in range(len(colours)):
        total = 0.0
        for value in colours[index]:
            total += value
        level = np.float32(max(total / colours.shape[1], 0.0))
        root_error = floor**2 + (slope * (np.sqrt(level / white) - known_root)) ** 2
        # An error e in a value's square root is an error 2 e sqrt(x) in the value x.
        per_value, per_grey = np.float32(4 * root_error * white), np.float32(level * white)
        spectrum, error = spectra[index], std[index]
        for band in range(len(spectrum)):
            value = spectrum[band]
            added = (shares[band] * value + per_value) * value + grey[band] * per_grey
            error[band] = np.sqrt(
                error[band] ** 2 + abs(added) + (saturation * (value - level)) ** 2
            )

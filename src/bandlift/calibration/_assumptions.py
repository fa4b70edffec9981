"""What had to be assumed about a photo, kept as values until the result is made.

Each step adds its guesses, and drops those that it settles. Those that are left at the end give the
caveats, the metadata's ``std_allows_for`` and the wider `std`: see `photo._allowances`.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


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
        >>> Guess.WHITE in assumed.without(Guess.WHITE), assumed.error(Guess.CAMERA)
        (False, 0.04)
    """

    items: tuple[Assumption, ...] = ()

    def __contains__(self, guess: Guess) -> bool:
        return any(item.guess is guess for item in self.items)

    def __or__(self, other: "Assumptions") -> "Assumptions":
        return Assumptions(tuple(dict.fromkeys(self.items + other.items)))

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
    return Assumptions() | Assumptions(tuple(item for each in several for item in each.items))

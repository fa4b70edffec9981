"""What every saved figure shares: its colour scales, and the safe display of users' text."""

UNCERTAINTY_COLOURS = "viridis"
ERROR_COLOURS = "magma"


def as_text(words: str) -> str:
    """Return a user's words so that Matplotlib neither typesets them as maths nor hides them."""
    return ("\N{ZERO WIDTH SPACE}" if words.startswith("_") else "") + words.replace("$", r"\$")

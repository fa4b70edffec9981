"""Arithmetic on bands, such as ``(R680-R500)/(R680+R500)``. It is parsed, and never run as code."""

import ast
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._wavelengths import TOLERANCE, WIDEST_GAP, describe_grid, interpolation_matrix
from bandlift.errors import InputError

LONGEST = 400  # characters, which also keeps the nesting within Python's stack
NEAR = 3.0  # nm; where nothing can be interpolated, a band this close stands in

NAMED = {
    "ARI": "1/R550-1/R700",
    "CRI550": "1/R510-1/R550",
    "CRI700": "1/R510-1/R700",
    "GLI": "(2*R530-R670-R480)/(2*R530+R670+R480)",
    "MCARI": "((R700-R670)-0.2*(R700-R550))*R700/R670",
    "NPCI": "(R680-R430)/(R680+R430)",
    "PRI": "(R531-R570)/(R531+R570)",
    "RGRI": "R670/R560",
    "VARI": "(R550-R670)/(R550+R670-R480)",
    "VIGREEN": "(R550-R670)/(R550+R670)",
}
"""The usual indices of plants within 400-700 nm. docs/analysis.md has their sources."""

_Formula: TypeAlias = Callable[[Floats], Any]
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_FUNCTIONS: dict[str, np.ufunc] = {
    "sqrt": np.sqrt,
    "ln": np.log,
    "log10": np.log10,
    "exp": np.exp,
    "abs": np.absolute,
    "min": np.minimum,
    "max": np.maximum,
}
_BAND = re.compile(r"\b[Rr](\d+(?:\.\d+)?)\b")
_AS_PYTHON = str.maketrans({"^": "**", "\N{MINUS SIGN}": "-", "\N{MULTIPLICATION SIGN}": "*"})


class Expression:
    """A formula whose terms are bands, ``R650``, or means over a range of them, ``R[600:700]``."""

    def __init__(self, text: str) -> None:
        self.text = NAMED.get(text.strip().upper(), text.strip())
        self._terms: list[tuple[float, ...]] = []
        if len(self.text) > LONGEST:
            raise InputError(f"An index may have {LONGEST} characters, not {len(self.text):,}.")
        if "#" in self.text:  # Python would drop the rest as a comment
            raise self._malformed()
        try:
            tree = ast.parse(_BAND.sub(r"R[\1]", self.text.translate(_AS_PYTHON)), mode="eval")
            self._formula = self._built(tree.body)
        except (SyntaxError, ValueError, OverflowError, MemoryError):
            raise self._malformed() from None
        if not self._terms:
            raise self._malformed()

    def weights(self, grid: Floats) -> tuple[Array, Floats]:
        """Return which of a grid's bands are used, and the (used, terms) weights of each term."""
        rows = np.array([_term_weights(grid, *term) for term in self._terms])
        used = np.flatnonzero(rows.any(axis=0))
        return used, rows[:, used].T

    def __call__(self, terms: Floats) -> Floats:
        """Return the value for terms (..., terms). It is NaN or infinite where it is undefined."""
        with np.errstate(all="ignore"):
            return np.asarray(self._formula(terms))

    def _built(self, node: ast.expr) -> _Formula:
        match node:
            case ast.Constant(int() | float() as value) if not isinstance(value, bool):
                number = float(value)
                return lambda terms: number
            case ast.Subscript(ast.Name("R"), ast.Slice(start, stop, None)):
                return self._term(start, stop)
            case ast.Subscript(ast.Name("R"), wavelength):
                return self._term(wavelength)
            case ast.UnaryOp(operator, operand):
                return self._applied(_OPERATORS.get(type(operator)), operand)
            case ast.BinOp(left, operator, right):
                return self._applied(_OPERATORS.get(type(operator)), left, right)
            case ast.Call(ast.Name(name), arguments, []):
                return self._applied(_FUNCTIONS.get(name), *arguments)
        raise self._malformed()

    def _applied(self, function: np.ufunc | None, *arguments: ast.expr) -> _Formula:
        if function is None or function.nin != len(arguments):
            raise self._malformed()
        parts = list(map(self._built, arguments))
        return lambda terms: function(*[part(terms) for part in parts])

    def _term(self, *ends: ast.expr | None) -> _Formula:
        wavelengths: list[Any] = [
            end.value if isinstance(end, ast.Constant) else None for end in ends
        ]
        if not all(type(wavelength) in (int, float) for wavelength in wavelengths):
            raise self._malformed()
        if (term := tuple(sorted(map(float, wavelengths)))) not in self._terms:
            self._terms.append(term)
        column = self._terms.index(term)
        return lambda terms: terms[..., column]

    def _malformed(self) -> InputError:
        return InputError(
            f"Cannot read the index {self.text!r}. Write arithmetic on bands in nm, such as "
            "(R680-R500)/(R680+R500), with + - * / ^, R[600:700] for a mean, and "
            f"{', '.join(_FUNCTIONS)}. Or name one of {', '.join(NAMED)}."
        )


def named_expressions(definitions: Iterable[str] | Mapping[str, str]) -> dict[str, Expression]:
    """Return expressions by name, from ``NAME=EXPRESSION`` or from one that is its own name."""
    if isinstance(definitions, Mapping):
        return {name: Expression(text) for name, text in definitions.items()}
    found: dict[str, Expression] = {}
    for definition in [definitions] if isinstance(definitions, str) else definitions:
        name, _, text = definition.partition("=") if "=" in definition else ("", "", definition)
        if (name := name.strip() or text.strip()) in found:
            raise InputError(f"Two indices are named {name!r}. Give each its own name.")
        found[name] = Expression(text)
    return found


def _term_weights(grid: Floats, start: float, stop: float | None = None) -> Floats:
    name = f"R{start:g}" if stop is None else f"R[{start:g}:{stop:g}]"
    if start < grid[0] - NEAR or (stop or start) > grid[-1] + NEAR:
        raise InputError(
            f"{name} is outside the cube, which covers {describe_grid(grid)}. Use bands in that "
            "range, or a model or a cube that reaches further."
        )
    if stop is not None:
        inside = (grid > start - TOLERANCE) & (grid < stop + TOLERANCE)
        if not inside.any():
            raise InputError(f"The cube has no band within {name}. Widen that range.")
        return np.asarray(inside / inside.sum())
    distances = np.abs(grid - start)
    weights = interpolation_matrix(grid, np.array([start]))[0]
    either_side = grid[weights > 0]
    if np.ptp(either_side) <= WIDEST_GAP and distances.min() > TOLERANCE:
        return np.asarray(weights)
    if distances.min() > NEAR:
        raise InputError(
            f"The cube has no band near {name}. Use R{either_side[0]:g} or R{either_side[-1]:g}."
        )
    return np.asarray(np.arange(len(grid)) == distances.argmin(), float)

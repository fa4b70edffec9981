"""The table of photo methods, and those that other packages add by entry point."""

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

from bandlift._settings import CheckedSettings as CheckedSettings
from bandlift._settings import one_of as one_of
from bandlift._settings import within as within
from bandlift.errors import InputError

ENTRY_POINT_GROUP = "bandlift.methods"


@dataclass(frozen=True)
class Method:
    """A way to fit a model. Each part is the object, or its ``module:name`` to import when needed.

    Attributes:
        summary: A line for help texts.
        model: Its `Model` class, whose `method` is the name that users give.
        fit: ``fit(training, settings, *, seed, progress)``, which returns that model.
        settings: Its `CheckedSettings` class. By default it has no settings.
    """

    summary: str
    model: Any
    fit: Any
    settings: Any = CheckedSettings

    def load(self, part: Literal["model", "fit", "settings"]) -> Any:
        """Return one part, importing it if need be."""
        value = getattr(self, part)
        return resolve_name(value) if isinstance(value, str) else value


METHODS = {
    "mixture": Method(
        "a mixture of heavy-tailed Gaussians (the default)",
        "bandlift.models._mixture.model:MixtureModel",
        "bandlift.models._mixture.fitting:fit_mixture",
        "bandlift.models._mixture.fitting:MixtureSettings",
    ),
    "gp": Method(
        "Akhtar and Mian's Gaussian processes",
        "bandlift.models._gp:GPModel",
        "bandlift.models._gp:fit_gp",
        "bandlift.models._gp:GPSettings",
    ),
    "dl": Method(
        "their baseline with a learned dictionary for each cluster of patches",
        "bandlift.models._dictionary:DictionaryModel",
        "bandlift.models._dictionary_fitting:fit_dl",
        "bandlift.models._dictionary:DLSettings",
    ),
    "arad": Method(
        "Arad and Ben-Shahar's single K-SVD dictionary",
        "bandlift.models._dictionary:AradModel",
        "bandlift.models._dictionary_fitting:fit_arad",
        "bandlift.models._dictionary:AradSettings",
    ),
    "linear": Method(
        "linear regression",
        "bandlift.models._regression:LinearModel",
        "bandlift.models._regression:fit_regression",
        "bandlift.models._regression:LinearSettings",
    ),
    "root-polynomial": Method(
        "root-polynomial regression",
        "bandlift.models._regression:RootPolynomialModel",
        "bandlift.models._regression:fit_regression",
        "bandlift.models._regression:RootPolynomialSettings",
    ),
}
"""The built-in methods. Another package cannot replace one."""


def method_names() -> list[str]:
    """Return the names of the built-in methods, and then of those that other packages add."""
    return [*METHODS, *sorted(_entry_points().names - METHODS.keys())]


def find_method(name: str) -> Method:
    """Return a method by name. Other packages are searched only if it is not built in."""
    if name in METHODS:
        return METHODS[name]
    if name not in method_names():
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(method_names())}.")
    entry = _entry_points()[name]
    mend = f"Repair or upgrade the package {entry.dist.name}."
    try:
        method = entry.load()
        is_valid = isinstance(method, Method) and method.load("model").method == name
    except (ImportError, AttributeError) as error:
        raise InputError(f"The method {name} cannot be imported ({error}). {mend}") from error
    if not is_valid:
        raise InputError(f"{entry.value} is not a Method whose model is named {name!r}. {mend}")
    return method  # type: ignore[no-any-return]


def method_settings(name: str, given: Mapping[str, Any]) -> CheckedSettings:
    """Return all of a method's settings, checked, from a user's values or text for some of them."""
    settings: CheckedSettings = find_method(name).load("settings").of(name, given)
    return settings


def _entry_points() -> Any:
    from importlib.metadata import entry_points  # slow, so built-in methods never get here

    return entry_points(group=ENTRY_POINT_GROUP)

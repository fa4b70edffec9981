"""The table of photo methods. A new method is one module and one line here."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from bandlift.errors import InputError


@dataclass(frozen=True)
class Method:
    """Where a method's code is. It is imported on first use.

    Attributes:
        summary: A line for help texts.
        model: Its `Model` class, as ``module:name`` under this package.
        fit: ``fit(training, settings, *, seed, progress)``, which returns that model.
        settings: A frozen dataclass of its settings, each with a default.
    """

    summary: str
    model: str
    fit: str
    settings: str

    def load(self, part: str) -> Any:
        """Import ``"model"``, ``"fit"`` or ``"settings"``."""
        module, name = getattr(self, part).split(":")
        return getattr(import_module(f"bandlift.models.{module}"), name)


METHODS = {
    "mixture": Method(
        "a mixture of heavy-tailed Gaussians (the default)",
        "_mixture.model:MixtureModel",
        "_mixture.fitting:fit_mixture",
        "_mixture.fitting:MixtureSettings",
    ),
    "gp": Method(
        "Akhtar and Mian's Gaussian processes",
        "_gp.model:GPModel",
        "_gp.model:fit_gp",
        "_gp.settings:GPSettings",
    ),
    "dl": Method(
        "their baseline with a learned dictionary for each cluster of patches",
        "_dictionary.model:DictionaryModel",
        "_dictionary.fitting:fit_dl",
        "_dictionary.settings:DLSettings",
    ),
    "arad": Method(
        "Arad and Ben-Shahar's single K-SVD dictionary",
        "_dictionary.model:AradModel",
        "_dictionary.fitting:fit_arad",
        "_dictionary.settings:AradSettings",
    ),
    "linear": Method(
        "linear regression",
        "_regression:LinearModel",
        "_regression:fit_linear",
        "_regression:LinearSettings",
    ),
    "root-polynomial": Method(
        "root-polynomial regression",
        "_regression:RootPolynomialModel",
        "_regression:fit_root_polynomial",
        "_regression:RootPolynomialSettings",
    ),
}


def find_method(name: str) -> Method:
    """Return a method by name, or list the choices."""
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    return METHODS[name]


def setting_type(default: Any) -> type:
    """Return the type of a setting with this default. One that training chooses is a float."""
    return float if default is None else type(default)

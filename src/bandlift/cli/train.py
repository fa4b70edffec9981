"""``bandlift train``."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from bandlift.cli._options import PATH, WAVELENGTHS, output_option, overwrite_option, seed_option
from bandlift.cli._terminal import progress_bar, say
from bandlift.errors import InputError
from bandlift.models._methods import METHODS, setting_type


@click.command("train", epilog="\b\n" + "\n".join(f"{n}: {m.summary}" for n, m in METHODS.items()))
@click.argument("cubes", nargs=-1, required=True, type=PATH)
@output_option("The model file, such as paints.npz.")
@click.option("--method", type=click.Choice(list(METHODS)), default="mixture", help="See below.")
@click.option(
    "--wavelengths",
    type=WAVELENGTHS,
    help="The model's bands, such as 400:700:10. Also assumed for files that record none.",
)
@click.option(
    "--quantity",
    type=click.Choice(["reflectance", "radiance"]),
    help="What the cubes hold. By default what they record, or else reflectance.",
)
@click.option(
    "--set", "settings", multiple=True, metavar="NAME=VALUE", help="A setting of the method."
)
@seed_option
@overwrite_option
def command(
    cubes: tuple[Path, ...],
    output: Path,
    method: str,
    wavelengths: list[float] | None,
    quantity: str | None,
    settings: tuple[str, ...],
    seed: int,
    overwrite: bool,
) -> None:
    """Fit a model to your own cubes or tables of spectra.

    The model serves any camera and any lamp: pass it to `recover --model`.

    \b
    Examples:
      bandlift train scans/ pigments.csv -o paints.npz
      bandlift train scene*.hdr -o gp.npz --method gp --set sweeps=200
    """
    from bandlift._wavelengths import describe_grid
    from bandlift.formats._output import check_distinct, check_vacant
    from bandlift.models._training import train

    check_distinct([output], cubes)
    check_vacant(output, overwrite=overwrite)
    with progress_bar(f"Training {method}") as progress:
        model = train(
            cubes,
            method,
            seed=seed,
            wavelengths=wavelengths,
            quantity=quantity,
            progress=progress,
            **dict(_setting(text, method) for text in settings),
        )
    model.save(output, overwrite=overwrite)
    grid = f"{len(model.wavelengths)} bands, {describe_grid(model.wavelengths)}"
    sources = model.provenance["sources"]
    named = ", ".join(sources[:5]) + (f" and {len(sources) - 5} more" if len(sources) > 5 else "")
    say(f"Wrote {output}: a model of {model.quantity} by {method}, {grid}, from {named}.")


def _setting(text: str, method: str) -> tuple[str, Any]:
    """Read ``NAME=VALUE`` as the type of that setting's default."""
    name, _, value = text.partition("=")
    name = name.strip().replace("-", "_")
    defaults = {item.name: item.default for item in fields(METHODS[method].load("settings"))}
    if name not in defaults:
        known = ", ".join(f"{key}={default}" for key, default in defaults.items())
        raise InputError(f"The method {method} has no setting {name!r}. It has {known}.")
    return name, click.types.convert_type(setting_type(defaults[name]))(value)

"""``bandlift train``."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bandlift.cli import _options as shared
from bandlift.cli._terminal import progress_bar, say
from bandlift.errors import some_of
from bandlift.models._methods import METHODS, method_settings


@click.command("train", epilog="\b\n" + "\n".join(f"{n}: {m.summary}" for n, m in METHODS.items()))
@click.argument("cubes", nargs=-1, required=True, type=shared.PATH)
@shared.output_option("The model file, such as paints.npz.")
@click.option(
    "--method", default="mixture", help="One of those below, or one that another package adds."
)
@click.option(
    "--wavelengths",
    type=shared.WAVELENGTHS,
    help="The model's bands, such as 400:700:10. Also assumed for files that record none.",
)
@click.option(
    "--quantity",
    type=click.Choice(["reflectance", "radiance"]),
    help="What the cubes hold. By default what they record, or else reflectance.",
)
@shared.settings_option("A setting of the method.")
@shared.spectra_options
@shared.seed_option
@shared.overwrite_option
def command(cubes: tuple[Path, ...], output: Path, overwrite: bool, **options: Any) -> None:
    """Fit a model to your own cubes or tables of spectra.

    The model serves any camera and any illuminant: pass it to `recover --model`.

    \b
    Examples:
      bandlift train scans/ pigments.csv -o paints.npz
      bandlift train scene*.hdr -o gp.npz --method gp --set sweeps=200
    """
    from bandlift._wavelengths import describe_grid
    from bandlift.models._training import train

    shared.check_outputs([output], cubes, overwrite)
    method = options.pop("method")
    settings = asdict(method_settings(method, options.pop("settings")))
    with progress_bar(f"Training {method}") as progress:
        model = train(cubes, method, progress=progress, **options, **settings)
    model.save(output, overwrite=overwrite)
    grid = f"{len(model.wavelengths)} bands, {describe_grid(model.wavelengths)}"
    sources = model.provenance["sources"]
    named = some_of(sources, 5)
    say(f"Wrote {output}: a model of {model.quantity} by {method}, {grid}, from {named}.")
    if model.holds_spectra:
        say("The file holds spectra from your data, so share it only as you would those.")
    if errors := model.provenance.get("validation"):
        say(_described(errors, model.scale))


def _described(errors: dict[str, float], scale: float) -> str:
    """Put the errors on spectra left out in words, in the units of the training data."""
    shown = {name: f"{value * scale:.3g}" for name, value in errors.items()}
    text = (
        f"On {errors['count']:,} spectra left out, through a typical camera, its RMSE is "
        f"{shown['rmse']}. Guessing the mean gives {shown['mean_rmse']}"
    )
    if "bundled_rmse" not in errors:
        return f"{text}, and the bundled model does not apply."
    if errors["shared_rmse"] == errors["rmse"]:
        return f"{text}, and the bundled model {shown['bundled_rmse']}."
    return (
        f"{text}. Within 400-700 nm it is {shown['shared_rmse']}, and the bundled model's is "
        f"{shown['bundled_rmse']}."
    )

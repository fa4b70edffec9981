"""``bandlift simulate photo``."""

from pathlib import Path

import click

from bandlift.cli._options import (
    PATH,
    output_option,
    overwrite_option,
    seed_option,
    wavelengths_option,
)
from bandlift.cli._photo_options import (
    camera_option,
    capture_option,
    illuminant_option,
    ir_cut_option,
)
from bandlift.cli._terminal import say


@click.command("photo")
@click.argument("cube", type=PATH)
@output_option("The photo: .jpg, .png, .tif or .npy.")
@camera_option
@illuminant_option
@click.option("--noise", default=0.0, help="Gaussian noise to add, where white is 1.")
@click.option(
    "--bits",
    type=click.Choice([8, 16, 32]),
    help="By default 8 for JPEG, 16 for PNG and 32, which is linear float, for TIFF.",
)
@ir_cut_option
@capture_option("mosaic")
@wavelengths_option
@seed_option
@overwrite_option
def command(
    cube: Path,
    output: Path,
    camera: str | None,
    illuminant: str | None,
    noise: float,
    bits: int | None,
    ir_cut: float | None,
    mosaic: str | None,
    wavelengths: list[float] | None,
    seed: int,
    overwrite: bool,
) -> None:
    """Take a photo of a cube.

    Without --camera it is sRGB. With one it is that camera's own linear, white-balanced channels.
    `recover` reads either, given the same camera and illuminant.

    \b
    Examples:
      bandlift simulate photo scene.hdr -o scene.jpg
      bandlift simulate photo scene.hdr -o scene.tif --camera camera.csv --illuminant A
      bandlift simulate photo scene.hdr -o frame.png --camera bands.csv --mosaic 4x4
    """
    from bandlift.formats._output import check_vacant
    from bandlift.formats._pictures import write_simulated
    from bandlift.formats.cubes import open_cube
    from bandlift.photo._forward import simulate

    with open_cube(cube, wavelengths) as reader:
        check_vacant(output, overwrite=overwrite)
        photo = simulate(
            reader, camera, illuminant, noise=noise, ir_cut=ir_cut, mosaic=mosaic, seed=seed
        )
    is_srgb = camera is None and photo.ndim == 3
    clipped = write_simulated(photo, output, is_srgb=is_srgb, bits=bits, overwrite=overwrite)
    note = f" {clipped:.1%} were clipped: a .tif keeps them." if clipped >= 5e-4 else ""
    say(f"Wrote {output}: {photo.shape[1]} x {photo.shape[0]} pixels.{note}")

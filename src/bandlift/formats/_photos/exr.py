"""Linear OpenEXR photos and stacks."""

from pathlib import Path

import numpy as np
from natsort import natsorted

from bandlift._limits import check_size
from bandlift.errors import InputError
from bandlift.formats._libraries import read_exr_header, read_exr_planes
from bandlift.formats._opening import decoding
from bandlift.formats._photos import spaces
from bandlift.formats._photos.stored import Stored


def read(path: Path) -> Stored:
    """Return R, G and B if the file has them, and else all its channels in order of name."""
    with decoding(path, "an OpenEXR file"):
        header, names, size = read_exr_header(path)
        check_size(str(path), *size, len(names))
        colours, alpha = _choose(names, path)
        planes = read_exr_planes(path)
        samples = np.dstack([planes[name] for name in colours + alpha])
        space = None
        if "chromaticities" in header and colours[0].endswith("R") and len(colours) == 3:
            matrix = spaces.matrix_from_chromaticities(header["chromaticities"])
            # Many writers state the default, Rec. 709, whatever the channels are.
            space = (
                None
                if (matrix == np.eye(3)).all()
                else spaces.ColourSpace((spaces.linear,), matrix)
            )
    return Stored(samples=samples, alpha="premultiplied" if alpha else "none", space=space)


def _choose(names: list[str], path: Path) -> tuple[list[str], list[str]]:
    """Return the names of the colour channels, and of alpha if there is one."""
    layers = [name[:-1] for name in names if name.rpartition(".")[2] == "R"]
    layers = [layer for layer in layers if {f"{layer}G", f"{layer}B"} <= set(names)]
    layers = [layer for layer in layers if not layer or layer.endswith("Combined.")][:1] or layers
    if len(layers) > 1 or "RY" in names:
        raise InputError(
            f"{path} holds several layers or subsampled chroma ({', '.join(names[:9])}). "
            "Save the picture that you mean as plain R, G and B."
        )
    layer = layers[0] if layers else ""
    colours = [layer + channel for channel in "RGB"] if layers else natsorted(set(names) - {"A"})
    return colours, [name for name in names if name == f"{layer}A"]

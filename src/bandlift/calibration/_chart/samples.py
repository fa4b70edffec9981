"""Spots and the cells of a coarse cube, as the patches of a chart that has no grid."""

import numpy as np

from bandlift._aliases import Floats
from bandlift._caveats import caveat
from bandlift._wavelengths import fill_gaps
from bandlift.calibration._charts import FEWEST_PATCHES, Chart
from bandlift.calibration._known.evidence import Evidence
from bandlift.calibration._known.spectra import KnownSpectra, on_grid
from bandlift.calibration._known.spots import read_in_photo
from bandlift.calibration._sampling import exposure_white, sample_rows
from bandlift.errors import InputError
from bandlift.formats._photos import Photo

_MOST_CELLS = 200
_BRIGHTEST = 2.0


def read_samples(photo: Photo, evidence: Evidence, wavelengths: Floats) -> tuple[Chart, Floats]:
    """Return the samples as one row of patches on these bands, and what the photo reads of each."""
    parts = []
    if evidence.spots is not None:
        spots, useless = read_in_photo(evidence.spots, photo, exposure_white(sample_rows(photo)))
        for index, reason in useless.items():
            caveat(f"Spot {spots.names[index]} is set aside: {reason}.")
        parts.append(spots.only(np.setdiff1d(np.arange(len(spots.names)), list(useless))))
    if evidence.coarse is not None:
        from bandlift.calibration._known.coarse import locate

        parts.append(_varied(locate(evidence.coarse, photo)))
    names = tuple(name for part in parts for name in part.names)
    if len(names) < FEWEST_PATCHES:
        raise InputError(
            f"A profile needs {FEWEST_PATCHES} known spectra of different colours, but "
            f"{photo.name} has {len(names)}. Measure more, or give them to recover instead."
        )
    spectra = np.vstack(
        [fill_gaps(on_grid(p.spectra, p.wavelengths, wavelengths, p.kind)) for p in parts]
    )
    if np.quantile(spectra, 0.95) > _BRIGHTEST:
        raise InputError(
            "A profile needs reflectance from 0 to 1, but the known spectra reach "
            f"{spectra.max():.3g}. Divide them by the reading of a white reference."
        )
    chart = Chart(1, len(names), names, wavelengths, spectra, parts[0].kind)
    return chart, np.vstack([part.readings for part in parts])


def _varied(cells: KnownSpectra) -> KnownSpectra:
    """Return cells whose spectra lie far apart, so that no backdrop outweighs the rest."""
    roots = np.sqrt(np.nan_to_num(cells.spectra).clip(0))
    chosen: list[int] = []
    distances = np.linalg.norm(roots - roots.mean(axis=0), axis=1)
    while len(chosen) < _MOST_CELLS and distances.max() > 0:
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(roots - roots[chosen[-1]], axis=1))
    names = tuple(f"cell {index + 1}" for index in chosen)
    readings, spectra = cells.readings[chosen], cells.spectra[chosen]
    return KnownSpectra(cells.kind, names, readings, spectra, cells.wavelengths)

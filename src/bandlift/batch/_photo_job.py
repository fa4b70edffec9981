"""What every photo of a run shares, checked and loaded once."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bandlift.calibration._profile_file import load_profile
from bandlift.cube import Cube
from bandlift.formats._cameras import load_camera
from bandlift.formats._photos import open_photo
from bandlift.formats._photos.opener import RAW_SUFFIXES
from bandlift.models._storage import load_model
from bandlift.photo._options import PhotoOptions
from bandlift.photo._plan import plan_recovery
from bandlift.photo._preloading import preloaded
from bandlift.reduction import Reduction
from bandlift.sensors._camera import Camera


@dataclass(frozen=True)
class PhotoJob:
    """The settings of a run. Workers get the camera, lamp and model itself, not their files."""

    options: PhotoOptions
    reduction: Reduction
    storage: str

    @property
    def files(self) -> list[str]:
        """The files besides the photos that workers must read."""
        return [str(value) for value in vars(self.options).values() if isinstance(value, Path)]


def photo_job(
    options: PhotoOptions, reduction: Reduction | None, storage: str, photos: Iterable[str]
) -> PhotoJob:
    """Return a job, or refuse settings that none of the photos could be recovered with."""
    job = PhotoJob(preloaded(options), reduction or Reduction(), storage)
    raw_suffixes = tuple(RAW_SUFFIXES)
    _rehearse(job, has_raw=any(photo.lower().endswith(raw_suffixes) for photo in photos))
    return job


def _rehearse(job: PhotoJob, *, has_raw: bool) -> None:
    """Plan for one grey pixel, with those settings that do not depend on a photo."""
    given, model = job.options, load_model(job.options.model)
    sensor = given if given.profile is None else load_profile(given.profile)
    camera = None if sensor.camera is None else load_camera(sensor.camera)
    if given.white_card is not None and given.profile is None:
        open_photo(
            given.white_card,
            encoding=given.encoding,
            camera_channels=None if camera is None else len(camera.curves),
            black_level=given.black_level,
            white_level=given.white_level,
        )
    if camera is None and has_raw:  # Each raw file names its own. This one suits any model.
        camera = Camera(model.wavelengths, np.ones(len(model.wavelengths)))
    options = PhotoOptions(
        camera=camera,
        illuminant=sensor.illuminant if model.quantity == "reflectance" else given.illuminant,
        model=model,
        noise=given.noise,
        ir_cut=given.ir_cut,
        quantity=given.quantity,
    )
    plan = plan_recovery(np.full((1, 1, len(camera.curves) if camera else 3), 0.5), options)
    replace(job.reduction, crop=None, binning=1).apply(Cube(np.zeros(plan.shape), plan.wavelengths))

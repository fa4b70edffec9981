"""The table of protocols, with the figures that were published under each."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from bandlift._aliases import Floats
from bandlift.evaluation._protocols.photo.datasets import ARAD_1K, CAVE, HARVARD, ICVL, DataSet

Published = Mapping[str, Mapping[str, tuple[float, ...]]]
"""For each scene or domain, each method's value of each of the protocol's metrics."""


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How a data set is split, cut and scored.

    Attributes:
        name: The command that runs it.
        title: The heading of its report.
        dataset: What it runs on.
        design: Where the training scenes come from: any other scene, the test scene's domain,
            another domain, or the challenge's training set.
        training_scenes: How many train each model, at most.
        metrics: The keys of `score` that its tables show.
        bands: Which of the data set's bands are kept.
        margin: The pixels on each side that are recovered but not scored.
        methods: Those that run unless others are named. If empty, every one.
        settings: For the methods that have them.
        published: Others' figures. A method named as one of ours is the paper's run of it.
        source: Where those were published.
        comparability: How far they can be compared with ours.
    """

    name: str
    title: str
    dataset: DataSet
    design: Literal["scenes", "within", "across", "challenge"]
    training_scenes: int
    metrics: tuple[str, ...]
    bands: slice = field(default_factory=lambda: slice(2, -1))
    margin: int = 0
    methods: tuple[str, ...] = ()
    settings: Mapping[str, int] = field(default_factory=dict)
    published: Published
    source: str
    comparability: str

    @property
    def wavelengths(self) -> Floats:
        """The bands that are trained on, photographed and scored, in nm."""
        return self.dataset.wavelengths[self.bands]


def _table(methods: str, rows: Mapping[str, tuple[float, ...]], first_unit: float = 1) -> Published:
    """Read rows as the paper prints them: each method's error, and then each method's SAM."""
    names = methods.split()
    return {
        group: {
            name: (round(row[at] * first_unit, 6), row[len(names) + at])
            for at, name in enumerate(names)
        }
        for group, row in rows.items()
    }


_AKHTAR_MIAN = "Akhtar and Mian, Hyperspectral recovery from RGB images using Gaussian processes"
_CAMERA = (
    "The paper takes its Nikon D700 from the image-fusion literature, whose red channel still "
    "responds at 700 nm, unlike the measured camera's. Only a run with those curves matches."
)
_ICVL = (
    "Only the ranking is comparable. The paper does not list the scenes of its domains, and gives "
    f"no formula for relative RMSE. {_CAMERA}"
)

_TABLE_1 = _table(
    "gp dl arad SR",
    {
        "feathers": (7.89, 8.11, 9.17, 6.23, 12.02, 12.73, 15.06, 11.19),
        "yellowpeppers": (5.74, 7.18, 7.64, 4.51, 16.34, 16.80, 18.45, 12.64),
        "pompoms": (7.28, 7.84, 9.08, 6.99, 9.09, 9.29, 10.42, 8.86),
        "clay": (8.01, 9.07, 8.44, 7.12, 14.82, 14.88, 16.78, 12.01),
        "thread_spools": (6.22, 6.76, 7.01, 5.97, 16.15, 15.72, 18.88, 14.43),
        "glass_tiles": (6.68, 7.10, 7.71, 5.91, 11.71, 12.48, 13.37, 9.01),
        "fake_and_real_lemons": (3.42, 4.01, 5.03, 3.00, 18.14, 19.13, 22.99, 10.83),
    },
)

_ALL = (
    Protocol(
        name="cave",
        title="CAVE",
        dataset=CAVE,
        design="scenes",
        training_scenes=5,
        metrics=("rmse_255", "sam"),
        published=_TABLE_1,
        source=f"Table 1 of {_AKHTAR_MIAN}",
        comparability=(
            "Roughly comparable, scene by scene. The test scenes and bands are the same, but the "
            "paper does not name its five training scenes, and mentions no border. "
            f"{_CAMERA} Its SR column is a fusion method that is given a low-resolution cube of "
            "the test scene. Ours is fusion, which is not that method."
        ),
    ),
    Protocol(
        name="fusion",
        title="CAVE, fused with a coarse cube",
        dataset=replace(CAVE, border=16),  # which leaves whole blocks of 32 pixels
        design="scenes",
        training_scenes=5,
        metrics=("rmse_255", "sam"),
        bands=slice(None),
        methods=("mixture", "fusion"),
        published={scene: {"SR": row["SR"]} for scene, row in _TABLE_1.items()},
        source=f"the SR column of Table 1 of {_AKHTAR_MIAN}",
        comparability=(
            "Only roughly comparable: that table has 28 bands and no border, and does not state "
            f"its ratio. {_CAMERA}"
        ),
    ),
    Protocol(
        name="icvl",
        title="ICVL, within domains",
        dataset=ICVL,
        design="within",
        training_scenes=4,
        metrics=("relative_rmse", "sam"),
        settings={"atoms": 2000},
        published=_table(
            "gp dl arad",
            {
                "park": (8.63, 9.83, 11.23, 5.03, 5.57, 6.16),
                "green house": (7.42, 7.53, 9.19, 3.93, 4.01, 5.33),
                "outdoor": (7.04, 8.64, 8.96, 3.76, 3.93, 4.60),
                "floral": (7.45, 7.72, 8.10, 4.46, 4.66, 5.20),
                "beach": (4.29, 4.31, 5.14, 2.29, 2.51, 3.19),
                "objects": (1.48, 1.80, 1.98, 0.78, 0.97, 1.13),
            },
            first_unit=0.01,
        ),
        source=f"Table 2 of {_AKHTAR_MIAN}",
        comparability=_ICVL,
    ),
    Protocol(
        name="icvl-cross",
        title="ICVL, across domains",
        dataset=ICVL,
        design="across",
        training_scenes=5,
        metrics=("relative_rmse", "sam"),
        settings={"atoms": 2000},
        published=_table(
            "gp arad",
            {
                "floral from outdoor": (9.68, 11.60, 5.22, 6.62),
                "floral from green house": (10.28, 10.77, 5.51, 6.00),
            },
            first_unit=0.01,
        ),
        source=f"Table 3 of {_AKHTAR_MIAN}",
        comparability=_ICVL,
    ),
    Protocol(
        name="harvard",
        title="Harvard",
        dataset=HARVARD,
        design="within",
        training_scenes=7,
        metrics=("rmse_255", "sam"),
        published=_table(
            "gp arad", {"outdoor": (4.36, 6.81, 3.67, 4.62), "indoor": (2.78, 3.50, 7.13, 7.36)}
        ),
        source=f"Table 4 of {_AKHTAR_MIAN}",
        comparability=(
            "Only the ranking is comparable. The paper does not name its scenes, nor say how it "
            f"brought radiance to 0-255, which sets the size of RMSE. {_CAMERA}"
        ),
    ),
    Protocol(
        name="ntire2022",
        title="NTIRE 2022 on ARAD_1K",
        dataset=ARAD_1K,
        design="challenge",
        training_scenes=900,
        metrics=("mrae", "rmse", "psnr"),
        bands=slice(None),
        margin=128,
        published={
            "validation": {
                "HSCNN+": (0.3814, 0.0588, 26.36),
                "AWAN": (0.2500, 0.0367, 31.22),
                "MST++": (0.1645, 0.0248, 34.32),
            }
        },
        source="the validation table in the README of MST++, by Cai and others",
        comparability=(
            "Comparable only with another tool's results that were made from the challenge's own "
            "JPEGs, on all 50 validation scenes. The methods that run here are given noise-free "
            "linear photos and the camera's curves, which is a much easier task."
        ),
    ),
)
PROTOCOLS = {protocol.name: protocol for protocol in _ALL}

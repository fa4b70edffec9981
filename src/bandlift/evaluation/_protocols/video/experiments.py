"""Mian and Hartley's experiments, from the baselines that they compare with to the report.

Each experiment scores the variants of one comparison on one frame.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bandlift._aliases import Array, Floats, Mask, Progress, no_progress
from bandlift._version import __version__
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.evaluation._metrics import check_peak, tally
from bandlift.evaluation._protocols.report import Document, ReportFolder, group_means
from bandlift.evaluation._protocols.video.clips import ClipSettings, DenseClip, open_clip
from bandlift.formats._output import markdown_table, markdown_text
from bandlift.sparse.ksvd import ksvd
from bandlift.sparse.omp import omp
from bandlift.video._clip import filled, read_ahead
from bandlift.video.restoration import plan_restoration
from bandlift.video.schedule import Schedule
from bandlift.video.simulation import ComposedClip, Effects, thin
from bandlift.video.sparse._restorer import SparseRestorer, SparseSettings, estimate_std
from bandlift.video.sparse.masks import training_pixels
from bandlift.video.sparse.registration import Links, Registration, band_flow, register
from bandlift.video.sparse.spatial import ATOMS, learn_patches, restore_bands
from bandlift.video.sparse.spectral import (
    SpectralDictionary,
    band_weights,
    learn_spectra,
    restore_spectra,
)

# For `denoise_volume`.
_SIDE = 4  # of a block, in pixels and in bands
_ATOMS, _MOST_ATOMS = 128, 16  # in the dictionary, and in one block's code
_SAMPLES = 8192  # blocks to learn from
_NOISE_GAIN = 1.15  # Elad and Aharon's C
_BLOCK = 2048  # places that are coded at a time, to bound the memory


def interpolate_bands(frame: Cube, wavelengths: Floats) -> Floats:
    """Return a cubic spline through each pixel's measured bands, held flat beyond them."""
    from scipy.interpolate import CubicSpline

    known = frame.wavelengths
    weights = np.ones((len(wavelengths), 1))
    if len(known) > 1:
        weights = CubicSpline(known, np.eye(len(known)))(np.clip(wavelengths, known[0], known[-1]))
    return np.asarray(np.einsum("yxk,bk->yxb", frame.data, weights), np.float32)


def denoise_volume(
    data: Floats, training: Mask, where: Mask, sigma: float, *, seed: int = 0
) -> Floats:
    """Denoise a cube by Elad and Aharon's K-SVD method (Equation 5), on blocks of 4x4x4.

    Each block, less its mean, takes atoms until what is left is no more than noise.

    Args:
        data: (rows, columns, bands).
        training: The pixels whose blocks the dictionary is learnt from.
        where: The pixels to denoise. The others are copied.
        sigma: The standard deviation of the noise to remove.
        seed: Fixes the training blocks.
    """
    shape = tuple(min(_SIDE, length) for length in data.shape)
    blocks = sliding_window_view(data, shape)
    rows, columns, depths = blocks.shape[:3]
    size = int(np.prod(shape))
    tolerance = size * (_NOISE_GAIN * sigma) ** 2

    rng = np.random.default_rng(seed)
    centred = training[1 : rows + 1, 1 : columns + 1]
    corners = rng.choice(np.argwhere(centred if centred.any() else ~centred), _SAMPLES)
    samples = blocks[*corners.T, rng.integers(depths, size=_SAMPLES)].reshape(-1, size)
    samples = samples - samples.mean(axis=1, keepdims=True)
    atoms = ksvd(
        samples, _ATOMS, max_atoms=_MOST_ATOMS, tolerance=tolerance, iterations=10, seed=seed
    )

    touched = cv2.dilate(where.astype(np.uint8), np.ones(shape[:2], np.uint8), anchor=(0, 0))
    corners = np.argwhere(touched[:rows, :columns])
    sums, counts = np.zeros((2, *data.shape))
    for start in range(0, len(corners), _BLOCK):
        y, x = corners[start : start + _BLOCK].T
        signals: Array = blocks[y, x].reshape(-1, size)
        means = signals.mean(axis=1, keepdims=True)
        codes = omp(signals - means, atoms, max_atoms=_MOST_ATOMS, tolerance=tolerance)
        fits = (codes @ atoms + means).reshape(len(y), depths, *shape)
        for down, across, band in np.ndindex(shape):
            place = (y + down, x + across, slice(band, band + depths))
            sums[place] += fits[:, :, down, across, band]
            counts[place] += 1
    return np.where(where[..., None], sums / np.maximum(counts, 1), data).astype(np.float32)


_LARGEST_REFLECTANCE = 2  # a clip with higher values is taken to be in counts


class MeasuredClip:
    """A clip as a rig would measure it. Its last dense frame is not scored: see `extra_cube`."""

    def __init__(
        self, name: str, clip: DenseClip, settings: ClipSettings, peak: float | None
    ) -> None:
        self.name, self.clip, self.seed = name, clip, settings.seed
        self.schedule = settings.schedule_for(clip.wavelengths)
        self.effects = {k: v for k, v in vars(settings.effects or Effects()).items() if v}
        self.count = len(clip) - 1
        if self.count < self.schedule.cycle:
            raise InputError(
                f"{name} has {self.count} frames to score and one to spare, too few for a cycle of "
                f"{self.schedule.cycle}. Give more frames, or a shorter --cycle."
            )
        digest, largest = hashlib.sha256(), 0.0
        for frame in clip:
            digest.update(np.ascontiguousarray(frame.data).data)
            largest = max(largest, float(frame.data[np.isfinite(frame.data)].max(initial=0)))
        self.checksum = digest.hexdigest()
        self.peak = peak or (largest if largest > _LARGEST_REFLECTANCE else 1.0)
        self.is_composed = isinstance(clip, ComposedClip)
        usual_noise = self.peak / 255 if self.is_composed else 0.0
        self.noise = usual_noise if settings.noise is None else settings.noise
        self.frames = self._measured(self.schedule, self.seed)
        self.layout, _ = read_ahead(iter(self.frames), clip.wavelengths)

    def describe(self) -> dict[str, Any]:
        """Return everything about the clip that a result depends on."""
        return {
            "composed": self.is_composed,
            "frames": self.count,
            "size": list(self.layout.shape[::-1]),
            "schedule": [list(step) for step in self.schedule.steps],
            "noise": self.noise,
            "effects": self.effects,
            "peak": self.peak,
            "seed": self.seed,
            "checksum": self.checksum,
        }

    @cached_property
    def extra_cube(self) -> Floats:
        """A dense capture of the scene after the clip's end, with the same noise."""
        spare, everything = [self.clip.truth(self.count)], Schedule([self.clip.wavelengths])
        return filled(next(thin(spare, everything, noise=self.noise, seed=self.seed + 2)).data)[0]

    @cached_property
    def links(self) -> dict[str, Links]:
        """The flows that each kind of guide image gives."""
        middle = self.clip.wavelengths[len(self.clip.wavelengths) // 2]
        shared = self._measured(Schedule([[middle]]), self.seed + 1)

        def shared_flow(*frames: Cube) -> Floats:
            first, second = (shared[frame.metadata["frame"]] for frame in frames)
            return band_flow(first, second, middle)

        return {
            "One band": Links(partial(band_flow, wavelength=middle)),
            "Shared band": Links(shared_flow),
            "Mosaic": Links(),
        }

    def _measured(self, schedule: Schedule, seed: int) -> list[Cube]:
        """Return the frames with their holes filled, as `restore` does, and with their index."""
        frames = islice(thin(self.clip, schedule, noise=self.noise, seed=seed), self.count)
        return [
            Cube(filled(cube.data)[0], cube.wavelengths, metadata=cube.metadata | {"frame": i})
            for i, cube in enumerate(frames)
        ]


@dataclass(eq=False)
class FrameStages:
    """One scored frame. Each stage is run when an experiment first asks for it."""

    video: MeasuredClip
    index: int

    @cached_property
    def truth(self) -> Floats:
        return self.video.clip.truth(self.index).data

    @cached_property
    def scored(self) -> Mask:
        """The moving pixels. They come from the truth, so they are the same for every method."""
        return self.video.clip.moving(self.index)

    @cached_property
    def window(self) -> dict[int, Cube]:
        needed = self.restorer().needs(self.index)
        return {i: frame for i, frame in enumerate(self.video.frames) if i in needed}

    @cached_property
    def registration(self) -> Registration:
        return self.registered(self.video.links["Mosaic"])

    @cached_property
    def training(self) -> Mask:
        return training_pixels(self.registration.moving, self.registration.drift)

    @cached_property
    def dictionary(self) -> SpectralDictionary:
        return learn_spectra(self.registration.data, self.training, seed=self.video.seed)

    @cached_property
    def spectral(self) -> Floats:
        """The frame after the spectral stage alone."""
        return self.spectral_stage(self.registration.data)

    @cached_property
    def restored(self) -> Floats:
        """The frame as ``method="sparse"`` returns it."""
        return next(islice(self.restorer().iterate(self.registration), 1, None))

    def restorer(self, **settings: Any) -> SparseRestorer:
        return SparseRestorer(self.video.layout, SparseSettings(seed=self.video.seed, **settings))

    def registered(self, links: Links) -> Registration:
        links.keep(self.window)
        return register(self.window, self.index, self.video.layout.wavelengths, links)

    def spectral_stage(self, data: Floats, **changes: Any) -> Floats:
        """Run `restore_spectra` as the method does, with some of its arguments changed."""
        usual: dict[str, Any] = {
            "dictionary": self.dictionary,
            "weights": band_weights(self.registration.steps),
            "where": self.registration.moving,
            "keep": self.registration.measured,
        }
        return restore_spectra(data, **(usual | changes))

    def scores(self, run: "Callable[[FrameStages], Variants]") -> Document:
        """Run an experiment, and return each variant's metrics."""
        return {k: self.score(v) if isinstance(v, np.ndarray) else v for k, v in run(self).items()}

    def score(self, estimate: Floats, std: Floats | None = None) -> dict[str, float]:
        """Return Equation 14 on the 0-255 scale and the spectral angle, over the moving pixels."""
        sums = tally(estimate, self.truth, std=std, mask=self.scored)
        scores = {"rmse": sums.rmse() * 255 / self.video.peak, "sam": sums.sam()}
        return scores if std is None else scores | {"coverage": sums.coverage()}


Variants: TypeAlias = Mapping[str, Floats | Mapping[str, float]]
"""For each variant, its estimate of the frame, or else its metrics."""

_FALSE_MOTION = 0.5  # pixels


@dataclass(frozen=True)
class Experiment:
    """One comparison.

    Attributes:
        title: Its heading in the report.
        summary: What the variants are.
        run: Gives them for a frame.
        published: The paper's mean RMSE for a variant, on its own recording.
    """

    title: str
    summary: str
    run: Callable[[FrameStages], Variants]
    published: Mapping[str, float] = field(default_factory=dict)


def _methods(stages: FrameStages) -> Variants:
    frames, grid = stages.video.frames, stages.video.layout.wavelengths
    fused = next(plan_restoration(frames, std=True, wavelengths=grid).restore(frames, stages.index))
    spread = estimate_std(stages.registration, stages.restored, stages.window.values())
    return {
        "Flow": stages.registration.data,
        "sparse": stages.score(stages.restored, spread),
        "fusion": stages.score(fused.data, fused.std),
    }


def _interpolation(stages: FrameStages) -> Variants:
    video, measured = stages.video, stages.registration.measured
    spline = interpolate_bands(video.frames[stages.index], video.layout.wavelengths)
    everywhere = np.ones(video.layout.shape, bool)
    spectra = learn_spectra(video.extra_cube, everywhere, seed=video.seed)
    patches = learn_patches(video.extra_cube, measured, everywhere, seed=video.seed)
    spectral = stages.spectral_stage(spline, dictionary=spectra, where=stages.scored)
    return {
        "Interpolation": spline,
        "Interpolation, restored": restore_bands(spectral, patches, stages.scored),
        "Flow": stages.registration.data,
        "Flow, restored": stages.restored,
    }


def _iterations(stages: FrameStages) -> Variants:
    estimates = {"Flow": stages.registration.data}
    for size in ATOMS:
        results = stages.restorer(patch_size=size).iterate(stages.registration)
        for number, estimate in enumerate(islice(results, 1, 4), 1):
            estimates[f"{size}x{size}, iteration {number}"] = estimate
    return estimates


def _volumetric(stages: FrameStages) -> Variants:
    registration = stages.registration

    def denoised(data: Floats) -> Floats:
        sigma = np.nan_to_num(tally(data, stages.truth, mask=stages.scored).rmse())
        result = denoise_volume(
            data, stages.training, registration.moving, sigma, seed=stages.video.seed
        )
        result[..., registration.measured] = data[..., registration.measured]
        return result

    first, second = denoised(registration.data), denoised(stages.spectral)
    return {
        "Flow": registration.data,
        "Spectral": stages.spectral,
        "Spectral + spatial": stages.restored,
        "K-SVD": first,
        "Spectral + K-SVD": second,
        "Spectral + K-SVD + spectral": stages.spectral_stage(second),
        "K-SVD + spectral": stages.spectral_stage(first),
    }


def _flow(stages: FrameStages) -> Variants:
    video, index = stages.video, stages.index
    other = index + 1 if index + 1 < video.count else index - 1
    scores = {}
    for name, links in video.links.items():
        scores[name] = stages.score(stages.registered(links).data)
        flow = links.between((index, other), (video.frames[index], video.frames[other])).flow
        if isinstance(video.clip, ComposedClip):
            misses = np.linalg.norm(flow - video.clip.flow(index, other), axis=-1)
            scores[name]["flow_error"] = float(misses[stages.scored].mean())
        if not stages.scored.all():
            steps = np.linalg.norm(flow[~stages.scored], axis=-1)
            scores[name]["false_motion"] = float(np.mean(steps > _FALSE_MOTION))
    return scores


def _equations(stages: FrameStages) -> Variants:
    data = stages.registration.data
    return {
        "Flow": data,
        "Equation 9": stages.spectral_stage(data, weights=np.ones(data.shape[2]), median_mix=0),
        "Equation 10": stages.spectral_stage(data, median_mix=0),
        "Equation 11": stages.spectral,
    }


def _learning(stages: FrameStages) -> Variants:
    registration, seed = stages.registration, stages.video.seed
    data = registration.data
    static = training_pixels(registration.moving, registration.drift, tracked=False)
    dictionaries = {
        "Online": stages.dictionary,
        "K-SVD": learn_spectra(data, stages.training, learner="ksvd", seed=seed),
        "Online, static pixels only": learn_spectra(data, static, seed=seed),
        "K-SVD, static pixels only": learn_spectra(data, static, learner="ksvd", seed=seed),
    }
    return {name: stages.spectral_stage(data, dictionary=d) for name, d in dictionaries.items()}


EXPERIMENTS = {
    "methods": Experiment(
        "The two methods",
        "Registration alone, and both methods of restore with their defaults.",
        _methods,
        {"Flow": 16.72, "sparse": 5.42},
    ),
    "interpolation": Experiment(
        "Interpolation against flow (Table 1)",
        "Interpolation is restored with dictionaries from an extra dense cube: the frame after "
        "the clip's last, which shows the same scene and is not scored.",
        _interpolation,
        {
            "Interpolation": 27.76,
            "Interpolation, restored": 8.22,
            "Flow": 14.47,
            "Flow, restored": 4.54,
        },
    ),
    "iterations": Experiment(
        "Iterations and patch sizes (Table 2)",
        "Both stages are repeated with the same dictionaries.",
        _iterations,
        {
            "Flow": 16.34,
            "3x3, iteration 1": 5.14,
            "3x3, iteration 2": 5.34,
            "3x3, iteration 3": 5.57,
            "5x5, iteration 1": 5.18,
            "5x5, iteration 2": 5.43,
            "5x5, iteration 3": 5.64,
        },
    ),
    "volumetric": Experiment(
        "Volumetric K-SVD (Table 3)",
        "K-SVD denoises blocks of 4x4x4, and is told the true RMSE of its input as the noise.",
        _volumetric,
        {
            "Flow": 16.72,
            "Spectral": 6.59,
            "Spectral + spatial": 5.42,
            "K-SVD": 12.43,
            "Spectral + K-SVD": 7.31,
            "Spectral + K-SVD + spectral": 6.70,
            "K-SVD + spectral": 6.64,
        },
    ),
    "flow": Experiment(
        "What the flow is found on (Figure 5)",
        "Registration alone, by flow on each frame's middle band, on an extra band that every "
        "frame shares, or on the spatio-spectral mosaic.",
        _flow,
    ),
    "equations": Experiment(
        "Equations 9, 10 and 11",
        "The spectral stage alone: plain, with the weights W, and with the median too.",
        _equations,
    ),
    "learning": Experiment(
        "Learning the spectral dictionary",
        "The spectral stage alone. By default it learns from consistently tracked pixels as well "
        "as from the paper's static ones.",
        _learning,
    ),
}


def run_video_benchmark(
    sources: Sequence[Sequence[Path]],
    out: Path,
    settings: ClipSettings,
    *,
    experiments: Sequence[str] = (),
    every: int = 1,
    peak: float | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Run experiments on some clips, and write a report to `out`. An interrupted run resumes.

    Args:
        sources: For each clip, a dense video's folder, or a background and a foreground still.
        out: The report's folder.
        settings: How the clips are made and measured. Each clip's seed is one more than the last's.
        experiments: Keys of `EXPERIMENTS`. By default, all.
        every: Score one frame in this many.
        peak: The value that counts as 255. By default 1, or the largest value of a clip in counts.
        overwrite: Whether to replace a finished report.
        progress: Told of each experiment on each frame.

    Returns:
        What ``results.json`` holds.
    """
    if unknown := [name for name in experiments if name not in EXPERIMENTS]:
        raise InputError(f"There is no experiment {unknown[0]!r}. Choose {', '.join(EXPERIMENTS)}.")
    chosen = {k: v for k, v in EXPERIMENTS.items() if k in experiments or not experiments}
    if not sources:
        raise InputError(
            "There is no clip to test. Give the folder of a dense video, with a cube for each "
            "frame, or two still cubes as --compose BACKGROUND FOREGROUND."
        )
    check_peak(1 if peak is None else peak)
    report = ReportFolder(out, overwrite=overwrite)
    videos: list[MeasuredClip] = []
    for number, paths in enumerate(sources):
        name = " over ".join(path.resolve().stem for path in reversed(paths))
        name += f" ({number + 1})" if any(name == other.name for other in videos) else ""
        own = replace(settings, seed=settings.seed + number)
        videos.append(MeasuredClip(name, open_clip(paths, own, spare=1), own, peak))

    frames = {v.name: range(min(every, v.count) // 2, v.count, every) for v in videos}
    steps, done = len(chosen) * sum(map(len, frames.values())), 0
    rows: list[dict[str, Any]] = []
    clips = {}
    for video in videos:
        scored = []
        for stages in (FrameStages(video, index) for index in frames[video.name]):
            if stages.scored.any():
                scored.append(stages.index)
            for name in chosen if stages.index in scored else ():
                place = {"experiment": name, "frame": stages.index}
                measure = partial(stages.scores, EXPERIMENTS[name].run)
                for variant, scores in report.cached(video.describe() | place, measure).items():
                    rows.append({"clip": video.name, **place, "variant": variant, **scores})
                progress(done := done + 1, steps)
        if not scored:
            raise InputError(f"Nothing moves in {video.name}, and only moving pixels are scored.")
        clips[video.name] = video.describe() | {"scored": scored}

    shown = ("title", "summary", "published")
    clip_means = group_means(rows, ("experiment", "variant", "clip"), METRICS, skip_missing=True)
    document = {
        "protocol": "video",
        "version": __version__,
        "sources": [[path.resolve().name for path in paths] for paths in sources],
        "staging": asdict(settings) | {"every": every},
        "sparse": asdict(FrameStages(videos[0], 0).restorer().settings),
        "clips": clips,
        "experiments": {k: {key: vars(v)[key] for key in shown} for k, v in chosen.items()},
        "results": rows,
        "clip_means": clip_means,
        "means": group_means(clip_means, ("experiment", "variant"), METRICS, skip_missing=True),
    }
    report.write(markdown_blocks(document), rows, document)
    return document


METRICS = {
    "rmse": "RMSE",
    "sam": "SAM (degrees)",
    "coverage": "90% coverage",
    "flow_error": "Flow error (pixels)",
    "false_motion": "Static share seen to move",
}


def experiment_table(document: Document, experiment: str) -> list[list[str]]:
    """Return a row for each variant: its RMSE on each clip, its means, and the paper's RMSE."""
    clips = list(document["clips"]) if len(document["clips"]) > 1 else []
    means = [row for row in document["means"] if row["experiment"] == experiment]
    metrics = [name for name in METRICS if any(row.get(name) is not None for row in means)]
    published = document["experiments"][experiment]["published"]
    by_clip = {
        (row["variant"], row["clip"]): row.get("rmse")
        for row in document["clip_means"]
        if row["experiment"] == experiment
    }
    table = [["Variant", *clips, *map(METRICS.__getitem__, metrics)]]
    table[0] += ["Paper's RMSE"] if published else []
    for row in means:
        values = [by_clip.get((row["variant"], clip)) for clip in clips]
        values += [row.get(name) for name in metrics]
        values += [published.get(row["variant"])] if published else []
        table.append([row["variant"], *("" if x is None else f"{x:.2f}" for x in values)])
    return table


def markdown_blocks(document: Document) -> Iterator[str]:
    """Yield the headings, paragraphs and tables of the report."""
    yield "# Video restoration: the experiments of Mian and Hartley"
    yield (
        "RMSE is on the 0-255 scale, over every band of the moving pixels. Figures are means over "
        "the scored frames, then over the clips. The paper's are from its own recording, so "
        "compare their order and not their size."
    )
    if any(clip["composed"] for clip in document["clips"].values()):
        yield (
            "A composed clip is not a recording: an oval cut from one measured still moves over "
            "another, with no shadows, reflections or motion blur."
        )
    for name, experiment in document["experiments"].items():
        yield f"## {markdown_text(experiment['title'])}"
        yield markdown_text(experiment["summary"])
        yield markdown_table(experiment_table(document, name))
    yield "## Conditions"
    yield f"bandlift {document['version']}. `results.json` holds every setting and checksum."
    table = [["Clip", "Source", "Size", "Frames", "Scored", "Cycle", "Noise", "Peak", "Seed"]]
    for name, clip in document["clips"].items():
        source = "composed" if clip["composed"] else "dense video"
        size, scored = "{} x {}".format(*clip["size"]), ", ".join(map(str, clip["scored"]))
        measured = len(clip["schedule"]), f"{clip['noise']:.3g}", f"{clip['peak']:g}", clip["seed"]
        table.append([name, source, size, clip["frames"], scored, *map(str, measured)])
    yield markdown_table(table)

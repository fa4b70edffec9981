"""Which scenes train a model for each test scene, and that no copy of that scene is among them."""

import hashlib
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import permutations
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.errors import InputError, some_of
from bandlift.evaluation._protocols.photo.protocols import (
    Protocol,
    SceneFile,
    find_scenes,
    name_key,
)
from bandlift.formats._output import read_json
from bandlift.formats._sheets import read_text

Finder = Callable[[str], SceneFile]

_TESTS_PER_DOMAIN = 3
_LAST_CHALLENGE_TRAINING_SCENE = 900


@dataclass(frozen=True)
class Trial:
    """One test scene, the scenes that its models learn from, and its row of the report."""

    test: SceneFile
    training: tuple[SceneFile, ...]
    group: str

    def describe(self) -> dict[str, Any]:
        """Return the trial as a split file holds it."""
        training = [scene.name for scene in self.training]
        return {"group": self.group, "test": self.test.name, "training": training}


@dataclass(frozen=True, kw_only=True)
class Split:
    """How the user wants the scenes split. The defaults follow the protocol.

    Attributes:
        rule: ``"random"`` draws scenes by the seed, and ``"next"`` takes them in order of name.
            Anything else is the path of a ``results.json``, whose split is repeated.
        tests: The scenes to test. The others may still train.
        training: The scenes that train every model, in place of the rule's.
        pairs: For tests across domains, each (test domain, training domain).
    """

    rule: str = "random"
    tests: Sequence[str] = ()
    training: Sequence[str] = ()
    pairs: Sequence[tuple[str, str]] = ()


def plan_trials(
    protocol: Protocol, folders: Sequence[Path], split: Split, *, seed: int, must_train: bool
) -> list[Trial]:
    """Return a protocol's trials. A scene's training set does not depend on what else is tested."""
    scenes, place = _scenes_in(folders, protocol), " and ".join(map(str, folders))
    find = cache(partial(scene_named, scenes, place))
    named, count = list(dict.fromkeys(map(find, split.tests))), protocol.training_scenes

    def ordered(pool: list[SceneFile], salt: str) -> list[SceneFile]:
        rng = np.random.default_rng([seed, zlib.crc32(name_key(salt).encode())])
        return pool if split.rule == "next" else [pool[n] for n in rng.permutation(len(pool))]

    if split.rule not in ("random", "next"):
        trials = _recorded(Path(split.rule), find)
    elif protocol.design == "scenes":
        if must_train and not split.training and len(scenes) <= count:
            raise InputError(
                f"Found {len(scenes)} of the {count + 1} scenes that one test needs in {place}. "
                f"Get more from {protocol.dataset.address}, or name the training scenes (--train)."
            )
        others = {scene: scenes[at + 1 :] + scenes[:at] for at, scene in enumerate(scenes)}
        trials = [Trial(s, tuple(ordered(others[s], s.name)[:count]), s.name) for s in scenes]
    elif protocol.design == "challenge":
        trials = _challenge(scenes, folders[0], find)
    else:
        names = dict.fromkeys(scene.domain for scene in scenes)
        domains = {n or "all": ordered([s for s in scenes if s.domain == n], n) for n in names}
        trials = list(_among_domains(protocol, domains, named, split.pairs))

    if untested := [scene for scene in named if all(scene != trial.test for trial in trials)]:
        raise InputError(f"{untested[0].name} is not a test scene of this split. Name another.")
    if named:
        trials = [trial for trial in trials if trial.test in named]
    if split.training:
        given = tuple(dict.fromkeys(map(find, split.training)))
        trials = [replace(t, training=given) for t in trials if named or t.test not in given]
    if not trials:
        raise InputError(f"No scene in {place} is left to test. Add some, or train on fewer.")
    if must_train and (untrained := [trial.test for trial in trials if not trial.training]):
        raise InputError(
            f"There is no scene to train on for {untrained[0].path}. The folder should hold "
            f"{protocol.dataset.layout}."
        )
    return trials


def scene_named(scenes: Sequence[SceneFile], place: str, name: str) -> SceneFile:
    """Return the scene of this name, however it is spelt. `place` is for the message."""
    found = [scene for scene in scenes if scene.name == name] or [
        scene for scene in scenes if name_key(name) in map(name_key, (scene.name, scene.path.stem))
    ]
    if len(found) != 1:
        raise InputError(
            f"There is {'more than one' if found else 'no'} scene {name!r} in {place}. "
            f"Choose from {some_of([scene.name for scene in found or scenes], most=40)}."
        )
    return found[0]


def _scenes_in(folders: Sequence[Path], protocol: Protocol) -> list[SceneFile]:
    """Return the scenes, each with a name of its own. Those of several folders go by name."""
    by_name: dict[str, SceneFile] = {}
    places: Sequence[Path | None] = folders or [None]  # with none, it says where to get the data
    for folder in places:
        for scene in find_scenes(protocol.dataset, folder):
            if protocol.design in ("within", "across") and scene.domain:
                scene = replace(scene, name=f"{scene.domain}/{scene.name}")
            if (first := by_name.setdefault(scene.name, scene)) != scene:
                raise InputError(
                    f"{first.path} and {scene.path} are both the scene {scene.name}. "
                    "Move one out of the folder."
                )
    return [by_name[name] for name in (sorted(by_name) if len(folders) > 1 else by_name)]


def _among_domains(
    protocol: Protocol,
    domains: dict[str, list[SceneFile]],
    named: list[SceneFile],
    given: Sequence[tuple[str, str]],
) -> Iterator[Trial]:
    """Across domains, take the pairs given, or else the paper's, or if those are absent all."""
    pairs = {domain: (domain, domain) for domain in domains}
    if protocol.design == "across":
        pairs = {name_key(" from ".join(pair)): pair for pair in permutations(domains, 2)}
        wanted = [name_key(" from ".join(pair)) for pair in given]
        if not pairs or not set(wanted) <= set(pairs):
            raise InputError(
                "A test across domains needs two different subfolders, and the domains here are "
                f"{', '.join(domains)}. Sort the scenes into subfolders, and name two with --pair."
            )
        published = [key for key in map(name_key, protocol.published) if key in pairs]
        pairs = {key: pairs[key] for key in wanted or published or pairs}
    for target, source in pairs.values():
        chosen = [scene for scene in domains[target] if scene in named]
        for scene in chosen if named else domains[target][:_TESTS_PER_DOMAIN]:
            training = [other for other in domains[source] if other != scene]
            group = target if target == source else f"{target} from {source}"
            yield Trial(scene, tuple(training[: protocol.training_scenes]), group)


def _challenge(scenes: list[SceneFile], folder: Path, find: Finder) -> list[Trial]:
    """Follow the lists in split_txt, or else folders named Valid, or else the scenes' numbers."""

    def listed(kind: str) -> list[str]:
        path = folder / "split_txt" / f"{kind}_list.txt"
        return read_text(path).replace(".mat", "").split() if path.is_file() else []

    def number(scene: SceneFile) -> int:
        return int(("0", *re.findall(r"\d+$", scene.name))[-1])

    tests = list(dict.fromkeys(map(find, listed("valid"))))
    tests = tests or [scene for scene in scenes if name_key(scene.domain).startswith("valid")]
    tests = tests or [scene for scene in scenes if number(scene) > _LAST_CHALLENGE_TRAINING_SCENE]
    if not tests:
        raise InputError(f"{folder} has no validation scenes. Add ARAD_1K_0901.mat to 0950.mat.")
    names = set(listed("train")) or {scene.name for scene in scenes if scene not in tests}
    training = tuple(scene for scene in scenes if scene.name in names)
    return [Trial(scene, training, "validation") for scene in tests]


def _recorded(path: Path, find: Finder) -> list[Trial]:
    form = '{"split": [{"test": NAME, "training": [NAME, ...]}, ...]}'
    if not path.is_file():
        raise InputError(f"There is no split {path}. Give random, next, or a JSON file: {form}.")
    try:
        trials = [
            Trial(find(t["test"]), tuple(map(find, t["training"])), str(t.get("group", t["test"])))
            for t in read_json(path)["split"]
        ]
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a split. Give it the form {form}.") from error
    return list(dict.fromkeys(trials))


# Recognising a scene by its content, so that no renamed copy of a test scene can train

_THUMBNAIL = (12, 12, 4)
_SAME_PICTURE = 0.9999  # the correlation of two thumbnails
_SAMPLED_SPECTRA = 1024
_FEWEST_SHARED = 16


@dataclass(frozen=True)
class Fingerprint:
    """What identifies a scene.

    Attributes:
        checksum: Of its exact values.
        thumbnail: Its coarse variation, which survives rounding, resizing and a change of scale.
        sample: The lowest hashes of its distinct spectra, which survive cropping.
    """

    checksum: str
    thumbnail: list[float]
    sample: list[int]

    def matches(self, other: "Fingerprint") -> bool:
        """Whether one scene is a copy of the other, perhaps turned, mirrored or cropped."""
        likeness = np.max(self._orientations @ other._orientations[0])
        if self.checksum == other.checksum or likeness > _SAME_PICTURE:
            return True
        # Each sample holds every hash up to its last, so compare them up to the lower of those.
        limit = min(self.sample[-1], other.sample[-1])
        first, second = (hashes[hashes <= limit] for hashes in (self._hashes, other._hashes))
        shared = len(np.intersect1d(first, second, assume_unique=True))
        return shared >= max(_FEWEST_SHARED, min(len(first), len(second)) / 4)

    @cached_property
    def _orientations(self) -> Floats:
        picture = np.reshape(self.thumbnail, _THUMBNAIL)
        turns = [np.rot90(side, turn) for side in (picture, picture[::-1]) for turn in range(4)]
        return np.reshape(turns, (8, -1))

    @cached_property
    def _hashes(self) -> Array:
        return np.array(self.sample)


def take_fingerprint(data: Floats) -> dict[str, Any]:
    """Return the fields of a `Fingerprint` for float32 values (rows, columns, bands)."""
    values = np.nan_to_num(np.ascontiguousarray(data), posinf=0, neginf=0)
    parts = np.array_split(values, _THUMBNAIL[2], axis=2)
    coarse = np.dstack([part.mean(axis=2) for part in parts])
    thumbnail = cv2.resize(coarse, _THUMBNAIL[:2], interpolation=cv2.INTER_AREA)
    variation = thumbnail - thumbnail.mean(axis=(0, 1))
    length = np.linalg.norm(variation)
    is_flat = length <= 1e-4 * np.linalg.norm(thumbnail)
    multipliers = np.random.default_rng(0).integers(2**63, size=values.shape[2], dtype=np.uint64)
    hashes = np.concatenate([row.view(np.uint32) @ (2 * multipliers + 1) for row in values])
    return {
        "checksum": hashlib.sha256(values.data).hexdigest()[:16],
        "thumbnail": (0 * variation if is_flat else variation / length).ravel().tolist(),
        "sample": np.unique(hashes >> 16)[:_SAMPLED_SPECTRA].tolist(),
    }


def check_unseen(trials: Sequence[Trial], fingerprint: Callable[[SceneFile], Fingerprint]) -> None:
    """Refuse a trial whose test scene, or any copy of it, is among its training scenes."""
    for trial in trials:
        for scene in trial.training:
            if scene == trial.test:
                raise InputError(
                    f"{scene.path} is both the test scene and a training scene, which would "
                    "flatter every method. Leave it out of the training scenes."
                )
            if fingerprint(trial.test).matches(fingerprint(scene)):
                raise InputError(
                    f"The test scene {trial.test.path} and its training scene {scene.path} show "
                    "the same picture, which would flatter every method. Move one of them away."
                )

"""Which scenes train a model for each test scene."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from bandlift.errors import InputError
from bandlift.evaluation._protocols.photo.datasets import SceneFile, find_scenes, name_key
from bandlift.evaluation._protocols.photo.protocols import Protocol
from bandlift.formats._documents import read_json
from bandlift.formats._tables.cells import read_text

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
    protocol: Protocol, folder: Path | None, split: Split, *, seed: int, must_train: bool
) -> list[Trial]:
    """Return a protocol's trials. A scene's training set does not depend on what else is tested."""
    scenes = _uniquely_named(find_scenes(protocol.dataset, folder), protocol)
    assert folder is not None
    named = list(dict.fromkeys(scene_named(scenes, name, folder) for name in split.tests))

    def ordered(pool: Sequence[SceneFile], salt: str) -> list[SceneFile]:
        if split.rule == "next":
            return list(pool)
        rng = np.random.default_rng([seed, zlib.crc32(name_key(salt).encode())])
        return [pool[index] for index in rng.permutation(len(pool))]

    if split.rule not in ("random", "next"):
        trials = _recorded(Path(split.rule), scenes, folder)
    elif protocol.design == "scenes":
        trials = list(_among_scenes(protocol, scenes, ordered))
        if must_train and not split.training and len(scenes) <= protocol.training_scenes:
            raise InputError(
                f"{folder} holds {len(scenes)} of the {protocol.training_scenes + 1} scenes that "
                f"one test needs. Get more from {protocol.dataset.address}, or name the training "
                "scenes with --train."
            )
    elif protocol.design == "challenge":
        trials = _challenge(scenes, folder)
    else:
        trials = list(_among_domains(protocol, scenes, named, split.pairs, ordered, folder))

    if untested := [scene for scene in named if all(scene != trial.test for trial in trials)]:
        raise InputError(f"{untested[0].name} is not a test scene of this split. Name another.")
    if named:
        trials = [trial for trial in trials if trial.test in named]
    if split.training:
        given = tuple(dict.fromkeys(scene_named(scenes, name, folder) for name in split.training))
        trials = [replace(t, training=given) for t in trials if named or t.test not in given]
    if not trials:
        raise InputError(f"No scene in {folder} is left to test. Add some, or train on fewer.")
    if must_train and (untrained := [trial.test for trial in trials if not trial.training]):
        raise InputError(
            f"{folder} has no scene to train on for {untrained[0].path}. It should hold "
            f"{protocol.dataset.layout}."
        )
    return trials


def scene_named(scenes: Sequence[SceneFile], name: str, place: object) -> SceneFile:
    """Return the scene of this name, however it is spelt."""
    found = [scene for scene in scenes if scene.name == name] or [
        scene
        for scene in scenes
        if name_key(name) in (name_key(scene.name), name_key(scene.path.stem))
    ]
    if len(found) != 1:
        choices = [scene.name for scene in found or scenes]
        raise InputError(
            f"There is {'more than one' if found else 'no'} scene {name!r} in {place}. "
            f"Choose from {', '.join(choices[:40])}{'...' if len(choices) > 40 else '.'}"
        )
    return found[0]


def _uniquely_named(scenes: list[SceneFile], protocol: Protocol) -> list[SceneFile]:
    if protocol.design in ("within", "across"):
        scenes = [replace(s, name=f"{s.domain}/{s.name}".removeprefix("/")) for s in scenes]
    by_name: dict[str, SceneFile] = {}
    for scene in scenes:
        first = by_name.setdefault(scene.name, scene)
        if first != scene:
            raise InputError(
                f"{first.path} and {scene.path} are both the scene {scene.name}. "
                "Move one out of the folder."
            )
    return scenes


_Ordering = Callable[[Sequence[SceneFile], str], list[SceneFile]]


def _among_scenes(
    protocol: Protocol, scenes: list[SceneFile], ordered: _Ordering
) -> Iterator[Trial]:
    for at, scene in enumerate(scenes):
        others = ordered(scenes[at + 1 :] + scenes[:at], scene.name)
        yield Trial(scene, tuple(others[: protocol.training_scenes]), scene.name)


def _among_domains(
    protocol: Protocol,
    scenes: list[SceneFile],
    named: list[SceneFile],
    pairs: Sequence[tuple[str, str]],
    ordered: _Ordering,
    folder: Path,
) -> Iterator[Trial]:
    domains = {
        domain or "all": ordered([scene for scene in scenes if scene.domain == domain], domain)
        for domain in dict.fromkeys(scene.domain for scene in scenes)
    }
    if protocol.design == "within":
        pairs = [(domain, domain) for domain in domains]
    else:
        pairs = _domain_pairs(protocol, list(domains), pairs, folder)
    for target, source in pairs:
        chosen = [scene for scene in domains[target] if scene in named]
        for scene in chosen if named else domains[target][:_TESTS_PER_DOMAIN]:
            training = [other for other in domains[source] if other != scene]
            group = target if target == source else f"{target} from {source}"
            yield Trial(scene, tuple(training[: protocol.training_scenes]), group)


def _domain_pairs(
    protocol: Protocol, domains: list[str], given: Sequence[tuple[str, str]], folder: Path
) -> list[tuple[str, str]]:
    """Return the pairs given, or else the paper's, or if those domains are absent every pair."""
    possible = {name_key(" from ".join(pair)): pair for pair in permutations(domains, 2)}
    wanted = [name_key(" from ".join(pair)) for pair in given]
    if not possible or not set(wanted) <= set(possible):
        raise InputError(
            f"A test across domains needs two different subfolders of {folder}, whose domains are "
            f"{', '.join(domains)}. Sort the scenes into subfolders, and name two with --pair."
        )
    published = [name_key(group) for group in protocol.published if name_key(group) in possible]
    return [possible[key] for key in dict.fromkeys(wanted or published or possible)]


def _challenge(scenes: list[SceneFile], folder: Path) -> list[Trial]:
    """Follow the lists in split_txt, or else folders named Valid, or else the scenes' numbers."""
    training_list, test_list = (folder / "split_txt" / f"{n}_list.txt" for n in ("train", "valid"))

    def is_numbered_as_validation(scene: SceneFile) -> bool:
        return int(("0", *re.findall(r"\d+$", scene.name))[-1]) > _LAST_CHALLENGE_TRAINING_SCENE

    if test_list.is_file():
        tests = [
            scene_named(scenes, name, folder) for name in dict.fromkeys(_listed_names(test_list))
        ]
    else:
        tests = [scene for scene in scenes if name_key(scene.domain).startswith("valid")]
        tests = tests or [scene for scene in scenes if is_numbered_as_validation(scene)]
    if not tests:
        raise InputError(
            f"{folder} holds no validation scenes. Add ARAD_1K_0901.mat to ARAD_1K_0950.mat."
        )
    if training_list.is_file():
        listed = set(_listed_names(training_list))
        training = tuple(scene for scene in scenes if scene.name in listed)
    else:
        training = tuple(scene for scene in scenes if scene not in tests)
    return [Trial(scene, training, "validation") for scene in tests]


def _recorded(path: Path, scenes: list[SceneFile], folder: Path) -> list[Trial]:
    form = '{"split": [{"test": NAME, "training": [NAME, ...]}, ...]}'
    if not path.is_file():
        raise InputError(f"There is no split {path}. Give random, next, or a JSON file: {form}.")
    by_name = {scene.name: scene for scene in scenes}

    def find(name: str) -> SceneFile:
        return by_name.get(name) or scene_named(scenes, name, folder)

    try:
        trials = [
            Trial(find(t["test"]), tuple(map(find, t["training"])), str(t.get("group", t["test"])))
            for t in read_json(path)["split"]
        ]
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a split. Give it the form {form}.") from error
    return list(dict.fromkeys(trials))


def _listed_names(path: Path) -> list[str]:
    """Return the scenes that a text file lists, one to a line, without a ``.mat`` suffix."""
    return [line.removesuffix(".mat") for line in read_text(path).split()]

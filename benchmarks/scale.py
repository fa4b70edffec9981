"""Batches and clusters: cost at ten times the usual size, overhead, and the gain from workers.

Run: python benchmarks/scale.py PART..., with parts from pixels, photos, frames, workers, storage
and manifest. Scenes come from CAVE in BANDLIFT_DATA. Each part needs up to 7 GB of scratch space.
Every measurement has a fresh process, and leaves out that process's start-up unless it says not.
"""

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil
from _measure import Cost, cave_scene, isolated, run_parts

import bandlift
from bandlift.batch._manifest import MANIFEST, Manifest
from bandlift.batch._photos import name_cubes, recover_files
from bandlift.batch._video import restore_files
from bandlift.video.schedule import Schedule
from bandlift.video.simulation import compose, thin


def _warm_up(function: Callable[..., Any], source: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        function(source, scratch)


def run(function: Callable[..., Any], source: Path, small: Path, **options: Any) -> Cost:
    """Measure one call that fills a folder, after the same call on a small input."""
    with tempfile.TemporaryDirectory() as out:
        return isolated(
            partial(function, source, out, **options), partial(_warm_up, function, small)
        )


def compare(what: str, first: Cost, second: Cost, times: float = 1) -> None:
    wall, cpu = second.wall / first.wall / times, second.cpu / first.cpu / times
    print(f"{what}: {wall:.2f} times ({cpu:.2f} in CPU time)")


def picture(rows: int, columns: int) -> np.ndarray:
    """Return a tiled scene as 8-bit BGR."""
    tile = np.rint(255 * bandlift.render(cave_scene("flowers"))[..., ::-1]).astype(np.uint8)
    return np.tile(tile, (-(-rows // 512), -(-columns // 512), 1))[:rows, :columns]


def jpeg(folder: Path, rows: int, columns: int) -> Path:
    cv2.imwrite(str(path := folder / f"{rows}.jpg"), picture(rows, columns))
    return path


def small_photos(folder: Path, count: int, suffix: str = ".png") -> Path:
    """Write 128 x 128 crops. Equal highlights let PNGs share one look-up table: the worst case."""
    (folder := folder / f"{count}{suffix}s").mkdir()
    whole, rng = picture(512, 512), np.random.default_rng(0)
    for number, (y, x) in enumerate(rng.integers(0, 384, (count, 2))):
        crop = whole[y : y + 128, x : x + 128].copy()
        crop[:2] = 250
        cv2.imwrite(str(folder / f"{number:04d}{suffix}"), crop)
    return folder


def clip(folder: Path, count: int, side: int) -> Path:
    """Write frames of 31 bands over a cycle of 6. The motion turns back every 30 frames."""
    middle = slice(256 - side // 2, 256 + side // 2)
    stills = (cave_scene(name).window(middle, middle) for name in ("oil_painting", "pompoms"))
    moving = compose(*stills, 31, speed=side / 100)
    dense = list(moving)
    swinging = (dense[30 - abs(number % 60 - 30)] for number in range(count))
    frames = thin(swinging, Schedule.interleaved(moving.wavelengths, 6), noise=0.002)
    for number, frame in enumerate(frames):
        bandlift.write_cube(frame, folder / f"{count}x{side}" / f"{number:04d}.hdr")
    return folder / f"{count}x{side}"


def pixels(folder: Path) -> None:
    """One photo of 12 and of 120 MP. To spare the disk, 7 bands are kept and no error bars."""
    options = {"std": False, "reduction": bandlift.Reduction(bands=range(400, 701, 50))}
    small, costs = jpeg(folder, 64, 64), []
    for size, shape in ((12, (3000, 4000)), (120, (9600, 12500))):
        costs.append(run(recover_files, jpeg(folder, *shape), small, **options))
        print(f"{size} MP, each megapixel: {costs[-1].per(size)}")
    compare("Time per pixel at 120 MP", *costs, times=10)


def _plain_loop(source: Path, out: str) -> None:
    for photo in sorted(source.iterdir()):
        bandlift.recover(photo, out=Path(out, f"{photo.stem}.hdr"), std=True)


def photos(folder: Path) -> None:
    """100 and 1,000 small photos, and the same calls in a plain loop."""
    small, sources = small_photos(folder, 2), {n: small_photos(folder, n) for n in (100, 1000)}
    costs = {count: run(recover_files, source, small) for count, source in sources.items()}
    for count, spent in costs.items():
        print(f"{count} PNGs, each: {spent.per(count)}")
    compare("Time per photo at 1,000", costs[100], costs[1000], times=10)
    compare("1,000 PNGs against a loop", run(_plain_loop, sources[1000], small), costs[1000])
    jpegs = small_photos(folder, 100, ".jpg")
    loop, batch = (run(function, jpegs, small) for function in (_plain_loop, recover_files))
    print(f"100 JPEGs, each: {batch.per(100)}")
    compare("100 JPEGs against a loop", loop, batch)


def frames(folder: Path) -> None:
    """30 and 300 frames of 256 x 256, with error bars."""
    small, costs = clip(folder, 6, 64), []
    for count in (30, 300):
        costs.append(run(restore_files, clip(folder, count, 256), small))
        print(f"{count} frames, each: {costs[-1].per(count)}")
    compare("Time per frame at 300", *costs, times=10)


def _restore_on_workers(source: Path, out: str, workers: int) -> None:
    spent: dict[int, float] = {}

    def watch(done: int, total: int) -> None:
        spent.update({p.pid: sum(p.cpu_times()[:2]) for p in psutil.Process().children()})

    restore_files(source, out, workers=workers, progress=watch)
    busiest = sorted(spent.values(), reverse=True)[:workers]
    print(f"  CPU of each worker: {', '.join(f'{seconds:.1f} s' for seconds in busiest)}")


def workers(folder: Path) -> None:
    """240 frames of 256 x 256 on one worker and on two, counting the cluster's start and end."""
    source, costs = clip(folder, 240, 256), []
    _warm_up(restore_files, clip(folder, 6, 64))
    for count in (1, 2):
        costs.append(isolated(partial(_restore_on_workers, source, folder / "out", count)))
        shutil.rmtree(folder / "out")
        print(f"{count} worker(s): {costs[-1].wall:.1f} s, {costs[-1].cpu:.1f} s of CPU to direct")
    print(f"Two workers against one: {costs[0].wall / costs[1].wall:.2f} times as fast")


def storage(folder: Path) -> None:
    """The time and the bytes of one 24 MP photo, by default and made smaller."""
    small, photo = jpeg(folder, 64, 64), jpeg(folder, 4000, 6000)
    choices: dict[str, dict[str, Any]] = {
        "default": {},
        "--bin 4 --storage uint16": {
            "reduction": bandlift.Reduction(binning=4),
            "storage": "uint16",
        },
    }
    for name, options in choices.items():
        job = partial(recover_files, photo, folder / "out", **options)
        spent = isolated(job, partial(_warm_up, recover_files, small))
        size = sum(file.stat().st_size for file in (folder / "out").iterdir())
        shutil.rmtree(folder / "out")
        print(f"24 MP, {name}: {size / 1e9:.2f} GB, {spent.per(1)}")


def _open_and_name(path: Path, count: int) -> None:
    sources = {f"/archive/herbarium/{number:07d}.jpg": "" for number in range(count)}
    assert len(name_cubes(sources, Manifest(path))) == count


def manifest(folder: Path) -> None:
    """What the directing process spends on each photo, and on a manifest of a million."""
    source, out, count = small_photos(folder, 1000), folder / "out", 1_000_000
    options = {"reduction": bandlift.Reduction(binning=16)}
    spent = isolated(partial(recover_files, source, out, workers=2, **options))
    print(f"Directing 1,000 photos on workers, with the scheduler: {spent.cpu:.1f} ms of CPU each")
    again = partial(recover_files, source, out, **options)
    print(f"Finding 1,000 photos up to date, each: {isolated(again, again).per(1000)}")
    line = (out / MANIFEST).read_text().partition("\n")[0] + "\n"
    line = line.replace(f"{source}/0000.png", "/archive/herbarium/@.jpg").replace('"0000.', '"@.')
    with (path := folder / MANIFEST).open("w") as file:
        file.writelines(line.replace("@", f"{number:07d}") for number in range(count))
    spent = isolated(partial(_open_and_name, path, count))
    print(f"Opening a manifest of a million, {path.stat().st_size / 1e6:.0f} MB: {spent.per(1)}")


if __name__ == "__main__":
    run_parts(pixels, photos, frames, workers, storage, manifest)

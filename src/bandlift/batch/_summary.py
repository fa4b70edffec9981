"""What a run did."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(repr=False)
class Summary:
    """What a run of `recover_files` or `restore_files` did.

    Attributes:
        folder: Where the cubes and the manifest are.
        names: Every cube that is now up to date, within the folder, in the order of the inputs.
        written: How many of them this run made.
        failed: Why each photo that has no up-to-date cube has none, by its path.
        passed_over: How many files were not photos.
        left_over: How many frames of an earlier, longer run of the clip remain past its end.
        removed: How many such frames `overwrite` deleted.
        assumptions: How many of the photos' new cubes rest on each set of assumptions.
        storage_error: The largest error that 16-bit storage added to a value in this run.
    """

    folder: Path
    names: list[str] = field(default_factory=list)
    written: int = 0
    failed: dict[str, str] = field(default_factory=dict)
    passed_over: int = 0
    left_over: int = 0
    removed: int = 0
    assumptions: Counter[str] = field(default_factory=Counter)
    storage_error: float | None = None

    @property
    def paths(self) -> list[Path]:
        """The path of every cube that is now up to date."""
        return [self.folder / name for name in self.names]

    @property
    def kept(self) -> int:
        """How many cubes were up to date already."""
        return len(self.names) - self.written

    def count(self, storage_error: float | None) -> None:
        """Count a cube that has been written."""
        self.written += 1
        if storage_error is not None:
            self.storage_error = max(storage_error, self.storage_error or 0)

    def describe(self) -> str:
        """Return the counts as sentences."""
        notes = (
            (self.kept, "Already up to date"),
            (len(self.failed), "Failed"),
            (self.passed_over, "Passed over, as not photos"),
            (self.left_over, "Kept, though past the clip's end"),
            (self.removed, "Removed, as past the clip's end"),
        )
        text = f"Wrote {self.written:,} cube{'' if self.written == 1 else 's'} to {self.folder}."
        text += "".join(f" {words}: {count:,}." for count, words in notes if count)
        for phrase, count in self.assumptions.most_common(1):
            which = "new cube" if count == self.written else f"of {count:,} new cubes"
            text += f" Each {which} is {phrase}"
        if self.storage_error is not None:
            text += f" Storing 16 bits changed no value by more than {self.storage_error:.2g}."
        return text

    def __repr__(self) -> str:
        return f"<Summary: {self.describe()}>"

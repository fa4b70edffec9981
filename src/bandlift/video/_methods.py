"""The table of video methods, and what each must offer."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, Protocol, cast

from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.video._clip import Frame, Layout

METHODS = {
    "fusion": "bandlift.video._fusion.restorer:FusionRestorer",
    "sparse": "bandlift.video.sparse._restorer:SparseRestorer",
}


class Restorer(Protocol):
    """A method at work on one clip. It is built as ``Class(layout, settings)``.

    Its class attribute ``Settings`` is a `CheckedSettings`, as for a photo method.

    Frames are asked for in ascending order, starting anywhere. A restorer may cache, but each
    result must depend on its window alone, so that a split run equals a plain one bit for bit.
    """

    def needs(self, index: int) -> range:
        """Return the frames that one result depends on.

        The range holds `index` and may overhang the clip. Neither end falls as `index` rises.
        """

    def restore(self, index: int, window: Mapping[int, Frame], *, std: bool) -> Cube:
        """Return every band of a frame, as new float32 arrays in the units of the input.

        `window` holds those frames of `needs(index)` that exist, by ascending index, and none
        after `index` if the layout is causal. The caller adds
        the metadata and the input's flags, and blanks the pixels that had no data.
        """


def make_restorer(method: str, layout: Layout, settings: Mapping[str, Any]) -> Restorer:
    """Return a method's restorer, or refuse a name or a setting that does not exist."""
    if method not in METHODS:
        raise InputError(f"There is no video method {method!r}. Choose {' or '.join(METHODS)}.")
    module, name = METHODS[method].split(":")
    restorer = getattr(import_module(module), name)
    return cast(Restorer, restorer(layout, restorer.Settings.of(method, settings)))

"""Reading HDF5 and netCDF: version 4, which is HDF5, and the classic version 3."""

from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array
from bandlift.errors import InputError
from bandlift.formats._libraries import hdf5_datasets, is_hdf5, open_hdf5
from bandlift.formats._opening import first_bytes
from bandlift.formats.cubes._conventions import Variable, plain, stored_by_convention
from bandlift.formats.cubes._stored import Request, Stored

_BARE_AXIS = "This is a netCDF dimension but not a netCDF variable"
_UNWRITTEN = 9.9e36  # netCDF fills floats that were never written with 9.97e36.


def load(path: Path, request: Request) -> Stored:
    """Open the cube among a file's variables, at any depth."""
    if first_bytes(path).startswith((b"CDF\x01", b"CDF\x02")):
        from scipy.io import netcdf_file

        file = request.resources.enter_context(netcdf_file(path, mmap=True))
        variables = {
            name: Variable(_Classic(file, name), variable._attributes, [*variable.dimensions])
            for name, variable in file.variables.items()
        }
        return stored_by_convention(path, variables, file._attributes, request)
    if not is_hdf5(path):
        raise InputError(f"{path} is not HDF5, or netCDF 3 or 4. Convert it, as with GDAL.")
    root = request.resources.enter_context(open_hdf5(path))
    variables = {name: _variable(dataset) for name, dataset in hdf5_datasets(root).items()}
    # In netCDF, an axis is a dataset that lists those which use it.
    axes = {variable.array: variable.axes for variable in variables.values()}
    for name, scale in list(variables.items()):
        for user, axis in scale.attributes.get("REFERENCE_LIST", []):
            axes[root[user]][axis] = scale.axes[0] = name.rpartition("/")[2]
        if str(scale.get("name")).startswith(_BARE_AXIS):
            del variables[name]
    return stored_by_convention(path, variables, _attributes(root), request)


def _variable(dataset: Any) -> Variable:
    attributes = _attributes(dataset)
    if dataset.dtype.kind == "f" and dataset.fillvalue > _UNWRITTEN:
        attributes.setdefault("_FillValue", dataset.fillvalue)
    labels = attributes.get("DIMENSION_LABELS", [""] * dataset.ndim)
    return Variable(dataset, attributes, [plain(label) or "" for label in labels])


def _attributes(item: Any) -> dict[str, Any]:
    """Ragged lists are left unread: none is needed, and a damaged one crashes the library."""
    ragged = {key: (item.attrs.get_id(key).dtype.metadata or {}).get("vlen") for key in item.attrs}
    return {key: item.attrs[key] for key in ragged if not isinstance(ragged[key], np.dtype)}


class _Classic:
    """A variable of netCDF 3. It holds no view of the mapped file, which could then not close."""

    def __init__(self, file: Any, name: str) -> None:
        self._file, self._name = file, name
        self.shape, self.dtype = file.variables[name].shape, file.variables[name].data.dtype

    def __getitem__(self, index: Any) -> Array:
        return np.array(self._file.variables[self._name].data[index])

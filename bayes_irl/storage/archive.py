"""A tree of values, arrays and labels in one netCDF file, with a version and a checksum."""

import hashlib
import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bayes_irl.data.argument_types import FilePath
from bayes_irl.data.arguments import as_path
from bayes_irl.errors import InputError
from bayes_irl.results.files import write_atomically
from bayes_irl.storage.labels import pack_index, unpack_index

FORMAT = "bayes_irl posterior"
FORMAT_VERSION = 5


def write_archive(
    path: FilePath, contents: dict[str, Any], readable: dict[str, xr.Dataset]
) -> None:
    """`contents` is what loading needs. The `readable` groups are for other tools."""
    arrays: dict[str, np.ndarray] = {}
    manifest = json.dumps(_pack(contents, "", arrays)).encode()
    arrays["manifest"] = np.frombuffer(manifest, np.uint8)
    # Arrays share their dimensions, since each new one takes as long to write as an array.
    stored = xr.Dataset(
        {
            name: ([f"axis_{axis}_of_{size}" for axis, size in enumerate(array.shape)], array)
            for name, array in arrays.items()
        }
    )
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "sha256": _digest(arrays)}
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=header), "archive": stored, **readable})
    squeezed = {name: {"zlib": True, "complevel": 1} for name in arrays if arrays[name].size > 999}
    content = tree.to_netcdf(engine="h5netcdf", encoding={"/archive": squeezed})
    write_atomically(path, bytes(content))


def read_archive(path: FilePath) -> tuple[dict[str, Any], int]:
    """The contents, and the version of their format."""
    path = as_path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give the path that `save` wrote to.")
    damaged = f"{path} is damaged, or is not a posterior that `save` wrote. Restore it from a copy."
    try:
        tree = xr.load_datatree(path, engine="h5netcdf", decode_cf=False)
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except Exception as error:  # HDF5 reports damage with errors of many types
        raise InputError(damaged) from error
    version = tree.attrs.get("format_version")
    if tree.attrs.get("format") != FORMAT or not isinstance(version, int | np.integer):
        raise InputError(damaged)
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this bayes_irl reads up to version "
            f"{FORMAT_VERSION}. Upgrade bayes_irl to open it."
        )
    stored = tree["archive"].data_vars if "archive" in tree else {}
    arrays = {str(name): variable.to_numpy() for name, variable in stored.items()}
    if _digest(arrays) != tree.attrs.get("sha256"):
        raise InputError(damaged)
    return _unpack(json.loads(arrays["manifest"].tobytes()), arrays), int(version)


def _pack(value: object, name: str, arrays: dict[str, np.ndarray]) -> object:
    """Plain JSON for `value`. Each array goes to `arrays`, named after its first place."""
    if isinstance(value, pd.Index):
        return {"@index": _pack(pack_index(value), name, arrays)}
    if isinstance(value, sparse.sparray):
        rows = value.tocsr()
        parts = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}
        return {"@sparse": _pack(parts, name, arrays), "shape": list(rows.shape)}
    if isinstance(value, np.ndarray):
        # netCDF has neither booleans nor NumPy's times, so they go in as integers.
        kind = value.dtype.kind
        name = next((other for other, held in arrays.items() if held is value), name)
        if value.size:
            arrays[name] = value if kind in "iuf" else value.view(f"i{value.itemsize}")
        return {"@array": name, "dtype": value.dtype.str, "shape": list(value.shape)}
    if isinstance(value, dict):
        return {k: _pack(v, f"{name}.{k}".lstrip("."), arrays) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_pack(each, f"{name}.{place}", arrays) for place, each in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _unpack(packed: object, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(packed, list):
        return [_unpack(each, arrays) for each in packed]
    if not isinstance(packed, dict):
        return packed
    if "@array" in packed:
        if 0 in packed["shape"]:
            return np.zeros(packed["shape"], packed["dtype"])
        return arrays[packed["@array"]].view(packed["dtype"])
    value = {key: _unpack(each, arrays) for key, each in packed.items()}
    if "@sparse" in value:
        parts = tuple(value["@sparse"][key] for key in ("data", "indices", "indptr"))
        return sparse.csr_array(parts, shape=tuple(value["shape"]))
    return unpack_index(value["@index"]) if "@index" in value else value


def _digest(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(f"{name} {arrays[name].dtype.str} {arrays[name].shape}".encode())
        digest.update(np.ascontiguousarray(arrays[name]))
    return digest.hexdigest()

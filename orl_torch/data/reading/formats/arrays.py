"""NumPy archives and HDF5 files, in which each array is a column."""

import math
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from orl_torch.checks import InputError, check_size
from orl_torch.data.observations import MAX_COLUMNS, vector_names
from orl_torch.data.reading.formats.source import Request, Source, check_bytes, matches
from orl_torch.files import unpacked_size

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation


class Array(NamedTuple):
    shape: tuple[int, ...]
    read: Callable[[], Any]


def open_npz(path: Path, request: Request) -> Source:
    def read(name: str, field: str | None) -> Any:
        with zipfile.ZipFile(path) as archive, archive.open(name) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        return array if field is None else array[field]

    arrays = {}
    with zipfile.ZipFile(path) as archive:
        check_bytes(unpacked_size(path))
        for name in archive.namelist():
            with archive.open(name) as file:
                short = np.lib.format.read_magic(file) == (1, 0)
                header = (
                    np.lib.format.read_array_header_1_0
                    if short
                    else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = header(file)
            for field in dtype.names or [None]:
                arrays[field or name.removesuffix(".npy")] = Array(
                    shape, partial(read, name, field)
                )
    return _source(arrays, request, "NumPy archive")


def open_hdf5(path: Path, request: Request) -> Source:
    import h5py

    def read(name: str, field: str | None) -> Any:
        with h5py.File(path) as file:
            return stored(file[name])[field or ()]

    arrays: dict[str, Array] = {}
    with h5py.File(path) as file:
        for name in own_names(file):
            if isinstance(node := file.get(name), h5py.Dataset):
                for field in node.dtype.names or [None]:
                    arrays[field or name] = Array(node.shape or (), partial(read, name, field))
        if "num_episodes" in arrays and "observations_0" in arrays:
            arrays = _by_episode(file, sum(name.startswith("rewards_") for name in arrays))
    return _source(arrays, request, "HDF5")


def own_names(file: Any) -> list[str]:
    """Every name in an HDF5 file, unless one of them is a link to another file."""
    import h5py

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        if isinstance(link, h5py.ExternalLink):
            raise InputError(f"/{name} is stored in another file")
    return list(links)


def stored(dataset: Any) -> Any:
    """An HDF5 dataset, unless it is too large or its values lie in other files."""
    if dataset.external or dataset.is_virtual:
        raise InputError(f"{dataset.name} is stored in another file")
    check_bytes(dataset.nbytes)
    return dataset


def as_column(values: Any) -> Any:
    """One cell a row, joining the parts of a tuple, a dictionary or a vector into a label."""
    if isinstance(values, tuple | dict):
        parts = values.values() if isinstance(values, dict) else values
        return _joined([as_column(part) for part in parts])
    array = np.asarray(values)
    if array.dtype.kind in "SO":
        array = np.array(
            [x.decode() if isinstance(x, bytes) else str(x) for x in array.flat]
        ).reshape(array.shape)
    array = array.reshape(len(array), math.prod(array.shape[1:]))
    if array.shape[1] == 1:
        return array[:, 0]
    check_discrete(array)
    return _joined(array.T)


def check_discrete(array: Any) -> None:
    if has_fractions(array):
        raise InputError(
            "its states or actions are raw measurements: name the former in columns.observation, "
            "and group the latter into a few"
        )


def has_fractions(array: Any) -> bool:
    return bool(array.dtype.kind == "f" and (array != array.round()).any())


def as_matrix(values: Any) -> Any:
    """[N, d], with the parts of a tuple or a dictionary side by side."""
    if isinstance(values, tuple | dict):
        parts = values.values() if isinstance(values, dict) else values
        return np.hstack([as_matrix(part) for part in parts])
    array = np.asarray(values)
    return array.reshape(len(array), math.prod(array.shape[1:]))


def entry_names(name: str, read: Callable[[], Any], request: Request) -> list[str]:
    """The columns that the matrix which `read` gives is spread over, if it is observations."""
    always, fractions = request.vectors or ((), ())
    if not (matches([name], always) or (matches([name], fractions) and has_fractions(read()))):
        return []
    if (width := read().shape[1]) > MAX_COLUMNS:
        raise InputError(f"{name} has {width:,} entries a row, past the limit of {MAX_COLUMNS}")
    return vector_names(name, width)


def _spread(name: str, array: Array, request: Request) -> dict[str, Array]:
    read = cache(lambda: as_matrix(array.read()))
    names = entry_names(name, read, request) if len(array.shape) > 1 else []
    entries = (Array(array.shape[:1], partial(lambda i: read()[:, i], i)) for i in count())
    return dict(zip(names, entries, strict=False)) or {name: array}


def _joined(parts: Any) -> Any:
    return np.array(
        ["|".join(map(str, row)) for row in zip(*(x.tolist() for x in parts), strict=True)]
    )


def _by_episode(file: Any, episodes: int) -> dict[str, Array]:
    """d3rlpy keeps each episode's arrays apart, with one flag for how it ended."""
    columns = {
        name: [stored(file[f"{name}_{i}"])[()] for i in range(episodes)]
        for name in ("observations", "actions", "rewards", "terminated")
    }
    lengths = list(map(len, columns["rewards"]))
    ended = np.zeros(sum(lengths), bool)
    ended[np.cumsum(lengths) - 1] = columns.pop("terminated")
    whole = {name: np.concatenate(parts) for name, parts in columns.items()}
    whole |= {"episode": np.repeat(np.arange(episodes), lengths), "terminated": ended}
    return {name: Array(array.shape, partial(np.asarray, array)) for name, array in whole.items()}


def _source(arrays: Mapping[str, Array], request: Request, form: str) -> Source:
    """Arrays of another length than most are left out, unless they are among the wanted."""
    lengths = {name: array.shape[0] for name, array in arrays.items() if array.shape}
    wanted = {name: n for name, n in lengths.items() if matches([name], request.wanted)}
    if not lengths:
        raise InputError("the file holds no arrays")
    if len(set(wanted.values())) > 1:
        raise InputError(f"its arrays differ in length: {wanted}")
    rows = Counter((wanted or lengths).values()).most_common(1)[0][0]
    kept = (_spread(name, arrays[name], request) for name, n in lengths.items() if n == rows)
    arrays = {name: array for own in kept for name, array in own.items()}
    header = list(arrays)

    def select(places: Sequence[int]) -> "DuckDBPyRelation":
        for i in places:
            check_size(header[i], numbers=math.prod(arrays[header[i]].shape))
        request.db.register(
            "arrays", {f"c{i}": _native(as_column(arrays[header[i]].read())) for i in places}
        )
        return request.db.table("arrays")

    opaque = [i for i, name in enumerate(header) if len(arrays[name].shape) > 1]
    return Source(header, form, select, opaque=opaque)


def _native(column: Any) -> Any:
    """In a type that DuckDB reads."""
    half = column.dtype == np.float16
    kinds = {"M": "M8[us]", "m": "m8[us]", "U": "O"}
    kind = "f4" if half else kinds.get(column.dtype.kind, column.dtype.newbyteorder("="))
    return np.ascontiguousarray(column, kind)

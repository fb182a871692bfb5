"""Minari datasets. Minari's own opener would import the environment that a dataset names."""

import json
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from orl_torch.checks import InputError
from orl_torch.data.reading.formats.arrays import (
    as_column,
    as_matrix,
    check_discrete,
    entry_names,
    own_names,
    stored,
)
from orl_torch.data.reading.formats.source import Request, Source
from orl_torch.data.reading.formats.text import open_rows

_PARTS = ("observations", "actions", "rewards", "terminations", "truncations")
_COLUMNS = ("action", "reward", "terminated", "truncated")


def data_folder(folder: Path) -> Path | None:
    return next((x for x in (folder, folder / "data") if (x / "metadata.json").exists()), None)


def open_minari(data: Path, request: Request) -> Source:
    try:
        return open_rows(_rows(data, request), request, "Minari dataset")
    except (KeyError, IndexError, TypeError, AssertionError) as error:
        raise InputError(f"not a readable Minari dataset: {error!r}") from error


def _rows(data: Path, request: Request) -> Iterator[tuple[Any, ...]]:
    file, names = data / "main_data.hdf5", None
    for number, episode in _hdf5_episodes(file) if file.exists() else _arrow_episodes(data):
        observed = episode["observations"]
        if names is None:
            names = entry_names("observations", partial(as_matrix, observed), request)
            now = names or ["state"]
            yield "episode", *now, *(f"next_{x}" for x in now), *_COLUMNS
        states = as_matrix(observed).tolist() if names else [[x] for x in _labels(observed)]
        actions, others = (
            _labels(episode["actions"]),
            (as_column(episode[x]).tolist() for x in _PARTS[2:]),
        )
        following = [*states[1:], [None] * len(now)]  # the final observation may be missing
        for i, row in enumerate(zip(actions, *others, strict=True)):
            yield number, *states[i], *following[i], *row


def _labels(values: Any) -> list[Any]:
    check_discrete(column := as_column(values))
    return list(column.tolist())


def _hdf5_episodes(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    import h5py

    def read(node: Any) -> Any:
        if isinstance(node, h5py.Dataset):
            return stored(node)[()]
        in_order = sorted(
            node,
            key=lambda name: name.removeprefix("_index_").zfill(9 * name.startswith("_index_")),
        )
        return {name: read(node[name]) for name in in_order}

    with h5py.File(path) as file:
        own_names(file)
        for name in file:
            yield int(name.removeprefix("episode_")), {x: read(file[name][x]) for x in _PARTS}


def _arrow_episodes(data: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    about = json.loads((data / "metadata.json").read_bytes())
    if not {"observation_space", "action_space"} <= about.keys():
        raise InputError("its metadata lacks the spaces, and its environment is never imported")
    if not all(map(find_spec, ("minari", "pyarrow", "PIL"))):
        raise InputError("a Minari dataset in Arrow needs: pip install 'minari[arrow]' pillow")
    from minari.dataset.minari_storage import MinariStorage

    storage = MinariStorage.read(data)
    for episode in storage.get_episodes(range(storage.total_episodes)):
        yield episode["id"], episode

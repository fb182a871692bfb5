"""A user's own MDP, from a NumPy archive."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from orl_torch.checks import MAX_NUMBERS, InputError, as_floats, check_choice, check_size
from orl_torch.envs.environment import Environment
from orl_torch.files import unpacked_size
from orl_torch.mdp import MDP

ARRAYS = (
    "transitions",
    "rewards",
    "initial",
    "allowed",
    "terminal",
    "transition_rewards",
    "terminal_values",
)
SCALARS = ("horizon", "discount", "per_step")
EXTRAS = ("behavior", "features")


def from_npz(path: str | Path, horizon: int | None = None) -> Environment:
    """An archive whose keys are the arguments of `MDP`, and optionally `behavior` and `features`.

    `horizon` overrules the archive's. With neither, the MDP has no last step.
    """
    try:
        stored = _read(Path(path).expanduser())
        extras = {key: as_floats(key, stored.pop(key)) for key in EXTRAS if key in stored}
        stored = {"rewards": None} | stored | ({} if horizon is None else {"horizon": horizon})
        if "transitions" not in stored:
            raise InputError("transitions is missing")
        return Environment(MDP(**stored), extras.get("behavior"), extras.get("features"))
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _read(path: Path) -> dict[str, Any]:
    check_size("the archive", 8 * MAX_NUMBERS, bytes=unpacked_size(path))
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        for key in archive:
            check_choice("each key", key, (*ARRAYS, *SCALARS, *EXTRAS))
        return {key: archive[key].item() if key in SCALARS else archive[key] for key in archive}

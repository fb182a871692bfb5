"""A user's own MDP, from a table of its transitions."""

from collections.abc import Sequence
from pathlib import Path

from orl_torch.data import read_mdp
from orl_torch.envs.environment import Environment


def from_table(
    path: str | Path,
    horizon: int | None = None,
    start: str | Sequence[str] = (),
    encoding: str | None = None,
    spellings: str | None = None,
) -> Environment:
    """A table of from, action, to, probability and reward, with its labels. See `read_mdp`.

    Episodes begin uniformly in the `start` states, if any are named.
    """
    mdp, states, actions = read_mdp(path, horizon, start, encoding=encoding, spellings=spellings)
    return Environment(mdp, state_labels=states, action_labels=actions)

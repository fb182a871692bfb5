"""Tables of probabilities [H, S, A]: within a mask, as logged, or with one constant action."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from orl_torch.offline.core.probabilities import MIN_GAIN, best_strength, thinned
from orl_torch.offline.nuisance.tabular.table import Table

_CLONES: WeakKeyDictionary[Table, tuple[Tensor, Tensor]] = WeakKeyDictionary()
"""What is available in a table, and its clone, which serve every constant action."""


def among(policy: Tensor, allowed: Tensor | None) -> Tensor:
    """`policy` given that its action is allowed; uniform over those where it never is."""
    if allowed is None:
        return policy
    kept = policy * allowed
    kept = torch.where(kept.any(-1, keepdim=True), kept, allowed)
    return kept / kept.sum(-1, keepdim=True)


def extended(policy: Tensor, horizon: int, allowed: Tensor | None) -> Tensor:
    """To `horizon` steps. Past a time limit the choice is moot, so the last step is repeated."""
    return among(policy[torch.arange(horizon).clamp(max=len(policy) - 1)], allowed)


def counted_behavior(table: Table) -> Tensor:
    """n(s, a) / n(s) [H, S, A] among the available actions, whatever the task allows.

    If the behavior policy looked at the step, that step's own counts are shrunk toward those.
    """
    episodes, horizon = table.episodes, table.task.horizon
    availability, counts = table.availability, episodes.step_visits(horizon).double()
    known = episodes.visits.any(-1, keepdim=True)
    shares = torch.where(known, episodes.behavior, availability.shares)
    early, rows = thinned((episodes.step < horizon).nonzero()[:, 0]), counts.sum(-1, True)
    cell = episodes.step[early], episodes.log.state[early], episodes.log.action[early]
    in_state = episodes.visits.sum(-1)[cell[1]]
    others = (episodes.visits[cell[1:]] - 1).clamp(min=0.5) / (in_state - 1).clamp(min=1)
    gain, k = best_strength(counts[cell] - 1, rows[cell[:2]][:, 0] - 1, others)
    shares = (counts + k * shares) / (rows + k) if gain >= MIN_GAIN else shares
    return among(shares, availability.permitted(None))


def cloned(table: Table, action: int | None = None) -> Tensor:
    """The behavior policy among the allowed actions, but with any `action` where available."""
    if table not in _CLONES:
        available = table.availability.permitted(table.task.allowed, generalise=True)
        _CLONES[table] = available, among(counted_behavior(table), table.task.allowed)
    available, clone = _CLONES[table]
    if action is None:
        return clone
    choice = one_hot(torch.tensor(action), table.episodes.actions).double()
    return torch.where(available[..., action, None], choice, clone)


def ranked_actions(table: Table) -> list[int]:
    """The actions by their advantage over the clone on its path, the best first."""
    clone = cloned(table)
    q, v = table.evaluate(clone)
    states = table.occupancy(clone).sum(-1, keepdim=True)
    gain = (states * (q - v[:-1, :, None]) * (clone > 0)).sum((0, 1))
    return gain.argsort(descending=True, stable=True).tolist()

"""The columns that a policy goes by, by permutation (Breiman, 2001)."""

import torch

from orl_torch.data import Observations
from orl_torch.offline.nuisance.representation import Representation
from orl_torch.policies import Policy

ROWS_SHUFFLED = 2**11


def importance(fit: Representation, policy: Policy) -> dict[str, float]:
    """The share of its decisions that change when one column is shuffled, the largest first."""
    if (decisions := fit.measured_decisions()) is None:
        return {}
    generator = torch.Generator().manual_seed(fit.episodes.seed)
    rows = torch.randperm(len(decisions[1]), generator=generator)[:ROWS_SHUFFLED]
    seen = decisions[0].select(rows)
    step = decisions[1][rows]
    before = policy.chances(seen, step)
    shares = {}
    for i, column in enumerate(seen.columns):
        values = seen.values.clone()
        values[:, i] = values[:, i].roll(1)
        after = policy.chances(Observations(seen.columns, values), step)
        shares[column.name] = float((after - before).abs().sum(-1).mean()) / 2
    return dict(sorted(shares.items(), key=lambda item: -item[1]))

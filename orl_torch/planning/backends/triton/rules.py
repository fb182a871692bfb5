"""From Q to each state's value and policy, as in `backups`. The actions lie along axis 1."""

import triton.language as tl

from orl_torch.planning.backends.triton.launching import jit

GREEDY, SOFT, FIXED = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


@jit
def greedy_value(q: tl.tensor) -> tl.tensor:
    """max Q, or NaN if any is, which `tl.max` would pass over."""
    lost = tl.max((q != q).to(tl.int32), 1, keep_dims=True)
    return tl.where(lost > 0, float("nan"), tl.max(q, 1, keep_dims=True))


@jit
def soft_value(q: tl.tensor, temperature: tl.tensor, coldness: tl.tensor) -> tl.tuple:
    """temperature * logsumexp(Q / temperature), and its policy. `coldness` is 1 / temperature."""
    best = tl.max(q, 1, keep_dims=True)
    weight = tl.exp((q - best) * coldness)
    total = tl.sum(weight, 1, keep_dims=True)
    return best + temperature * tl.log(total), weight / total


@jit
def first_action(flags: tl.tensor, a: tl.tensor) -> tl.tensor:
    """The lowest of the actions `a` that is flagged in each state; 0 if none is."""
    return tl.min(tl.where(flags, a, a.shape[1]), 1, keep_dims=True) % a.shape[1]

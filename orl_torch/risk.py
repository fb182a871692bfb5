"""Risk measures, which take the place of the expectation over the next state in a backup.

Each takes probabilities `p` and values `v` [..., N] to one value [...], and low values are the bad
ones. Each is monotone in `v` and commutes with a shift of it. Its parameter is a number, or a
tensor with one for each pair: [S, A] or [..., T, S, A], where any axis may have size one.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from orl_torch.checks import any_true, check_setting

__all__ = ["KL", "L1", "CVaR", "Entropic", "Measure"]

_MOST_ITERATIONS = 100


class Measure(ABC):
    """A risk measure with one `parameter`, which the planner matches to each row."""

    def __init__(self, name: str, parameter: Any, low: float, high: float = math.inf) -> None:
        self.name = name
        self.parameter = check_setting(name, parameter, low, high)

    def __call__(self, p: Tensor, v: Tensor) -> Tensor:
        parameter = torch.as_tensor(self.parameter, dtype=v.dtype, device=v.device)
        return self.of(p, v, parameter)

    @abstractmethod
    def of(self, p: Tensor, v: Tensor, parameter: Tensor) -> Tensor:
        """The risk [...] of `p` and `v` [..., N] at `parameter` [...]. The three broadcast."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.parameter})"


class CVaR(Measure):
    """The mean of the worst share `level` of the outcomes: max over t of t - E (t - v)+ / level.

    Level 1 is the mean, and level 0 the worst outcome. In a plan it is applied at every step, so
    the result is the nested CVaR, and not the CVaR of the return.
    """

    def __init__(self, level: Any) -> None:
        super().__init__("level", level, 0, 1)

    def of(self, p: Tensor, v: Tensor, parameter: Tensor) -> Tensor:
        tail = _lower_tail(p, v, parameter)
        return tail.mass * tail.quantile - tail.shortfall / parameter.where(parameter > 0, 1)


class L1(Measure):
    """The least q . v over the q with |q - p|_1 <= `radius` that are zero wherever p is.

    That q moves a share `radius` / 2 from the best outcomes to the worst one (Iyengar, 2005).
    """

    def __init__(self, radius: Any) -> None:
        super().__init__("radius", radius, 0)

    def of(self, p: Tensor, v: Tensor, parameter: Tensor) -> Tensor:
        moved = (parameter / 2).clamp(max=1)
        tail = _lower_tail(p, v, 1 - moved)
        return tail.mass * ((1 - moved) * tail.quantile + moved * tail.least) - tail.shortfall


class Entropic(Measure):
    """-log E exp(-`beta` v) / `beta`. It is the mean at zero, and seeks risk below zero."""

    def __init__(self, beta: Any) -> None:
        super().__init__("beta", beta, -math.inf)

    def of(self, p: Tensor, v: Tensor, parameter: Tensor) -> Tensor:
        mass = p.sum(-1, keepdim=True)
        p, beta = p / mass, parameter.unsqueeze(-1)
        mean = _mean(p, v)
        reach = beta.abs() * (v - mean).abs().where(p > 0, 0).amax(-1, keepdim=True)
        is_small = reach <= torch.finfo(v.dtype).eps ** 0.2

        large = beta.where(~is_small, 1)
        worst = _least(p, v * large.sign()).detach() * large.sign()
        value = worst - _log_mean_exp(p, -large * (v - worst)) / large

        # Near zero that has no accurate derivatives in beta, and its series in the cumulants has.
        deviation = (v - mean).where(is_small & (p > 0), 0)
        x = -beta * deviation
        second, third, fourth = (_mean(p, deviation * x**power) for power in (1, 2, 3))
        series = mean + second / 2 + third / 6 + (fourth + 3 * beta * second * second) / 24
        return (mass * series.where(is_small, value)).squeeze(-1)


class KL(Measure):
    """The least q . v over the q with KL(q | p) <= `radius` (Nilim and El Ghaoui, 2005).

    It equals the maximum over beta > 0 of Entropic(beta) - `radius` / beta. Its slope in a radius
    of exactly zero is infinite, and is left out of the gradient.
    """

    def __init__(self, radius: Any) -> None:
        super().__init__("radius", radius, 0)

    def of(self, p: Tensor, v: Tensor, parameter: Tensor) -> Tensor:
        mass = p.sum(-1, keepdim=True)
        p, radius = p / mass, parameter.unsqueeze(-1)
        least = _least(p, v).detach()
        span = -_least(p, -v).detach() - least
        span = span.where(span > 0, 1)
        scaled = ((v - least) / span).clamp(0, 1e6)  # only impossible outcomes lie past 0 to 1

        on_least = p * (v == least)
        share = on_least.sum(-1, keepdim=True)
        reaches_least = radius >= -share.log().clamp(max=0)
        is_mean = (radius == 0) | (on_least == p).all(-1, keepdim=True)
        inside = ~(reaches_least | is_mean)

        radius = radius.where(inside, 1)
        beta = _dual_variable(p, scaled, radius, inside)
        dual = least - span * (_log_mean_exp(p, -beta * scaled) + radius) / beta
        at_an_end = _mean(p.where(is_mean, on_least / share), v)
        return (mass * dual.where(inside, at_an_end)).squeeze(-1)


BUILT_IN = (CVaR, L1, Entropic, KL)
"""Exactly these are known to be monotone and to commute with a shift. A subclass may not be."""


class _Tail(NamedTuple):
    """`shortfall` is E (quantile - v)+, and `mass` the sum of p, which is one up to rounding."""

    mass: Tensor
    least: Tensor
    quantile: Tensor
    shortfall: Tensor


def _lower_tail(p: Tensor, v: Tensor, level: Tensor) -> _Tail:
    """Rows that share their `v`, as those of a dense kernel do, share one sort."""
    v, order = v.sort(stable=True, dim=-1)
    p, order, v = torch.broadcast_tensors(p, order, v)
    p = p.gather(-1, order)
    running = p.detach().cumsum(-1)
    impossible = running <= 0
    below = impossible | (running < level.unsqueeze(-1) * running[..., -1:])

    def after(flags: Tensor) -> Tensor:
        return v.expand_as(flags).gather(-1, flags.sum(-1, keepdim=True).clamp(max=v.shape[-1] - 1))

    quantile = after(below)
    shortfall = (p * (quantile - v) * below).sum(-1)
    return _Tail(p.sum(-1), after(impossible).squeeze(-1), quantile.squeeze(-1), shortfall)


def _mean(p: Tensor, v: Tensor) -> Tensor:
    return (p * v).sum(-1, keepdim=True)


def _least(p: Tensor, v: Tensor) -> Tensor:
    return v.where(p > 0, math.inf).amin(-1, keepdim=True)


def _log_mean_exp(p: Tensor, x: Tensor) -> Tensor:
    """log E exp(x), for x <= 0 wherever p > 0. It keeps its precision near zero too."""
    x = x.clamp(max=0)
    excess = _mean(p, x.expm1())
    return torch.where(excess > -0.5, excess.clamp(min=-0.5).log1p(), _mean(p, x.exp()).log())


def _tilted(p: Tensor, v: Tensor, beta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For q ~ p exp(-beta v): KL(q | p), its slope in log beta, and the size of its terms."""
    logarithm = _log_mean_exp(p, -beta * v)
    exponent = (-beta * v).clamp(max=0)
    q = p * (exponent - logarithm).exp()
    mean = _mean(q, exponent)
    return mean - logarithm, _mean(q, (exponent - mean) ** 2), -logarithm


def _dual_variable(p: Tensor, v: Tensor, radius: Tensor, wanted: Tensor) -> Tensor:
    """The beta at which `_tilted` has a divergence of `radius`, for `v` from 0 to 1.

    Newton's method on the logarithms of both, with bisection where it would leave the bracket.
    """
    eps = torch.finfo(v.dtype).eps
    inputs = p, v, radius
    p, v, radius = (x.detach() for x in inputs)
    low = (8 * radius).log() / 2  # the divergence is at most beta^2 / 8
    high = torch.full_like(low, math.log(1e3 / eps))
    variance = _mean(p, (v - _mean(p, v)) ** 2)
    x = ((2 * radius / variance).log() / 2).clamp(low, high).where(wanted, 0)
    for _ in range(_MOST_ITERATIONS):
        divergence, slope, size = _tilted(p, v, x.exp())
        unsolved = wanted & ((divergence - radius).abs() > 16 * eps * size)
        unsolved = unsolved & (high - low > 64 * eps * (1 + x.abs()))
        if not any_true(unsolved):
            break
        low, high = x.where(divergence < radius, low), x.where(divergence >= radius, high)
        step = x - (divergence / radius).log() * divergence / slope
        x = step.where((low < step) & (step < high), (low + high) / 2).where(unsolved, x)
    if not torch.is_grad_enabled():
        return x.exp()
    # A last step of size zero gives beta its first derivatives, and so the maximum its second.
    gap = _tilted(*inputs[:2], x.exp())[0] - inputs[2]
    regular = wanted & (slope > eps**0.5 * size)
    return (x - (gap - gap.detach()) / slope.where(regular, math.inf)).exp()

"""The planner's public functions."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import (
    InputError,
    as_floats,
    broadcast,
    check_count,
    check_range,
    check_setting,
)
from orl_torch.kernels.axes import common_lead
from orl_torch.mdp import MDP
from orl_torch.modes import full_precision
from orl_torch.planning import adjoint, endless
from orl_torch.planning.backups import EXPECTATION, Backup
from orl_torch.planning.choices import Choice, Fixed, Greedy, Own, Soft
from orl_torch.planning.precision import checked, widened
from orl_torch.planning.risks import Risk
from orl_torch.planning.solution import Solution
from orl_torch.tracing import eager

RiskFunction = Callable[[Tensor, Tensor], Tensor]
ChoiceFunction = Callable[[Tensor], Tensor]


@eager
@full_precision
def plan(
    mdp: MDP,
    temperature: Any = 0.0,
    risk: RiskFunction | None = None,
    choice: ChoiceFunction | None = None,
    tolerance: float | None = None,
) -> Solution:
    """The optimal values and policy: Q_h = r_h + discount * risk(P_h, V_(h+1)), V_h = choice(Q_h).

    Args:
        mdp: without a horizon, V is the fixed point of that backup.
        temperature: a number or a tensor [...]. At 0 the choice is the maximum over the allowed
            actions, with ties to the lowest. Above, temperature * logsumexp(Q / temperature).
        risk: one of `orl.risk`, or a function of probabilities and values [..., N] that gives
            [...]. By default it is the expectation.
        choice: in place of a temperature, a function of Q [..., A] that gives [...].
        tolerance: without a horizon, the error in V at which to stop. By default it is 1e-12 of
            the largest value. The solver also stops where rounding allows no better.

    Gives a `Solution` with `v` [..., H+1, S], `value` [...], and `q` and `policy` [..., H, S, A],
    over the batch axes of all arguments.
    """
    wide = widened(mdp, risk, choice)
    return _solution(wide, _choice(wide, temperature, choice), risk, tolerance, mdp.dtype)


@eager
@full_precision
def evaluate(
    mdp: MDP, policy: Any, risk: RiskFunction | None = None, tolerance: float | None = None
) -> Solution:
    """The values of `policy`: probabilities [S, A] or [..., T, S, A].

    V_h(s) = sum_a policy_h(a | s) Q_h(s, a), with Q, `risk` and `tolerance` as in `plan`. The batch
    axes of the policy broadcast against the MDP's. Gives a `Solution` with `v` [..., H+1, S] and
    `value` [...], differentiable in the policy, the rewards and the kernel.
    """
    wide = widened(mdp, risk)
    return _solution(wide, Fixed(mdp.as_policy(policy).to(wide.dtype)), risk, tolerance, mdp.dtype)


@eager
@full_precision
def occupancy(mdp: MDP, policy: Any) -> Tensor:
    """The probability of taking each pair at each step [..., H, S, A], undiscounted.

    Episodes that have ended are nowhere, so a step may sum to less than one. Without a horizon it
    gives the expected visits, sum_h discount^h P(s_h = s, a_h = a), as [..., 1, S, A].
    """
    wide = widened(mdp)
    find = endless.visits if mdp.horizon is None else adjoint.visits
    visits = find(wide.settled(), mdp.as_policy(policy).to(wide.dtype)).to(mdp.dtype)
    return visits.expand(*common_lead(visits.shape[:-3], mdp.batch_shape), -1, -1, -1)


@eager
@full_precision
def backup(
    mdp: MDP,
    v: Any,
    temperature: Any = 0.0,
    risk: RiskFunction | None = None,
    choice: ChoiceFunction | None = None,
    step: int | None = None,
) -> Tensor:
    """One step of `plan`: choice(r + discount * risk(P, v)), and its own value in a terminal state.

    Args:
        v: the next step's values, [S] or [..., T, S].
        temperature, risk, choice: as in `plan`.
        step: the step to take, where the MDP varies by step. By default, each of them.

    Gives values [..., T, S]; or [S], if `v` is that and nothing else has leading axes.
    """
    given = as_floats("v", v).to(checked(mdp).device, mdp.dtype)
    if given.shape[-1:] != (mdp.states,):
        raise InputError(
            f"v must be [{mdp.states}] or [..., T, {mdp.states}], not {list(given.shape)}"
        )
    if step is not None and check_count("step", step, 0) >= (mdp.horizon or step + 1):
        raise InputError(f"step must be below the horizon, {mdp.horizon}, not {step}")
    bare = _without_terminal_values(mdp)  # `v` holds them
    one = Backup(
        bare, _choice(mdp, temperature, choice), EXPECTATION if risk is None else Risk(risk, bare)
    )
    later = torch.atleast_2d(given)
    broadcast(v=later.shape[:-1], mdp=one.lead if step is None else (*one.lead[:-1], 1))
    values = one(later, step)
    if mdp.terminal_values is not None:
        values = values + mdp.terminal_values.unsqueeze(-2) * mdp.terminal
    return values[0] if given.ndim == 1 and values.shape[:-1] == (1,) else values


def _solution(
    mdp: MDP, choice: Choice, risk: RiskFunction | None, tolerance: float | None, dtype: torch.dtype
) -> Solution:
    if tolerance is not None:
        tolerance = check_range("tolerance", tolerance, 0)
        if mdp.horizon is not None:
            raise InputError("tolerance has no effect with a horizon, where the values are exact")
    if risk is None:
        return Solution(Backup(mdp.settled(), choice), mdp.terminal_values, tolerance, dtype)
    bare = _without_terminal_values(mdp)
    risky = Risk(risk, bare, mdp.terminal_values)
    broadcast(**{f"argument {i}": x.shape[:-3] for i, x in enumerate(choice.tables + risky.tables)})
    return Solution(Backup(bare, choice, risky), mdp.terminal_values, tolerance, dtype)


def _choice(mdp: MDP, temperature: Any, function: ChoiceFunction | None) -> Choice:
    temperature = check_setting("temperature", temperature, 0)
    is_soft = isinstance(temperature, Tensor) or temperature > 0
    if function is not None:
        if is_soft or not callable(function):
            raise InputError("choice must be a function of Q, and takes the place of a temperature")
        return Own(function)
    if isinstance(temperature, Tensor):
        broadcast(temperature=temperature.shape, mdp=mdp.batch_shape)
        return Soft(temperature.to(mdp.device, mdp.dtype))
    return Soft(temperature) if is_soft else Greedy()


def _without_terminal_values(mdp: MDP) -> MDP:
    """`mdp.settled()`, but the terminal values do not become rewards."""
    other = copy.copy(mdp)
    other.terminal_values = None
    return other.settled()

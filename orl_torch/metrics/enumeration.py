"""The exact global error, where the deterministic policies are few enough to try them all.

The first step's choice does not enter Q_1, and given a first pair and a sign the second step's
best choice is state by state. So only the later steps are enumerated, sharing their tails.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from orl_torch.mdp import MDP
from orl_torch.metrics.budget import BATCH_NUMBERS, Budget, step_cost
from orl_torch.metrics.comparison import Comparison, action_values

MAX_NUMBERS = 2**25


def worst_policy(pair: Comparison, budget: Budget) -> Tensor | None:
    """A policy [H, S, A] that attains the supremum; None if finding it is past `budget`."""
    options = _options(pair)
    choices = options.sum(-1)
    deciding = (choices[1:2] > 1).any(0).nonzero().flatten()
    tails = choices[2:].double().prod(-1).flip(0).cumprod(0)
    count = float(tails[-1]) if len(tails) else 1.0
    last = pair.states * pair.actions**2 * max(1, len(deciding))
    work = (float(tails.sum()) + count) * step_cost(pair) + 10 * count * last
    if max(count * pair.states, last) > MAX_NUMBERS or not budget.spend(work):
        return None
    actions = options.byte().argmax(-1)
    if pair.horizon > 1:
        rules = [_rules(options[step]) for step in range(2, pair.horizon)]
        tail, actions[1, deciding] = _best_head(
            pair, _tail_values(pair, rules), options[1], deciding
        )
        for step, table in enumerate(rules, 2):
            tail, rule = divmod(tail, len(table))
            actions[step] = table[rule]
    return one_hot(actions, pair.actions).double()


def _options(pair: Comparison) -> Tensor:
    """The actions worth trying [H, S, A]: just one in a state that has ended or is not reached."""
    ended = pair.true.terminal & pair.fitted.terminal
    reached, options = ~ended, []
    for step in range(pair.horizon):
        allowed = pair.allowed(step)
        options.append(allowed & (reached.unsqueeze(-1) | (allowed.cumsum(-1) == 1)))
        visits = (allowed & reached.unsqueeze(-1)).double().unsqueeze(0)
        arrivals = [mdp.kernel.at(step).push(visits)[0] for mdp in (pair.true, pair.fitted)]
        reached = (arrivals[0] + arrivals[1] > 0) & ~ended
    return torch.stack(options)


def _rules(options: Tensor) -> Tensor:
    """Every way [R, S] to pick one of `options` [S, A] in each state."""
    choices = options.sum(-1)
    number = torch.arange(int(choices.prod()), device=options.device).unsqueeze(-1)
    digits = number // (choices.cumprod(0) // choices) % choices
    return options.byte().argsort(dim=-1, descending=True, stable=True).T.gather(0, digits)


def _tail_values(pair: Comparison, rules: list[Tensor]) -> list[Tensor]:
    """V^ and V [N, 1, S] at the third step, for all sequences of `rules` from there on."""
    values, states = [pair.zeros(1, 1, pair.states)] * 2, torch.arange(pair.states)
    for step in reversed(range(2, pair.horizon)):
        values = [
            action_values(mdp, v, step)[:, 0, states, rules[step - 2]].reshape(-1, 1, pair.states)
            for mdp, v in zip((pair.fitted, pair.true), values, strict=True)
        ]
    return values


def _best_head(
    pair: Comparison, values: list[Tensor], options: Tensor, deciding: Tensor
) -> tuple[int, Tensor]:
    """The best tail, and the second step's actions in the `deciding` states."""
    size = max(1, BATCH_NUMBERS // 8 // (pair.states * pair.actions**2 * max(1, len(deciding))))
    best: tuple[float, int, Tensor] = (-math.inf, 0, deciding)
    for start in range(0, len(values[0]), size):
        fitted, true = (
            _head_terms(pair, mdp, v[start : start + size], options, deciding)
            for mdp, v in zip((pair.fitted, pair.true), values, strict=True)
        )
        for sign in (1, -1):
            gains = (sign * (fitted[1] - true[1])).masked_fill_(~options[deciding], -math.inf)
            gain, actions = gains.max(-1)
            errors = sign * (fitted[0] - true[0]) + gain.sum(-1)
            error, where = errors.masked_fill(~pair.first, -math.inf).flatten().max(0)
            if error > best[0]:
                tail = start + int(where) // (pair.states * pair.actions)
                best = float(error), tail, actions.flatten(0, 2)[where]
    return best[1:]


def _head_terms(
    pair: Comparison, mdp: MDP, later: Tensor, options: Tensor, deciding: Tensor
) -> tuple[Tensor, Tensor]:
    """Q_1 [N, S, A] without the `deciding` states, and what each of their actions adds to it."""
    q = action_values(mdp, later, 1)
    settled = (q * options).sum(-1).index_fill(-1, deciding, 0)
    state, action = (torch.arange(n, device=q.device) for n in (pair.states, pair.actions))
    index = (state.new_zeros(()), state[:, None, None], action[:, None], deciding)
    chance = mdp.kernel.at(0).entries(*index) * ~mdp.terminal[:, None, None] * mdp.scalar_discount
    return action_values(mdp, settled, 0)[:, 0], chance[..., None] * q[:, :, None, deciding]

"""Doubly robust scores of held-out episodes, which need no propensities.

An episode's score is the model's value of its start, plus its rows' Bellman residuals. A row is
weighted by how often the policy takes its pair, over how often the log does. The mean score is
right if either the model or those weights are.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from orl_torch.data import NO_STATE, Log
from orl_torch.data.log import episode_order
from orl_torch.kernels.axes import at_step
from orl_torch.kernels.csr import sampled_outer
from orl_torch.offline.problem import Sample, Task
from orl_torch.offline.shrinkage import ShrunkModel
from orl_torch.planning import evaluate
from orl_torch.planning.sweeps import forward_sweep


class Prefix(NamedTuple):
    """For each episode [E]: the return `earned` before a policy takes over, at `step` in `state`.

    At a `step` of H, nothing is left to take over.
    """

    earned: Tensor
    step: Tensor
    state: Tensor

    @classmethod
    def at_start(cls, log: Log) -> "Prefix":
        first = log.is_first
        state = log.state.new_empty(log.episodes)
        state[log.episode_index[first]] = log.state[first]
        return cls(state.new_zeros(len(state), dtype=torch.float64), torch.zeros_like(state), state)

    @classmethod
    def at_cut(cls, log: Log, task: Task) -> "Prefix":
        """Each episode as it was logged, up to where it ends or its record first breaks off."""
        log = log.select(episode_order(log.episode, log.step))
        episode, first = log.episode_index, log.is_first
        row = torch.arange(len(log), device=episode.device)
        step = row - row[first][episode]
        joined = (log.next_state == log.state.roll(-1)) & ~first.roll(-1) & ~log.terminated
        # A row without a next state cannot be followed. All episodes are handed over before the
        # first step that has one, since picking only those rows would pick by their outcome.
        blind = (log.next_state == NO_STATE) & ~log.terminated & (step < task.horizon - 1)
        cut = step == step.masked_fill(~blind, task.horizon).min()
        stops = ~joined | cut | (step == task.horizon - 1)
        last = row[first].scatter_reduce(0, episode[stops], row[stops], "amin", include_self=False)
        redone = cut[last]
        done = ~redone & (log.terminated[last] | (step[last] == task.horizon - 1))
        counted = row <= (last - redone.long())[episode]
        earned = episode.bincount(task.paid(log, step) * task.discount ** step.double() * counted)
        state = torch.where(done | redone, log.state[last], log.next_state[last])
        return cls(earned, torch.where(done, task.horizon, step[last] + ~redone), state)


class Scores(NamedTuple):
    """One fold's results.

    Attributes:
        episodes: each held-out episode's score [E]; zero for the others.
        residuals: each held-out row's residual, averaged over the steps the policy is there [N].
        visits: the policy's discounted occupancy in the model [H, S, A].
        values: its values there [H+1, S].
        new_state_risk: what the mean score would lose if a blind policy took over
            from the states that are new to the model.
    """

    episodes: Tensor
    residuals: Tensor
    visits: Tensor
    values: Tensor
    new_state_risk: Tensor


def score_fold(
    whole: Sample, rows: Tensor, model: ShrunkModel, policy: Tensor, start: Prefix
) -> Scores:
    """Score the episodes of `rows`, which `model` and `policy` have not seen."""
    mdp, task, pair = model.mdp, model.task, whole.pair[rows]
    v, weight = evaluate(mdp, policy).v, task.discount ** start.step.double()
    inflow = torch.zeros_like(v).index_put_((start.step, start.state), weight, accumulate=True)
    visits = forward_sweep(
        mdp, lambda h: at_step(policy, h), inflow / whole.episodes, task.discount
    )[1]
    log, paid = whole.log.select(rows), torch.zeros_like(whole.weight[rows])
    outcome = log.next_state.masked_fill(log.terminated | (log.next_state == NO_STATE), mdp.states)
    taken, rewarded = visits.sum(0).flatten()[pair], whole.visits.flatten()[pair]
    share = task.discount * whole.weight[rows] / whole.outcomes.flatten()[pair].clamp(min=1e-9)

    def reached(values: Tensor) -> Tensor:
        """The `values` of each row's next state, summed over the visits to its pair."""
        return sampled_outer(visits.flatten(1), pad(values[1:], (0, 1)), pair, outcome)

    moved = reached(v) - (visits * mdp.kernel.expect(v[1:])).sum(0).flatten()[pair]
    if task.rewards is None:
        paid = taken * (task.paid(log, log.step) - mdp.rewards.flatten()[pair])
    corrections, episode = share * moved + paid / rewarded, whole.log.episode_index[rows]
    own = episode.bincount(minlength=whole.episodes) > 0
    scores = (start.earned + weight * v[start.step, start.state]) * own
    scores += whole.episodes * episode.bincount(corrections, minlength=whole.episodes)
    residuals = torch.zeros_like(whole.weight)
    residuals[rows] = corrections * rewarded / taken.clamp(min=1e-300)
    at_risk = (v - model.blind_values).clamp(min=0) * ~model.sample.visits.any(-1)
    new_state_risk = (weight * at_risk[start.step, start.state] * own).mean() + share @ reached(
        at_risk
    )
    return Scores(scores, residuals, visits, v, new_state_risk)

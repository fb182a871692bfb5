"""Fitted Q iteration (Ernst, Geurts and Wehenkel, 2005), with scikit-learn's boosted trees."""

from collections.abc import Sequence

import torch
from torch import Tensor

from orl_torch.offline.core.backward import backward
from orl_torch.offline.learners.approximate import Approximate, local_error
from orl_torch.offline.nuisance.features.regression import RegressionBellman
from orl_torch.offline.nuisance.features.training import TrainingFold
from orl_torch.policies.critics import Critic, Stage, TreeCritic, charged


class FittedQ(Approximate):
    """Q_h = the regression of r + discount * max_a Q_(h+1)(x', a), backward from the last step.

    Each regression is linear plus boosted trees, and the maximum is over the available actions,
    less their charge. `policy` gives a `Policy` for observations, and [H, S, A] for states.
    """

    def critics(self, folds: Sequence[TrainingFold]) -> list[dict[str, Critic]]:
        return [{"the boosted trees": self._iterated(fold)} for fold in folds]

    def _iterated(self, fold: TrainingFold) -> TreeCritic:
        bellman = RegressionBellman(fold.data, fold.actions, fold.task, fold.pooled)
        available = fold.behavior(fold.data.next_x)
        error = torch.zeros(fold.task.horizon).double()

        def best(step: int, q: Tensor) -> Tensor:
            error[step] = self.pessimism * local_error(bellman.residuals)
            before = bellman.span.before
            chances = fold.within_allowed(available[before], step, before)
            return bellman.by_row(charged(q[..., 0], error[step], chances).amax(-1, keepdim=True))

        stages, fits = [], []
        nothing = torch.zeros_like(fold.data.reward).unsqueeze(-1)
        for step, _, _ in backward(range(fold.task.horizon), nothing, bellman.backup, best):
            regression = bellman.regression
            fits.append((regression.linear, *regression.values))
            if step == bellman.span.steps[-1]:
                linear, *values = (torch.stack(own)[..., 0] for own in zip(*fits, strict=True))
                steps = torch.tensor(bellman.span.steps)
                stages.append(Stage(steps, linear, tuple(regression.forests), tuple(values)))
                fits = []
        return TreeCritic(tuple(stages), error)

"""Planning in the anchor model over raw measurements."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_count
from orl_torch.devices import accelerator_for, pick_device
from orl_torch.mdp import MDP
from orl_torch.models.observed import Fit, ObservationModel, Schedule
from orl_torch.models.observed.anchors import feature_map
from orl_torch.models.observed.schedule import PASSES
from orl_torch.offline.learners.approximate import PESSIMISM, Approximate, local_error
from orl_torch.offline.nuisance.features.regression import STAGED
from orl_torch.offline.nuisance.features.training import TrainingFold
from orl_torch.planning import plan
from orl_torch.policies.critics import AnchorCritic, Critic, charged

ANCHORS = 32
SMALL_LOG = 2**13
MAX_STATES, MAX_NUMBERS = 2**15, 2**24
"""Of the planned MDP: its states, and those times its steps or its weights a state."""

Trainer = Callable[[Schedule, bool], None]
"""Runs a schedule, and is told whether its last model is the whole log's."""


class Anchors(Approximate):
    """Fits an `ObservationModel`, and plans in its low-rank kernel with `orl.plan`.

    Args:
        anchors, hidden: K, and the width of the networks. None is 48 on a log of under
            `SMALL_LOG` rows, and else 64.
        features: a feature map of your own: a module, or a class or function that makes one and
            may take `state_dim` and `action_dim`. It gets the encoded inputs and one-hot actions.
        trainer: by default, plain torch on `device`.
        device: by default, a GPU if there is one and the batches are large enough to gain from it.
        passes: over a small log in each round of training, which has 100 to 250 steps.
    """

    def __init__(
        self,
        pessimism: float = PESSIMISM,
        anchors: int = ANCHORS,
        hidden: int | None = 64,
        features: Any = None,
        state_features: Any = None,
        trainer: Trainer | None = None,
        device: Any = None,
        passes: int = PASSES,
    ) -> None:
        super().__init__(pessimism, state_features)
        if trainer is not None and device is not None:
            raise InputError("device has no effect with a trainer, which chooses its own")
        self.anchors, self.hidden, self.features = anchors, hidden, features
        self.trainer, self.device = trainer, device
        self.passes = check_count("passes", passes)

    def critics(self, folds: Sequence[TrainingFold]) -> list[dict[str, Critic]]:
        """The models of all the `folds` are trained as one batch."""
        if self.features is not None and self.anchors != ANCHORS:
            raise InputError("anchors has no effect with a feature map, whose output says how many")
        moves = [int(fold.data.moved.sum()) for fold in folds]
        if len(folds) > 1 and min(moves) < 2 and max(moves) > 0:  # only some have a kernel
            return [self._batch([fold])[0] for fold in folds]
        return self._batch(folds)

    def _batch(self, folds: Sequence[TrainingFold]) -> list[dict[str, Critic]]:
        planners = [_Planner.of(fold) for fold in folds]
        models = self._trained(folds, planners)
        return [self._critic(*each) for each in zip(models, folds, planners, strict=True)]

    def _trained(
        self, folds: Sequence[TrainingFold], planners: list["_Planner | None"]
    ) -> list[ObservationModel]:
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        with torch.random.fork_rng(gpus):
            torch.default_generator.manual_seed(folds[-1].seed)
            blank = self._blank(folds[-1])
            fits = []
            for fold, planner in zip(folds, planners, strict=True):
                model = copy.deepcopy(blank)
                model.scale_rewards(fold.data.reward)
                fits.append(Fit(model, fold.data, planner.next_values if planner else None))
            schedule = Schedule(fits, self.passes)
            if self.trainer:
                self.trainer(schedule, folds[-1].whole)
            else:
                schedule.run(self.device or pick_device(accelerator_for(schedule.work)))
        schedule.model.zero_grad()
        return [fit.model.cpu().eval() for fit in fits]

    def _blank(self, fold: TrainingFold) -> ObservationModel:
        """Its bins depend on the inputs alone, like the encoding, so the folds may share them."""
        data = fold.data
        own = None
        if self.features is not None:
            own = feature_map(self.features, data.x.shape[1], fold.actions)
        timed = fold.task.horizon <= STAGED or fold.steps_differ
        hidden = self.hidden
        if hidden is None:
            hidden = 48 if data.rows < SMALL_LOG else 64
        return ObservationModel.of(
            data, fold.actions, anchors=self.anchors, hidden=hidden, timed=timed, features=own
        )

    def _critic(
        self, model: ObservationModel, fold: TrainingFold, planner: "_Planner | None"
    ) -> dict[str, Critic]:
        values = torch.zeros(fold.task.horizon, model.sizes["anchors"], dtype=torch.float64)
        values = planner.anchor_values(model) if planner else values
        error = self.pessimism * _errors(model, fold, values)
        values = planner.anchor_values(model, error.mean()) if planner else values
        return {"the anchor model": AnchorCritic(model, values, error)}


class _Planner:
    """Plans among a sample of a fold's next observations."""

    def __init__(self, fold: TrainingFold) -> None:
        self.fold, self.task, data = fold, fold.task, fold.data
        states = min(MAX_STATES, MAX_NUMBERS // max(self.task.horizon, 32 * fold.actions))
        self.moves = data.select(data.moved.nonzero()[:states, 0])
        self.offered = fold.behavior(self.moves.next_x)

    @classmethod
    def of(cls, fold: TrainingFold) -> "_Planner | None":
        """None if there is nothing to plan: one step, or no moves."""
        return cls(fold) if fold.task.horizon > 1 and fold.data.moved.sum() > 1 else None

    def anchor_values(self, model: ObservationModel, error: Tensor | float = 0.0) -> Tensor:
        """discount * P_k V_(h+1) [H, K], on the model's device."""
        device = model.ramp_edges.device
        kernel, rewards = model.kernel(self.moves.to(device))
        allowed = self.offered.to(device) > 0
        rewards = charged(rewards, error, self.offered.to(device)).masked_fill(~allowed, 0)
        mdp = MDP(kernel, rewards, self.task.horizon, discount=self.task.discount, allowed=allowed)
        return self.task.discount * kernel.basis_values(plan(mdp).v[1:])

    def next_values(self, model: ObservationModel) -> Tensor:
        """Of each move [n, T], with one step to go, a quarter of them and all but one."""
        values, last = self.anchor_values(model), self.task.horizon - 1
        steps = sorted({last, last - (last - 1) // 4, 1})
        data = self.fold.data
        return _next_values(model, self.fold, data.next_x[data.moved], values[steps]).T


def _next_values(model: ObservationModel, fold: TrainingFold, x: Tensor, values: Tensor) -> Tensor:
    """V [T, N] at the inputs `x`, given the anchors' `values` [T, K]."""
    q = model.q(x.to(values.device), values.unsqueeze(1))
    return q.masked_fill(fold.behavior(x).to(q.device) == 0, -torch.inf).amax(-1)


def _errors(model: ObservationModel, fold: TrainingFold, values: Tensor) -> Tensor:
    """Each step's standard error [H], from the Bellman residuals of a sample of the rows."""
    data, horizon = fold.data, len(values)
    size = max(256, min(2**12, 2**22 // (horizon * fold.actions)))
    shown = data.moved | data.ended
    sample = data.select((shown | ~shown.any()).nonzero()[:size, 0])
    q = model.q(sample.x, values.unsqueeze(1))[:, torch.arange(sample.rows), sample.action]
    later = _next_values(model, fold, sample.next_x, values).roll(-1, 0) * sample.moved
    later[-1] = 0
    residuals = sample.reward + fold.task.discount * later - q
    return torch.tensor([local_error(x, data.rows) for x in residuals], dtype=torch.float64)

"""The anchor model over raw measurements: the logged next observations are its states."""

import copy
import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot, pad

from orl_torch.checks import InputError, check_count
from orl_torch.kernels import LowRankKernel
from orl_torch.models.encoders import checked_anchors
from orl_torch.models.modes import evaluating
from orl_torch.models.observed.steps import Steps

BINS = 8
_ROWS_AT_ONCE = 2**13


class ObservationModel(nn.Module):
    """P(x'_j | x, a) = (1 - end(x, a)) * sum_k weights_k(x, a) * P_k(j), with a mean reward.

    Each anchor P_k is a softmax, over the logged next observations j, of a second network. The
    networks see each input, and its place within each of eight quantile bins.

    Args:
        inputs, actions: D and A.
        ramps: the number of bins in all; `of` places them.
        features: a module that maps N inputs [N, D] and one-hot actions [N, A] to convex weights
            [N, anchors], in place of the built-in network.
        timed: whether the last input, the step, is used.
    """

    ramp_input: Tensor
    ramp_edges: Tensor
    reward_scale: Tensor

    def __init__(
        self,
        inputs: int,
        actions: int,
        ramps: int = 0,
        anchors: int = 32,
        hidden: int = 64,
        timed: bool = True,
        features: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.inputs, self.actions, self.timed, self.own = (
            inputs,
            actions,
            timed,
            features is not None,
        )
        if features is not None:
            anchors = _anchors_of(features.float(), inputs, actions)
        self.sizes: dict[str, Any] = {"inputs": inputs, "actions": actions, "ramps": ramps}
        self.sizes |= {"anchors": check_count("anchors", anchors), "timed": timed}
        self.sizes["hidden"] = check_count("hidden", hidden)
        width = inputs + ramps
        self.features = _network(width + actions, hidden, anchors) if features is None else features
        self.rows = _network(width, hidden, anchors)
        self.heads, self.linear = (
            _network(width + actions, hidden, 2),
            nn.Linear(width + actions, 2),
        )
        nn.init.zeros_(self.linear.weight)
        self.register_buffer("ramp_input", torch.zeros(ramps, dtype=torch.int64))
        self.register_buffer("ramp_edges", torch.zeros(3, ramps))
        self.float().register_buffer("reward_scale", torch.zeros(2, dtype=torch.float64))

    @classmethod
    def of(cls, data: Steps, actions: int, **options: Any) -> "ObservationModel":
        """An untrained model whose bins and reward scale suit `data`."""
        sample = data.x[:: 1 + data.rows // 2**14]
        edges = sample.quantile(torch.linspace(0, 1, BINS + 1).float(), 0).T
        graded = (sample.sort(0).values.diff(dim=0) > 0).sum(0, keepdim=True).T > 1
        column, place = ((edges.diff() > 1e-4) & graded).nonzero().T
        model = cls(data.x.shape[1], actions, len(column), **options)
        low, width = edges[column, place], edges.diff()[column, place]
        mean = ((sample[:, column] - low) / width).clamp(0, 1).mean(0)
        model.ramp_input, model.ramp_edges = column, torch.stack([low, width, mean])
        model.scale_rewards(data.reward)
        return model

    def scale_rewards(self, rewards: Tensor) -> None:
        """Have the networks predict rewards in units of the spread of `rewards` [N]."""
        spread, centre = torch.std_mean(rewards, correction=0)
        size = float(spread) or abs(float(centre)) or 1.0
        self.reward_scale = torch.tensor([float(centre), size], dtype=torch.float64)

    def head_losses(self, batch: Steps) -> dict[str, Tensor]:
        """The mean losses of the reward and of ending. A stack has one for each member."""
        pair = self._pair(batch.x, batch.action)
        reward, ending = (self.heads(pair) + self.linear(pair)).float().unbind(-1)
        scaled = ((batch.reward - self.reward_scale[0]) / self.reward_scale[1]).float()
        surprise = binary_cross_entropy_with_logits(ending, batch.ended.float(), reduction="none")
        return {
            "reward": (reward - scaled).square().mean(-1),
            "end": (surprise * batch.known).mean(-1),
        }

    def kernel_losses(self, moves: Steps, values: Tensor | None = None) -> dict[str, Tensor]:
        """The mean negative log-likelihood of each next observation among those of the N `moves`.

        With next `values` [N, T], also the squared error with which the kernel predicts them.
        """
        weights = self._weights(self._pair(moves.x, moves.action))
        rows = self.rows(self._encoded(moves.next_x)).float().softmax(-2)
        losses = {"nll": -((weights * rows).sum(-1) * rows.shape[-2] + 1e-9).log().mean(-1)}
        if values is not None:
            losses["value"] = (weights @ (rows.mT @ values) - values).square().mean((-2, -1))
        return losses

    @torch.no_grad()
    def predict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Mean rewards [N, A], and weights [N, A, K] that sum to the chance of going on."""
        every = torch.arange(self.actions, device=x.device).repeat(len(x))
        with evaluating(self):
            pair = self._pair(x.repeat_interleave(self.actions, 0), every)
            reward, ending = (self.heads(pair) + self.linear(pair)).double().T
            weights = self._weights(pair).double()
        weights *= (-ending).sigmoid().unsqueeze(-1) / weights.sum(-1, keepdim=True)
        reward = self.reward_scale[0] + self.reward_scale[1] * reward
        return reward.view(len(x), self.actions), weights.view(len(x), self.actions, -1)

    def q(self, x: Tensor, anchor_values: Tensor) -> Tensor:
        """r + weights . (the anchors' discounted values): [..., N, A] from [..., N or 1, K]."""
        size = max(1, _ROWS_AT_ONCE // self.actions)
        values = anchor_values.expand(*anchor_values.shape[:-2], len(x), -1).split(size, -2)
        found = zip(map(self.predict, x.split(size)), values, strict=True)
        return torch.cat([r + torch.einsum("nak,...nk->...na", w, v) for (r, w), v in found], -2)

    @torch.no_grad()
    def kernel(self, moves: Steps) -> tuple[LowRankKernel, Tensor]:
        """The kernel among the next observations of S `moves`, and their mean rewards [S, A].

        The anchors take one step of EM over all of them, which a minibatch only approximates.
        """
        with evaluating(self):
            joint = self.rows(self._encoded(moves.next_x)).double().softmax(0)
            joint *= self._weights(self._pair(moves.x, moves.action))
        shares = joint / joint.sum(1, keepdim=True).clamp(min=1e-300) + 1e-300
        parts = map(self.predict, moves.next_x.split(max(1, _ROWS_AT_ONCE // self.actions)))
        rewards, weights = map(torch.cat, zip(*parts, strict=True))
        return LowRankKernel(weights, (shares / shares.sum(0)).T.contiguous()), rewards

    def input_penalty(self, network: nn.Module) -> Tensor:
        """The group lasso on what a built-in `network` takes from each input. It silences noise."""
        squares = next(network.parameters()).square().sum(-2)[..., : -self.actions]
        return squares.clamp(min=1e-30).sqrt().sum(-1)

    def _encoded(self, x: Tensor) -> Tensor:
        x = x if self.timed else pad(x[..., :-1], (0, 1))
        low, width, mean = self.ramp_edges
        ramps = x.gather(-1, self.ramp_input.expand(*x.shape[:-1], -1))
        ramps = ramps.sub_(low).div_(width).clamp_(0, 1).sub_(mean)
        return torch.cat([x, ramps], -1)

    def _pair(self, x: Tensor, action: Tensor) -> Tensor:
        return torch.cat([self._encoded(x), one_hot(action, self.actions).to(x)], -1)

    def _weights(self, pair: Tensor) -> Tensor:
        if self.own:
            given: Tensor = self.features(pair[..., : self.inputs], pair[..., -self.actions :])
            return given.float()
        logits: Tensor = self.features(pair)
        return logits.float().softmax(-1)


def feature_map(given: Any, inputs: int, actions: int) -> nn.Module:
    """A copy of a module, or what a class or a function makes for these sizes."""
    if callable(given) and not isinstance(given, nn.Module):
        sizes, named = {"state_dim": inputs, "action_dim": actions}, inspect.signature(given)
        given = given(**{name: size for name, size in sizes.items() if name in named.parameters})
    if not isinstance(given, nn.Module):
        raise InputError(f"features must be a torch module or make one, not {type(given).__name__}")
    return copy.deepcopy(given)


def _network(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    inner = nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU()
    return nn.Sequential(*inner, nn.Linear(hidden, outputs))


@torch.no_grad()
def _anchors_of(features: nn.Module, inputs: int, actions: int) -> int:
    x, action = torch.linspace(-1, 1, 8).outer(torch.ones(inputs)), torch.arange(8) % actions
    try:
        with evaluating(features):
            weights = features(x.float(), one_hot(action, actions).float())
    except RuntimeError as error:
        sizes = f"{inputs} inputs and {actions} one-hot actions"
        raise InputError(f"the feature map must take {sizes}: {error}") from error
    return checked_anchors(weights, len(x))

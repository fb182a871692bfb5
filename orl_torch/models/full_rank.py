"""The neural baseline without anchors: a softmax over all next states."""

from typing import Any, Self

from torch import Tensor, nn
from torch.nn.functional import pad

from orl_torch.checks import InputError, check_size
from orl_torch.data import Log, Transitions
from orl_torch.kernels import DenseKernel
from orl_torch.models.feature_model import FeatureModel


class FullRankModel(FeatureModel):
    """P(. | s, a) = features(s, a): a network gives each row in full, so the kernel is dense.

    `train` makes that kernel the prior of the counts.

    Args:
        features: a module that maps the features of N states and N actions to probabilities
            [N, S + 1]. The last is that of the episode's end, and is left out of a log that has
            none. `MLP(state_dim, action_dim, S + 1)` is one.
        states, actions, state_features, action_features: as for `AnchorModel`.
    """

    def __init__(
        self,
        features: nn.Module,
        states: Any,
        actions: Any = None,
        state_features: Any = None,
        action_features: Any = None,
    ) -> None:
        if not isinstance(features, nn.Module):
            raise InputError(f"features must be a torch module, not {type(features).__name__}")
        super().__init__(features, states, actions, state_features, action_features)
        self._can_end = True
        self.to(self.encoder.like.device, self.encoder.like.dtype)

    def reset_parameters(self, logits: bool) -> None:
        super().reset_parameters(logits)
        check_size("the kernel", pairs=self.states * self.actions, states=self.states)
        if (found := self.encoder.anchors()) != self.states + 1:
            raise InputError(
                f"the feature map must give {self.states + 1} probabilities, not {found}: "
                "one for each state, and one for the episode's end"
            )
        self._can_end = self._outcomes() > self.states

    def fit(self, log: Log) -> Self:
        """Count `log`, with the network held fixed. `experiment.train` trains it."""
        return self.eval().observe(log)

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | {"can_end": self._can_end}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self._can_end = bool(state["can_end"])

    def _mixed(self, weights: Tensor, batch: Transitions) -> Tensor:
        return self._rows_of(weights).gather(-1, batch.outcome.unsqueeze(-1)).squeeze(-1)

    def _rows_of(self, weights: Tensor) -> Tensor:
        if self._can_end:
            return weights
        moves = weights[..., :-1]
        total = moves.sum(-1, keepdim=True)
        # A row keeps its mass, which is its share of the posterior, or nothing in a terminal state.
        return pad(
            moves * (weights.sum(-1, keepdim=True) / total.masked_fill(total == 0, 1)), (0, 1)
        )

    def _kernel_of(self, weights: Tensor) -> DenseKernel:
        return DenseKernel(self._rows_of(weights)[..., :-1].contiguous())

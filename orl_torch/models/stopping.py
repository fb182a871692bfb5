"""Early stopping, for every network that is trained here: going back to the best epoch."""

import math

import torch
from torch import Tensor, nn

from orl_torch.checks import InputError


class BestEpoch:
    """The lowest held-out `loss` so far, and the `weights` that a module had then."""

    def __init__(self) -> None:
        self.loss = math.inf
        self.weights: dict[str, Tensor] = {}

    def update(self, module: nn.Module, loss: float) -> None:
        if loss < self.loss:
            self.loss = loss
            self.weights = {name: x.detach().clone() for name, x in _trained(module).items()}

    @torch.no_grad()
    def restore(self, module: nn.Module) -> None:
        for name, tensor in _trained(module).items():
            tensor.copy_(self.weights.get(name, tensor))


def check_finite(loss: float, epoch: int, advice: str) -> None:
    if not math.isfinite(loss):
        raise InputError(f"training diverged in epoch {epoch}, to a loss of {loss}: {advice}")


def _trained(module: nn.Module) -> dict[str, Tensor]:
    """The parameters, and the running statistics of any normalisation layers."""
    running = {name: x for name, x in module.named_buffers() if ".running_" in name}
    return dict(module.named_parameters()) | running

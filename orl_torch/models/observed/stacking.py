"""Several models of one shape as one module, whose inputs and outputs gain a leading axis.

A small network spends its time on calling torch, and a stack makes each call once for all.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from orl_torch.models.observed.anchors import ObservationModel


class StackedLinear(nn.Module):
    """M linear `layers`, from inputs [M, N, D] to [M, N, K]."""

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.stack([layer.weight.detach() for layer in layers]))
        self.bias = nn.Parameter(torch.stack([layer.bias.detach() for layer in layers]))

    def forward(self, x: Tensor) -> Tensor:
        # In this order, the gradient comes in the layout of the weights.
        return torch.baddbmm(self.bias.unsqueeze(-1), self.weight, x.mT).mT


class InTurn(nn.ModuleList):
    """M modules of the user's, which may do anything, so each is called by itself."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.stack([module(*own) for module, *own in zip(self, *inputs, strict=True)])


class Stack:
    """The `members`, which share their sizes and bins, and the `model` that trains them at once."""

    def __init__(self, members: Sequence[ObservationModel]) -> None:
        self.members = members
        self.model = copy.deepcopy(members[0])
        self.model.reward_scale = torch.stack([x.reward_scale for x in members], 1).unsqueeze(-1)
        if self.model.own:
            self.model.features = InTurn(x.features for x in members)
        self._layers: list[tuple[StackedLinear, list[nn.Linear]]] = []
        for name, module in members[0].named_modules():
            is_users = self.model.own and name.startswith("features.")
            if isinstance(module, nn.Linear) and not is_users:
                layers = [cast(nn.Linear, member.get_submodule(name)) for member in members]
                self.model.set_submodule(name, stacked := StackedLinear(layers))
                self._layers.append((stacked, layers))

    @torch.no_grad()
    def to_members(self) -> None:
        """Give each member its part of the stacked weights, on their device."""
        if (device := self.model.ramp_edges.device) != self.members[0].ramp_edges.device:
            for member in self.members:
                member.to(device)
        for stacked, own in self._weights():
            own.copy_(stacked)

    @torch.no_grad()
    def from_members(self) -> None:
        for stacked, own in self._weights():
            stacked.copy_(own)

    def _weights(self) -> Iterator[tuple[Tensor, Tensor]]:
        for stacked, layers in self._layers:
            yield from zip(stacked.weight, (layer.weight for layer in layers), strict=True)
            yield from zip(stacked.bias, (layer.bias for layer in layers), strict=True)

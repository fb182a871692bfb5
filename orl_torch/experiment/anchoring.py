"""The shipped models and rewards that take their form from what the source of data offers."""

import torch
from torch import Tensor, nn

from orl_torch.checks import InputError, check_size
from orl_torch.data import Labels
from orl_torch.models import (
    MLP,
    AnchorModel,
    FullRankModel,
    LinearReward,
    TabularReward,
    anchor_weights,
    find_anchors,
)


def anchor_model(
    states: Labels,
    actions: Labels,
    weights: Tensor | None,
    table: Tensor | None,
    anchors: int | None = None,
) -> AnchorModel:
    """With the true `weights` if known; else with anchors found in the feature `table`.

    A number of `anchors` projects the other pairs onto their hull. Where the table describes
    states alone, each action gets its own copy of the anchors.
    """
    if weights is None or anchors is not None:
        if table is None:
            raise InputError("model=anchor needs features=, or an environment that has features")
        spread = table.flatten(0, -2).std(0, correction=0)
        phi = (table / spread.masked_fill(spread == 0, 1)).reshape(len(states), -1, len(spread))
        try:
            weights = anchor_weights(phi, find_anchors(phi, anchors), project=anchors is not None)
        except InputError as error:
            raise InputError(f"{error}: set model.anchors") from error
        if table.ndim == 2:
            check_size(
                "the weights",
                pairs=len(states) * len(actions),
                anchors=weights[0].numel() * len(actions),
            )
            weights = (torch.eye(len(actions)).unsqueeze(-1) * weights.unsqueeze(1)).flatten(2)
    return AnchorModel(weights, states, actions)


def full_rank_model(
    states: Labels,
    actions: Labels,
    state_features: Tensor | None,
    state_dim: int,
    hidden: int = 64,
    layers: int = 2,
) -> FullRankModel:
    """The shipped MLP, with one output for each state and one for the episode's end."""
    network = MLP(state_dim, len(actions), len(states) + 1, hidden, layers)
    return FullRankModel(network, states, actions, state_features)


def reward_module(states: Labels, actions: Labels, table: Tensor | None) -> nn.Module:
    """Linear in the feature `table`, of states or of pairs; without one, a reward for each pair."""
    return TabularReward(len(states), len(actions)) if table is None else LinearReward(table)

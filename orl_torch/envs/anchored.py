"""An MDP with low-rank dynamics that depend smoothly on observed features."""

import numpy as np
import torch
from torch import Tensor

from orl_torch.checks import check_count, check_range, check_size
from orl_torch.envs.environment import Environment
from orl_torch.kernels import LowRankKernel
from orl_torch.mdp import MDP


def anchor_mdp(
    horizon: int | None = 20,
    states: int = 500,
    actions: int = 4,
    anchors: int = 8,
    dimensions: int = 3,
    concentration: float = 0.3,
    seed: int = 0,
) -> Environment:
    """States have uniform features, and each action shifts them by its own offset.

    A pair weights the anchors by the inverse fourth power of its distance from them, so an
    anchor weights only itself. The anchors' rows are Dirichlet and rewards are uniform.
    """
    sizes = {"states": states, "actions": actions, "anchors": anchors, "dimensions": dimensions}
    for name, size in sizes.items():
        check_count(name, size)
    check_range("anchors", anchors, 1, states * actions)
    check_size("the weights", states=states, actions=actions, anchors=max(anchors, dimensions))
    rng = np.random.default_rng(check_count("seed", seed, 0))
    features = torch.from_numpy(rng.uniform(-1, 1, (states, dimensions)))
    offsets = torch.from_numpy(rng.uniform(-0.5, 0.5, (actions, dimensions)))
    places = (features.unsqueeze(1) + offsets).flatten(0, 1)
    chosen = _spread_out(places, anchors, rng)
    distance = torch.cdist(places, places[chosen], compute_mode="donot_use_mm_for_euclid_dist")
    weights = distance.log_().mul_(-4).nan_to_num_().softmax(-1).view(states, actions, anchors)
    alpha = np.full(states, check_range("concentration", concentration, 1e-6))
    kernel = LowRankKernel(weights, torch.from_numpy(rng.dirichlet(alpha, anchors)))
    pairs = torch.tensor([divmod(row, actions) for row in chosen])
    mdp = MDP(kernel, rng.random((states, actions)), horizon)
    return Environment(mdp, features=features, weights=weights, anchors=pairs)


def _spread_out(places: Tensor, count: int, rng: np.random.Generator) -> list[int]:
    """Rows of `places`, each drawn in proportion to its squared distance from the earlier ones."""
    chosen, nearest = [], places.new_full((len(places),), 1e30)
    for _ in range(count):
        chosen.append(int(rng.choice(len(places), p=(nearest / nearest.sum()).numpy())))
        nearest = nearest.minimum((places - places[chosen[-1]]).square().sum(-1))
    return chosen

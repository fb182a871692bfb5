"""Fitting the logging policy to observations, and finding where an action was unavailable."""

import math
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy

from orl_torch.models.observed.forest import DEPTH, LEAVES, Forest
from orl_torch.models.observed.ridge import INTERCEPT, with_intercept
from orl_torch.offline.nuisance.features.boosting import MIN_ROWS, boosted
from orl_torch.policies.behavior import Behavior, with_edges, with_squares

if TYPE_CHECKING:
    from orl_torch.offline.nuisance.features.trajectories import Trajectories

ROWS_TIMES_ACTIONS = 2**18
MISSING_ROWS = 8.0
"""The rows of an action that a region must be short of before it counts as closed there."""
CLEARANCE = 0.4
"""Near a closed region, an action needs this share of the chance that it usually has."""
EDGES, OUTERMOST = 8, 0.015
_ABSENT, _FLAT = -30.0, 1e-5


def cross_fitted(episodes: "Trajectories") -> tuple[list[Behavior], Tensor, Tensor]:
    """The fits without each fold and, last, the whole log's; and two held-out chances [N, A].

    The first are zero where the action is closed. The second, like the fits, also keep clear of
    the edge of such a region: a plan would be drawn to just where that was placed too far out.
    """
    x, action, actions = episodes.x, episodes.log.action, episodes.actions
    most = max(ROWS_TIMES_ACTIONS // actions, 2**13)
    subsets = (episodes.training(k, most) for k in (*episodes.folds, None))
    fits = [
        _fitted_behavior(x[rows], action[rows], episodes.checking[rows], actions)
        for rows in subsets
    ]
    linear, trees = torch.empty(2, len(x), actions, dtype=torch.float64)
    for k in episodes.folds:
        rows = episodes.held_out(k)
        linear[rows], trees[rows] = fits[k].members(x[rows])
    taken = [chances.gather(1, action.unsqueeze(-1)) for chances in (linear, trees)]
    shares = torch.linspace(0, 1, 5, dtype=torch.float64)
    share = float(shares[(taken[0].lerp(taken[1], shares) + 1e-6).log().sum(0).argmax()])
    fitted, never = linear.lerp_(trees, share), min(len(x) ** -0.5, 0.02, 0.2 / actions)
    cutoff = torch.tensor([_cutoff(fitted[:, a], action == a, never) for a in range(actions)])
    plain = replace(fits[-1], cutoff=(cutoff := cutoff.double()), floor=never).on_offer(fitted)
    sharp = (cutoff > 0) & (share >= 0.5)  # or the chances fall smoothly, and small ones are real
    usual = action.bincount(fitted.gather(1, action.unsqueeze(-1))[:, 0], actions)
    cutoff = cutoff.maximum(CLEARANCE * sharp * usual / action.bincount(None, actions).clamp(min=1))
    shared: dict[str, Any] = {"tree_share": share, "cutoff": cutoff, "floor": never}
    fits = [replace(fit, rims=fit.rims.masked_fill(~sharp, -math.inf), **shared) for fit in fits]
    for k in episodes.folds:
        rows = episodes.held_out(k)
        fitted[rows] = fits[k].on_offer(fitted[rows], x[rows])
    return fits, plain, fitted


def given_past(chances: Tensor, action: Tensor, past: Tensor, rows: Tensor) -> Tensor:
    """The chance [N] of each `action`, mended by the episode's `past` [N, d] if that helps."""
    spread, centre = torch.std_mean(past, 0, correction=0)
    now, past = chances.log(), (past - centre) / spread.clamp(min=1e-300)
    fits = []
    for inputs in (now, torch.cat([now, past], 1)):
        logits = with_intercept(inputs) @ _logistic(inputs[rows], action[rows], chances.shape[1])
        fits.append(logits.log_softmax(-1).gather(1, action.unsqueeze(-1))[:, 0])
    gain, parameters = (fits[1] - fits[0])[rows].sum(), past.shape[1] * (chances.shape[1] - 1)
    if gain > parameters + MISSING_ROWS:
        return fits[1].exp().clamp(min=float(chances.min()))
    return chances.gather(1, action.unsqueeze(-1))[:, 0]


def _fitted_behavior(x: Tensor, action: Tensor, checking: Tensor, actions: int) -> Behavior:
    forests, values = [Forest.empty()] * actions, [torch.zeros(0, LEAVES).double()] * actions
    counts = action[~checking].bincount(minlength=actions)
    offsets, shown = (counts.double() + 1e-9).log(), counts.nonzero()[:, 0].tolist()
    checked = checking & (counts[action] > 0)
    edges, rims = _edges(x, action, actions)
    if len(shown) > 1 and checked.sum() >= MIN_ROWS:
        trees, rounds = boosted(
            "Classifier",
            with_edges(x, edges),
            action,
            ~checking,
            checked,
            max_depth=DEPTH - 1,
            max_bins=255,
        )
        scored = shown[1:] if len(shown) == 2 else shown  # two classes have one score
        offsets = torch.full_like(offsets, _ABSENT).index_fill(0, torch.tensor(shown), 0)
        offsets[scored] = torch.tensor(trees._baseline_prediction).flatten()
        for output, own in enumerate(scored):
            forests[own], values[own] = Forest.of(trees, rounds, output)
    return Behavior(
        _logistic(x, action, actions),
        edges,
        rims,
        tuple(forests),
        tuple(values),
        offsets,
        1.0,
        0 * offsets,
        0.0,
    )


def _edges(x: Tensor, action: Tensor, actions: int) -> tuple[Tensor, Tensor]:
    """The commonest actions' edges [2 D + 1, A], and rims [A] that leave out their outermost."""
    counts, inputs = action.bincount(None, actions), with_squares(x)
    edges, rims = inputs.new_zeros(inputs.shape[1], actions), inputs.new_full((actions,), -math.inf)
    for own in counts.argsort(descending=True, stable=True)[: min(EDGES, int((counts > 0).sum()))]:
        edges[:, own] = _edge(inputs, (action == own).double())
        rims[own] = (inputs[action == own] @ edges[:, own]).quantile(OUTERMOST)
    return edges, rims


def _edge(inputs: Tensor, y: Tensor) -> Tensor:
    """w of the likeliest P(y | x) = p * sigmoid(w . [x, x^2, 1]): a rate that stops at an edge.

    Trees would make a staircase of a rule that weighs several columns.
    """
    from scipy.optimize import minimize

    def loss(numbers: Any) -> tuple[float, Any]:
        w = torch.tensor(numbers)
        gate, rate = (inputs @ w[1:]).sigmoid(), w[0].sigmoid()
        chance = (rate * gate).clamp(1e-12, 1 - 1e-12)
        slope = (chance - y) / (1 - chance)
        gradient = torch.cat([(slope.sum() * (1 - rate))[None], (slope * (1 - gate)) @ inputs])
        total = binary_cross_entropy(chance, y, reduction="sum") + _FLAT * w @ w / 2
        return float(total), (gradient + _FLAT * w).numpy()

    start = [0.0] * (inputs.shape[1] + 1)
    return torch.tensor(
        minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60}).x[1:]
    )


def _logistic(x: Tensor, action: Tensor, actions: int) -> Tensor:
    """Coefficients [D + 1, A]."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    shown, found = action.unique().tolist(), torch.zeros(x.shape[1] + 1, actions).double()
    found[-1], found[-1, shown] = _ABSENT / INTERCEPT, 0
    if len(shown) > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fit: Any = LogisticRegression().fit(x.double().numpy(), action.numpy())
        scored = shown[1:] if len(shown) == 2 else shown
        found[:-1, scored] = torch.tensor(fit.coef_).T
        found[-1, scored] = torch.tensor(fit.intercept_) / INTERCEPT
    return found


def _cutoff(fitted: Tensor, taken: Tensor, never: float) -> float:
    """The `fitted` chance below which the action was really `taken` less often than `never`.

    A classifier's small chances are seldom small enough, so they are calibrated first.
    """
    from sklearn.isotonic import isotonic_regression

    fitted, order = fitted.sort(stable=True)
    rare = int((isotonic_regression(taken[order].double().numpy()) < never).sum())
    share = float(taken.double().mean())
    if rare == len(fitted) or (share < never and taken[order[rare:]].sum() < MISSING_ROWS):
        return 1.0
    return float((fitted[rare - 1] + fitted[rare]) / 2) if rare * share >= MISSING_ROWS else 0.0

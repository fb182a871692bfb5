"""Distilling action values into a rule that asks at most three questions of a row."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from orl_torch.data import Log
from orl_torch.models.observed import Encoder
from orl_torch.models.observed.encoding import MISSING
from orl_torch.offline.core.problem import Candidate
from orl_torch.offline.nuisance.representation import Choices, Representation
from orl_torch.policies.rule import STEP, Rule, Split

PROPOSED, HALVED = 32, 8
WORTH_ASKING = 0.015
"""The share of the best constant action's regret that a question must remove."""


def short_rules(fit: Representation, learned: Candidate) -> Candidate | None:
    """Each fold's policy is distilled on its own training rows, so the rule can be valued too."""
    if (encoder := fit.rule_encoder) is None:
        return None

    def rule(fold: int | None) -> Rule:
        choices = fit.choices(fold, learned.policy if fold is None else learned.by_fold[fold])
        return distilled(fit.episodes.log, fit.asked.horizon, encoder, choices)

    return fit.cross_fit(rule)


def distilled(log: Log, horizon: int, encoder: Encoder, choices: Choices) -> Rule:
    """The tree that loses least, among all that ask the questions which deeper trees propose.

    A tree that is grown greedily misses two columns that only matter together.
    """
    seen, step, q, weight = choices
    regret = q.amax(-1, keepdim=True) - q
    regret = regret.nan_to_num(posinf=float(regret.nan_to_num(posinf=0).max()) or 1.0)
    regret /= float(regret.max()) or 1.0
    values = torch.cat([seen.like(encoder.columns).values, step.unsqueeze(-1)], 1)
    questions = list(dict.fromkeys(_proposals(values, encoder, regret, weight)))
    answers = torch.stack([0 * weight, *(one.holds(values) for one in questions)], 1)[:, 1:]
    loss = regret * weight.unsqueeze(-1)
    root = _best(questions, answers, loss, WORTH_ASKING * float(loss.sum(0).min()) + 1e-12, 3)
    used = sorted(_columns(root) - {STEP})
    columns, root = tuple(encoder.columns[i] for i in used), _renumbered(root, used, set())
    return Rule(log.action_labels, horizon, columns, root, headers=log.headers)


def _proposals(values: Tensor, encoder: Encoder, regret: Tensor, weight: Tensor) -> Iterator[Split]:
    """The best splits of scikit-learn's tree for the regrets, and its best columns' medians."""
    from sklearn.tree import DecisionTreeRegressor

    numeric = [*encoder.numeric.tolist(), STEP]
    ranks = torch.stack([_ranks(values[:, i]) for i in numeric], 1)  # the tree works in float32
    inputs = torch.cat([encoder.flags(values), ranks], 1).numpy()
    flags = [Split(column, level, 0.0, False, 0, 0) for column, level in encoder.levels.T.tolist()]
    centred = (regret - regret.mean(-1, keepdim=True)).numpy()
    fitted = DecisionTreeRegressor(max_depth=6, min_weight_fraction_leaf=0.01, random_state=0)
    tree = fitted.fit(inputs, centred, weight.numpy()).tree_
    spread = tree.impurity * tree.weighted_n_node_samples
    gains = spread - spread[tree.children_left] - spread[tree.children_right]
    nodes = (node for node in (-gains).argsort() if tree.children_left[node] >= 0)
    for node in islice(nodes, PROPOSED):
        if (i := tree.feature[node] - len(flags)) < 0:
            yield flags[i]
        else:
            low, side = ranks[:, i] <= tree.threshold[node], tree.missing_go_to_left[node]
            yield _round_split(values, numeric[i], low, not side)
    for i in (-fitted.feature_importances_).argsort(stable=True)[:HALVED] - len(flags):
        if i < 0:
            yield flags[i]
        else:
            yield _round_split(values, numeric[i], ranks[:, i] <= ranks[:, i].nanmedian(), False)


def _best(
    questions: list[Split], answers: Tensor, loss: Tensor, cost: float, depth: int
) -> Split | int:
    """The tree with the least `loss` [n, A] plus `cost` a question, given the `answers` [n, Q]."""
    least, action = loss.sum(0).min(0)
    if not depth or not questions or not len(loss):
        return int(action)
    totals = cost + sum(
        _least(side, answers, loss, cost, depth - 1) for side in (answers, 1 - answers)
    )
    assert isinstance(totals, Tensor)
    if totals.min() >= least:
        return int(action)
    # Two orders of the same questions tie. The stronger question, not rounding, should go first.
    first = int((totals <= totals.min() + 1e-9 * least).nonzero()[0])
    holds = answers[:, first] > 0
    yes, no = (_best(questions, answers[x], loss[x], cost, depth - 1) for x in (holds, ~holds))
    return replace(questions[first], yes=yes, no=no)


def _least(among: Tensor, answers: Tensor, loss: Tensor, cost: float, depth: int) -> Tensor:
    """The least loss [Q] with `depth` more questions, in the rows of each column of `among`."""
    whole = among.T @ loss
    if depth == 0:
        return whole.amin(-1)
    if depth == 1:
        yes = torch.stack([among.T @ (answers * own.unsqueeze(-1)) for own in loss.T], -1)
        split = yes.amin(-1) + (whole.unsqueeze(1) - yes).amin(-1)
    else:
        parts = ((answers[rows], loss[rows]) for rows in among.T > 0)
        split = torch.stack(
            [_least(x, x, y, cost, 1) + _least(1 - x, x, y, cost, 1) for x, y in parts]
        )
    return whole.amin(-1).minimum(cost + split.amin(-1))


def _ranks(column: Tensor) -> Tensor:
    ranks: Tensor = column.nan_to_num(0).unique(return_inverse=True)[1].float()
    return ranks.masked_fill(column.isnan(), math.nan)


def _round_split(values: Tensor, column: int, low: Tensor, if_missing: bool) -> Split:
    """The roundest one that moves few of the rows [N] across."""
    cells = values[:, column]
    below, above = cells[low], cells[~low & ~cells.isnan()]
    if not (len(below) and len(above)):
        return Split(column, MISSING, 0.0, False, 0, 0)
    edge, middle = float(below.max()), float(below.max() + above.min()) / 2
    top = math.ceil(math.log10(float(cells.nan_to_num(0).abs().max())))
    few = min(len(cells) / 50, len(below) / 4, len(above) / 4)
    rounded = (round(x, digits) for digits in range(-top, 17 - top) for x in (edge, middle))
    found = next((x for x in rounded if abs((cells <= x).sum() - len(below)) <= few), middle)
    return Split(column, None, found + 0.0, if_missing and bool(cells.isnan().any()), 0, 0)


def _columns(node: Split | int) -> set[int]:
    return (
        set() if isinstance(node, int) else {node.column, *_columns(node.yes), *_columns(node.no)}
    )


def _renumbered(node: Split | int, used: list[int], present: set[int]) -> Split | int:
    """With indices into the `used` columns, and no word of gaps in those known to be `present`."""
    if isinstance(node, int):
        return node
    gaps_go = node.holds(torch.full((1, max([0, *used]) + 2), math.nan)).item()
    known = (present if gaps_go == side else present | {node.column} for side in (True, False))
    yes, no = (_renumbered(x, used, own) for x, own in zip((node.yes, node.no), known, strict=True))
    node = replace(node, if_missing=node.if_missing and node.column not in present)
    return replace(
        node, column=STEP if node.column == STEP else used.index(node.column), yes=yes, no=no
    )

"""Anchors, and the convex weights that express every pair's features through them."""

from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import (
    InputError,
    as_floats,
    check_count,
    check_entries,
    first_true,
    sum_tolerance,
)
from orl_torch.data.sampling import as_pairs

MAX_FOUND_ANCHORS = 256
_CHUNK_NUMBERS = 2**22


@torch.no_grad()
def anchor_weights(phi: Any, anchors: Any = None, project: bool = False) -> Tensor:
    """Convex weights [S, A, K] with `weights @ phi[anchors] = phi`.

    Args:
        phi: features [S, A, d].
        anchors: pairs [K, 2] as (s, a); those of `find_anchors` if omitted.
        project: gives a pair outside the anchors' hull the weights of the nearest point in it,
            instead of refusing it.
    """
    phi = _as_features(phi)
    pairs = find_anchors(phi) if anchors is None else as_pairs("anchors", anchors, *phi.shape[:2])
    own = tuple(pairs.to(phi.device).T)
    weights, distance = _nearest(phi, phi[own])
    if not project and (first := first_true(distance > _tolerance(phi[own]))) is not None:
        raise InputError(
            f"phi{first}, the pair of state {first[0]} and action {first[1]}, is at distance "
            f"{distance[tuple(first)]:.3g} from the anchors' hull: add anchors, or project it"
        )
    weights[own] = torch.eye(len(pairs)).to(weights)
    return weights


@torch.no_grad()
def convex_weights(points: Any, vertices: Any) -> tuple[Tensor, Tensor]:
    """The nearest point in the hull of `vertices` [K, d] to each of `points` [..., d].

    Minimises |w @ vertices - point| over w >= 0 that sum to one. Gives the weights w [..., K] and
    that distance [...].
    """
    points, vertices = as_floats("points", points), as_floats("vertices", vertices)
    if vertices.ndim != 2 or points.shape[-1:] != vertices.shape[1:] or len(vertices) == 0:
        raise InputError("points and vertices must be [..., d] and [K, d]")
    check_entries("points", points, signed=True)
    check_entries("vertices", vertices, signed=True)
    return _nearest(points, vertices.to(points.device))


@torch.no_grad()
def find_anchors(phi: Any, count: int | None = None) -> Tensor:
    """Pairs [K, 2] whose hull holds all of `phi` [S, A, d], or the first `count` of them.

    Successive projection finds the vertices of a simplex. If the hull has more, the pair
    farthest from it is added in turn.
    """
    phi = _as_features(phi)
    points = phi.flatten(0, 1)
    most = MAX_FOUND_ANCHORS if count is None else check_count("count", count)
    tolerance = _tolerance(points)
    chosen = _successive_projection(points.double(), most, tolerance)
    outside = torch.arange(len(points), device=phi.device)
    while len(chosen) != count:
        distance = _nearest(points[outside], points[chosen])[1]
        if distance.max() <= tolerance:
            break
        if len(chosen) == most:
            raise InputError(
                f"the hull of phi has over {most} vertices: ask for a count, and project"
            )
        chosen.append(int(outside[distance.argmax()]))
        outside = outside[distance > tolerance]
    return torch.tensor([divmod(row, phi.shape[1]) for row in chosen], device=phi.device)


def _as_features(phi: Any) -> Tensor:
    features = as_floats("phi", phi)
    if features.ndim != 3 or features.numel() == 0:
        raise InputError(f"phi must be [S, A, d], not {list(features.shape)}")
    check_entries("phi", features, signed=True)
    return features


def _tolerance(points: Tensor) -> float:
    """A distance that rounding can explain, at the scale of `points` [N, d]."""
    low, high = points.aminmax(dim=0)
    rounding = 16 * torch.finfo(points.dtype).eps * low.abs().maximum(high.abs()).norm()
    return float(0.1 * sum_tolerance(points.dtype) * (high - low).norm() + rounding)


def _successive_projection(points: Tensor, most: int, tolerance: float) -> list[int]:
    chosen = [int((points - points.mean(0)).norm(dim=1).argmax())]
    residual = points - points[chosen[0]]
    while len(chosen) < most:
        length, row = residual.norm(dim=1).max(0)
        if length <= tolerance:
            break
        chosen.append(int(row))
        direction = residual[row] / length
        residual.addr_(residual @ direction, direction, alpha=-1)
    return chosen


def _nearest(points: Tensor, vertices: Tensor) -> tuple[Tensor, Tensor]:
    """Least squares serves the points that it gives convex weights; an active set, the rest."""
    flat, count = points.reshape(-1, points.shape[-1]), len(vertices)
    centre = vertices.double().mean(0)
    scale = float((vertices - centre).norm(dim=1).max()) or 1.0
    corners = (vertices - centre) / scale
    inverse = torch.linalg.pinv(corners, rtol=1e-11)
    weights, distance = flat.new_empty(len(flat), count), flat.new_empty(len(flat))
    chunk = max(1, _CHUNK_NUMBERS // max(count**2, flat.shape[1]))
    for start in range(0, len(flat), chunk):
        targets = (flat[start : start + chunk] - centre) / scale
        found = targets @ inverse
        found += (1 - found.sum(-1, keepdim=True)) / count
        outside = found.amin(-1) < -1e-11
        if outside.any():
            found[outside] = _active_set(targets[outside], corners)
        found = found.clamp(min=0) / found.clamp(min=0).sum(-1, keepdim=True)
        weights[start : start + chunk] = found
        distance[start : start + chunk] = (found @ corners - targets).norm(dim=-1) * scale
    return weights.reshape(*points.shape[:-1], count), distance.reshape(points.shape[:-1])


def _active_set(targets: Tensor, corners: Tensor) -> Tensor:
    """Wolfe's nearest-point method, for all `targets` [N, d] at once: weights [N, K]."""
    gram, linear = corners @ corners.T, targets @ corners.T
    nearest = (gram.diagonal() - 2 * linear).argmin(-1, keepdim=True)
    weights = torch.zeros_like(linear).scatter_(-1, nearest, 1)
    rows, support = torch.arange(len(targets), device=targets.device), weights > 0
    for _ in range(20 * len(corners)):
        now, goal = weights[rows], _affine_optimum(gram, linear[rows], support)
        # Move toward the optimum of the support until a weight reaches zero, and drop that one.
        reach, blocker = torch.where(goal < 0, now / (now - goal), torch.inf).min(-1, keepdim=True)
        blocked = reach <= 1
        weights[rows] = now = now.lerp(goal, reach.clamp(max=1)).clamp(min=0)
        slope = now @ gram - linear[rows]
        slope = (slope - (slope * now).sum(-1, keepdim=True)).masked_fill(support, 0)
        descent, newcomer = slope.min(-1, keepdim=True)
        support = support.scatter(-1, torch.where(blocked, blocker, newcomer), ~blocked)
        going = (blocked | (descent < -1e-14 * (1 + linear[rows].abs().amax(-1, True)))).squeeze(-1)
        rows, support = rows[going], support[going]
        if len(rows) == 0:
            break
    return weights


def _affine_optimum(gram: Tensor, linear: Tensor, support: Tensor) -> Tensor:
    """The least-squares weights [N, K] that sum to one and are zero off `support`."""
    on = support.to(gram)
    # Adding ones changes nothing on the constraint, and makes the matrix positive definite.
    matrix = (gram + 1) * on.unsqueeze(-1) * on.unsqueeze(-2) + torch.diag_embed(1 - on + 1e-15)
    free, shift = torch.linalg.solve(matrix, torch.stack([linear * on, on], -1)).unbind(-1)
    weights: Tensor = free + shift * (1 - free.sum(-1, True)) / shift.sum(-1, True)
    return weights

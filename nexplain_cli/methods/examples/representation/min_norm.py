"""Wolfe's minimum-norm point of a convex hull (1976), for many hulls at once."""

import numpy as np

from nexplain_cli.engine.arrays import Array

# A point improves on the present one only if it leans towards the origin by more than rounding.
LEAN = 1e-13


def is_origin(nearest: Array, weights: Array, lengths: Array) -> Array:
    return np.linalg.norm(nearest, axis=1) <= 1e-15 * (weights * lengths).sum(axis=1)


def promise(nearest: Array, products: Array, squares: Array) -> Array:
    """How much each point p offers, given nearest·p and ‖p‖². Dividing by ‖p‖² makes nearby points enter first."""
    size = np.einsum("qd,qd->q", nearest, nearest)[:, None]
    return (size - products) / squares - LEAN * np.sqrt(size / squares)


def min_norm_point(points: Array, weights: Array) -> tuple[Array, Array, bool]:
    """Points of (hulls, count, dimensions) and starting weights on affinely independent ones.

    Returns the best weights, the points that they give, and whether every hull finished.
    """
    squares = np.einsum("qcd,qcd->qc", points, points)
    lengths, weights = np.sqrt(squares), weights.copy()
    nearest = np.einsum("qc,qcd->qd", weights, points)
    corral, active = weights > 0, np.arange(len(points))
    for _ in range(100 + 20 * min(points.shape[1:])):
        if not len(active):
            break
        target, foot = _affine_minimum(points, corral[active], active)
        blocked = corral[active] & (target <= 0)
        # Move towards the affine minimum until a weight reaches zero; that point leaves.
        current = weights[active]
        room = np.where(blocked, current / np.maximum(current - target, np.finfo(float).tiny), np.inf)
        step = np.minimum(room.min(axis=1, keepdims=True), 1)
        usable = np.isfinite(target).all(axis=1) & (step[:, 0] > 0)
        moved = np.where(room == step, 0, np.maximum(current + step * (target - current), 0))
        weights[active[usable]] = moved[usable]
        corral[active] = weights[active] > 0
        arrived = usable & ~blocked.any(axis=1)
        settled = active[arrived]
        nearest[settled] = foot[arrived]
        offers = promise(nearest[settled], (points[settled] @ nearest[settled, :, None])[..., 0], squares[settled])
        offers[corral[settled] | np.isnan(offers)] = 0
        entering = (offers.max(axis=1) > 0) & ~is_origin(nearest[settled], weights[settled], lengths[settled])
        entering &= corral[settled].sum(axis=1) <= points.shape[2]
        corral[settled[entering], offers.argmax(axis=1)[entering]] = True
        active = np.sort(np.concatenate([active[usable & ~arrived], settled[entering]]))
    return weights / weights.sum(axis=1, keepdims=True), nearest, not len(active)


def _affine_minimum(points: Array, corral: Array, hulls: Array) -> tuple[Array, Array]:
    """The weights, summing to 1, that bring each corral's points nearest the origin; and that point.

    By QR rather than normal equations, which would lose columns of a very different scale.
    """
    counts = corral.sum(axis=1)
    members = np.argsort(~corral, axis=1, kind="stable")[:, : counts.max()]
    real = np.arange(members.shape[1]) < counts[:, None]
    chosen = points[hulls[:, None], members]
    foot = chosen[:, 0, :, None]
    # Padding edges come last, so they do not disturb the real ones, and their columns of Q are dropped.
    q, r = np.linalg.qr(((chosen[:, 1:] - chosen[:, :1]) * real[:, 1:, None]).transpose(0, 2, 1))
    q = q * real[:, None, 1:]
    along = q.transpose(0, 2, 1) @ foot
    foot = foot - q @ along
    foot -= q @ (q.transpose(0, 2, 1) @ foot)
    diagonal = np.einsum("qii->qi", r)
    flat = (diagonal == 0) & real[:, 1:]
    diagonal[diagonal == 0] = 1
    others = np.where(flat, np.nan, np.linalg.solve(r, -along)[..., 0])
    target = np.zeros(corral.shape)
    np.put_along_axis(target, members, np.column_stack([1 - others.sum(axis=1), others]), axis=1)
    return target, foot[..., 0]

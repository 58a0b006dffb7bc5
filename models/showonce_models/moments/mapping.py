"""The mapping-model's forward pass: from a session's moments to its base-model's weights.

A network reads summaries of the moments and chooses a ridge for every feature; a ridge regression onto one-hot
labels gives the weights (as in Bertinetto et al. 2019, arXiv:1805.08136, but from sums, and with class
weights that keep counts from acting as a prior). The formulas are in docs/how-it-works.md.
"""

import math
from typing import NamedTuple

from array_api_compat import array_namespace

from .groups import Groups
from .networks import Array, Arrays, run
from .scatter import Inverse, Moments

LEAST_RIDGE = 1e-4  # far above what rounding can take from the scatter, so that the solve cannot fail
LEAST_SPREAD = 1e-5  # a squared distance below the extractor's own noise


class Spreads(NamedTuple):
    """Mean squared distances, [groups] each."""

    within: Array  # of an image from its class's mean; `between` where no class has two images
    between: Array  # of a class's mean from the centre of all; `within` where there is one class


class Fit(NamedTuple):
    """A solved regression: score(x) = x @ slopes.T + intercepts."""

    slopes: Array  # [classes, d]
    intercepts: Array  # [classes]
    shares: Array  # [classes]: each class's weight in the regression
    offsets: Array  # [classes, d]: the means less their weighted centre
    whitened: Array  # [classes, d]: the offsets times `inverse`
    inverse: Inverse
    overfit: Array  # how much farther from its class a new image lies than a taught one, less 1


def spreads(moments: Moments, groups: Groups) -> Spreads:
    xp = array_namespace(moments.means)
    classes = moments.means.shape[0]
    offsets = moments.means - xp.mean(moments.means, axis=0)
    between = xp.sum(offsets**2, axis=0) @ groups.members / max(classes - 1, 1) + LEAST_SPREAD
    if not moments.freedom:
        return Spreads(between, between)
    within = xp.abs(moments.scatter.diagonal() @ groups.members) / moments.freedom + LEAST_SPREAD
    return Spreads(within, between if classes > 1 else within)


def session_summary(moments: Moments) -> Array:
    """How much the session has been taught. Beyond what training has seen, more makes no difference."""
    xp = array_namespace(moments.means)
    classes = moments.means.shape[0]
    summary = [
        math.log(min(classes, 200)),
        math.log1p(min(moments.freedom, 2000)),
        1 / math.sqrt(1 + moments.freedom),
        math.sqrt(float(xp.mean(1 / moments.counts))),
        float(classes == 1),
    ]
    return xp.asarray(summary, dtype=moments.means.dtype)


def ridge_clues(moments: Moments, groups: Groups) -> Array:
    """[groups, clues]: how well each group tells the classes apart, by itself and beside the others."""
    xp = array_namespace(moments.means)
    within, between = spreads(moments, groups)
    centre = xp.mean(moments.means, axis=0)
    offsets = moments.means - centre
    freedom = max(moments.freedom, 1)
    covariances = [moments.scatter.block(group) / freedom for group in groups.slices]
    # The spread along the lines between the classes is what makes errors; the rest is harmless.
    harmful = xp.stack(
        [
            xp.sum(offsets[:, group] @ covariance * offsets[:, group])
            for group, covariance in zip(groups.slices, covariances, strict=True)
        ]
    )
    harmful = xp.abs(harmful) / (offsets.shape[0] * between * within)
    concentration = xp.stack([xp.sum(covariance**2) for covariance in covariances]) / within**2
    signal = xp.clip(between / within - xp.mean(1 / moments.counts), min=0.0)
    own = xp.stack(
        [
            xp.log(between),
            xp.log(between / within),
            xp.log(signal + 0.03),
            xp.log(harmful + 0.003),
            xp.log1p(signal / xp.sqrt((harmful + 0.003) * between / within)),
            xp.log(xp.clip(concentration - 1 / freedom, min=0.0) + 0.01),
            centre**2 @ groups.members,
        ],
        axis=1,
    )
    usual = xp.mean(own, axis=0)
    shared = xp.concat([usual, session_summary(moments)])
    count = own.shape[0]
    return xp.concat(
        [own - usual, xp.broadcast_to(shared, (count, shared.shape[0])), xp.eye(count, dtype=own.dtype)],
        axis=1,
    )


def choose_ridge(networks: Arrays, moments: Moments, groups: Groups) -> Array:
    """[d]. Each group gets a level, relative to the session's spread, and a tilt along its directions."""
    xp = array_namespace(moments.means)
    chosen = groups.members @ run(networks, "ridge", ridge_clues(moments, groups))
    spread = xp.mean(xp.log(spreads(moments, groups).within))
    exponent = spread + chosen[:, 0] + xp.tanh(chosen[:, 1]) * groups.depth
    return xp.exp(xp.clip(exponent, max=12.0)) + LEAST_RIDGE


def solve(moments: Moments, ridge: Array) -> Fit:
    xp = array_namespace(moments.means)
    counts, means, scatter, freedom = moments
    inverse = scatter.inverse(ridge)
    used = xp.clip(inverse.used_freedom, min=0.0, max=0.999 * freedom)
    overfit = used / (max(freedom, 1) - used)
    # The mean of few images is noisy, which costs its class score. These shares make up for exactly that.
    shares = 1 / ((1 + overfit) / xp.min(counts) - overfit / counts)
    centre = shares @ means / xp.sum(shares)
    offsets = means - centre
    whitened = inverse.times(offsets)

    classes, d = means.shape
    if classes <= d:
        slopes = xp.linalg.solve(whitened @ offsets.T + xp.eye(classes, dtype=means.dtype) / shares, whitened)
    else:  # the same, by the smaller system
        weighted = whitened.T * shares
        slopes = xp.linalg.solve(weighted @ offsets + xp.eye(d, dtype=means.dtype), weighted).T
    return Fit(slopes, shares / xp.sum(shares) - slopes @ centre, shares, offsets, whitened, inverse, overfit)


def base_weights(moments: Moments, groups: Groups, fit: Fit) -> dict[str, Array]:
    """The regression, and what its scores are worth: a cross-validation estimate, in closed form, per class."""
    xp = array_namespace(moments.means)
    within, between = spreads(moments, groups)
    fitted = xp.sum(fit.slopes * moments.means, axis=1) + fit.intercepts
    expected = fitted - (1 - fitted) * fit.shares * fit.overfit / moments.counts
    variance = xp.sum(moments.scatter.times(fit.slopes) * fit.slopes, axis=1) / max(moments.freedom, 1)
    noise = xp.sqrt(xp.abs(variance) + 1e-6) * (1 + fit.overfit)
    chance = 1 / moments.means.shape[0]
    per_class = xp.stack(
        [
            xp.log(xp.clip(fitted - chance, min=1e-3)),
            xp.tanh(expected - chance),
            xp.log(noise),
            xp.asinh((expected - chance) / (noise + 0.01)),
        ],
        axis=1,
    )
    overall = xp.stack([xp.log1p(fit.overfit), xp.mean(xp.log(between / within))])
    return {
        "slopes": fit.slopes,
        "intercepts": fit.intercepts,
        "means": moments.means,
        "within": within,
        "class_clues": xp.concat([per_class, moments.counts[:, None] ** -0.5], axis=1),
        "session_clues": xp.concat([session_summary(moments), overall, xp.mean(per_class, axis=0)]),
    }

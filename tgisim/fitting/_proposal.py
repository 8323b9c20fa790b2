"""Importance proposals for each patient's random effects, and how they follow the parameters.

A patient's effects are eta = L z, with z standard normal. Their data are summarised as a normal
likelihood of eta, the `Frame`. With the prior it implies a normal posterior for z at *any*
population parameters, and proposals are stated in coordinates v that whiten that posterior:

    z = centre(theta) + stretch(theta) v.

This is an exact change of variable however wrong the summary is. Where it is right, draws keep
their weights as theta moves: they hold still in directions that the data pin down, and follow the
prior in directions that they do not. The score then has almost no Monte Carlo noise.

Vectors are [effect, slot, patient] and matrices [effect, effect, slot, patient], where a slot
holds one of the patient's organs. In a kernel they have one more axis, for the draws.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from tgisim_kernels import draws
from tgisim_kernels.lanes import add, largest, once
from tgisim_kernels.matrices import (
    apply,
    cholesky,
    determinant,
    identity,
    lower_triangle,
    multiply,
    outer,
    transpose,
)

# Two components adapt. The third is wide: as wide as the prior wherever the data say little.
_SHARES = (7 / 16, 7 / 16, 2 / 16)
# A frame's precision may be about this many times that of the draws which it is made from.
_TIGHTEST = 200
_TEMPER = 0.05
# Components are products of logistic densities, which have heavy tails and a closed quantile.
# Posteriors have thin curved arms, so a third more than their SD cuts the score's noise fourfold.
_LOGISTIC_SCALE = 1.33 * math.sqrt(3) / math.pi


class Frame(NamedTuple):
    """The log likelihood of eta, taken to be linear' eta - eta' precision eta / 2."""

    precision: Any
    linear: Any
    anchor: Any
    """The individual parameters' locations when the frame was made, then any Box-Cox shapes."""
    drag: Any
    """How much `linear` falls as the anchor moves. Without Box-Cox effects it is the precision."""


class Mixture(NamedTuple):
    """Three components in v. The component is the axis before the slot."""

    mean: Any
    factor: Any
    inverse: Any
    log_scale: Any
    """The log of a component's share over its factor's determinant."""


class Placement(NamedTuple):
    """Where a frame puts v at some population parameters."""

    prior_factor: Any
    centre: Any
    stretch: Any
    anchor: Any

    def eta(self, v: Any) -> Any:
        """The random effects at a point."""
        return apply(self.prior_factor, self.centre + apply(self.stretch, v))


class Moments(NamedTuple):
    """Weighted means over the draws, of y = (1, v) and of the likelihood's gradient g in eta."""

    yy: Any
    gy: Any
    gg: Any
    """With Box-Cox effects, more columns hold g times the gradient in the frame's anchor."""
    component_yy: Any
    """For each adapting component, under its responsibilities and the slot's own tempered weights."""
    squared_weights: Any
    """The sum of those weights, squared."""


def place(precision: Any, linear: Any, prior_factor: Any) -> tuple[Any, Any, Any]:
    """The posterior of z: its mean, a square root of its covariance, and that root's inverse."""
    lifted = transpose(prior_factor)
    information = multiply(multiply(lifted, precision), prior_factor) + identity(precision)
    # An upper triangular root. With a lower one, draws would turn about the mean whenever a
    # correlation moves, and so fall off a posterior that is thin and curved.
    factor, inverse = (root[::-1, ::-1] for root in cholesky(information[::-1, ::-1]))
    stretch = transpose(inverse)
    return apply(stretch, apply(inverse, apply(lifted, linear))), stretch, transpose(factor)


def score_of_placement(
    precision: Array,
    linear: Array,
    prior_factor: Array,
    centre: Array,
    stretch: Array,
    moments: Moments,
) -> tuple[Array, Array]:
    """The gradient of a patient's log mean weight, through `place`, in `linear` and `prior_factor`.

    Written out because the automatic derivative takes longer to compile than the rest of a fit.
    """
    to_z = jnp.concatenate([centre[:, None], stretch], axis=1)
    d_to_z = multiply(transpose(prior_factor), moments.gy) - multiply(to_z, moments.yy)
    whitened = multiply(transpose(d_to_z), stretch)
    d_lifted = apply(stretch, whitened[0])
    # The derivative of a Cholesky factor; the identity is that of the log Jacobian.
    upper = transpose(lower_triangle(stretch)) - identity(stretch) / 2
    half = (whitened[1:] + identity(stretch)) * upper
    d_information = multiply(multiply(stretch, half), transpose(stretch)) + outer(d_lifted, centre)
    d_factor = multiply(moments.gy, transpose(to_z)) + outer(linear, d_lifted)
    d_factor -= multiply(
        multiply(precision, prior_factor), d_information + transpose(d_information)
    )
    return apply(prior_factor, d_lifted), d_factor


def draw(mixture: Mixture, shifts: Array, n_draws: int) -> tuple[Array, Array, Array]:
    """Quasi-random v, its log density, and the first adapting component's responsibility.

    `shifts` holds random bits for each of [1 + effects, slot, patient]. Patients must not share
    them, or their errors would add up.
    """
    n_rows, n_slots = shifts.shape[:2]
    points = draws.lattice(n_draws, n_rows * n_slots).reshape(n_slots, n_rows, 1, n_draws)
    u = draws.uniform(shifts + points.swapaxes(0, 1), mixture.mean.dtype)
    standard, effects = jnp.log(u[1:] / (1 - u[1:])), range(n_rows - 1)
    first, second, wide = (
        mixture.mean[:, c] + add(mixture.factor[:, j, c] * standard[None, j] for j in effects)
        for c in range(3)
    )
    pick = once(u[:1])
    v = once(jnp.where(pick < _SHARES[0], first, jnp.where(pick < 1 - _SHARES[2], second, wide)))
    offsets = [v[j][None] - mixture.mean[j] for j in effects]
    distances = [jnp.abs(add(mixture.inverse[i, j] * offsets[j] for j in effects)) for i in effects]
    tails = math.prod(1 + jnp.exp(-distance) for distance in distances)
    logs = once(mixture.log_scale - add(distances) - 2 * jnp.log(tails))
    top = largest(logs)
    return (
        v,
        top + jnp.log(add(jnp.exp(log - top) for log in logs)),
        jax.nn.sigmoid(logs[0] - logs[1]),
    )


class Sampler(NamedTuple):
    """A group of patients' frames and proposals, on the host."""

    frame: Frame
    mixture: Mixture

    @staticmethod
    def from_prior(n_effects: int, n_anchors: int, n_slots: int, n_patients: int) -> "Sampler":
        """Two components, half an SD to either side of the prior's mean."""
        vector = np.zeros((n_effects, n_slots, n_patients))
        unit = np.zeros((n_effects, *vector.shape)) + np.eye(n_effects)[..., None, None]
        signs = np.random.default_rng(0).choice([-0.5, 0.5], vector.shape)
        mixture = _mixture(
            np.stack([signs, -signs], 1), np.stack([unit, unit], 2), vector, unit, unit
        )
        drag = np.zeros((n_effects, n_anchors, n_slots, n_patients))
        return Sampler(Frame(0 * unit, vector, drag[0], drag), mixture)

    def adapted(self, at: Placement, moments: Moments, hasty: bool) -> "Sampler":
        """One weighted EM step for the components, and a new frame, from draws placed `at`."""
        share = np.maximum(moments.component_yy[0, 0], 1e-12)
        found_mean = moments.component_yy[1:, 0] / share
        found = moments.component_yy[1:, 1:] / share - outer(found_mean, found_mean)
        size = 1 / moments.squared_weights
        # The old proposal counts as this many draws. With fewer, both components settle on one mode.
        n, n_prior = share * size, np.where(hasty | (size < 8), 5, 40)
        mean, factor = self.mixture.mean[:, :2], self.mixture.factor[:, :, :2] / _LOGISTIC_SCALE
        covariance = multiply(factor, transpose(factor))
        mean = mean + n / (n + n_prior - 4) * (found_mean - mean)
        # A few dominant draws mean a posterior far narrower than the proposal.
        n_prior = np.where(size < 4, 1.5, n_prior)
        covariance = covariance + n / (n + n_prior) * (found - covariance)

        # Far from the posterior the gradient is huge, and a frame as tight would not fit in 32 bits.
        root = multiply(at.prior_factor, at.stretch)
        spread = multiply(multiply(root, covariance.mean(axis=2)), transpose(root))
        tightness = (moments.gg[:, : len(mean)] * spread).sum(axis=(0, 1))
        trust = _TIGHTEST / np.maximum(tightness, _TIGHTEST)
        precision = 0.4 * self.frame.precision + 0.6 * trust * moments.gg[:, : len(mean)]
        drag = 0.4 * self.frame.drag + 0.6 * trust * moments.gg[:, -len(at.anchor) :]
        eta = at.eta(moments.yy[1:, 0])
        frame = Frame(precision, trust * moments.gy[:, 0] + apply(precision, eta), at.anchor, drag)
        centre, stretch, shrink = place(precision, frame.linear, at.prior_factor)
        # From the old coordinates to the new ones.
        turn, offset = multiply(shrink, at.stretch)[:, :, None], apply(shrink, at.centre - centre)
        mean = apply(turn, mean) + offset[:, None]
        covariance = multiply(multiply(turn, covariance), transpose(turn))
        wide = _tempered(mean, covariance, -apply(shrink, centre), stretch)
        return Sampler(frame, _mixture(mean, covariance, *wide))


def _tempered(mean: Any, covariance: Any, prior_mean: Any, prior_root: Any) -> tuple[Any, Any, Any]:
    """The posterior to a small power, times the prior to the rest: its mean, factor and inverse."""
    apart = (mean[:, 0] - mean[:, 1]) / 2
    own_root = cholesky(_padded(covariance.mean(axis=2) + outer(apart, apart)))[1]
    own = _TEMPER * multiply(transpose(own_root), own_root)
    prior = (1 - _TEMPER) * multiply(transpose(prior_root), prior_root)
    root, inverse = cholesky(own + prior)
    pulled = apply(own, mean.mean(axis=1)) + apply(prior, prior_mean)
    return apply(transpose(inverse), apply(inverse, pulled)), transpose(inverse), transpose(root)


def _padded(covariance: Any) -> Any:
    """Moments come in 32 bits, so a very thin ellipse can lose its shortest axis to rounding."""
    return covariance + identity(covariance) * (1e-4 * covariance + 1e-12)


def _mixture(
    mean: Any, covariance: Any, wide_mean: Any, wide_factor: Any, wide_inverse: Any
) -> Mixture:
    factor, inverse = cholesky(_padded(covariance))
    factor = np.concatenate([factor, wide_factor[:, :, None]], axis=2) * _LOGISTIC_SCALE
    inverse = np.concatenate([inverse, wide_inverse[:, :, None]], axis=2) / _LOGISTIC_SCALE
    log_scale = np.log(np.array(_SHARES)[:, None, None] / determinant(factor))
    return Mixture(np.concatenate([mean, wide_mean[:, None]], axis=1), factor, inverse, log_scale)

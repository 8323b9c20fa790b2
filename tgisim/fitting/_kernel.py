"""One chunk of importance sampling: each patient's likelihood, score and posterior moments."""

import dataclasses
import enum
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from tgisim_kernels import draws
from tgisim_kernels.derivatives import finite_or_zero
from tgisim_kernels.lanes import add, in_blocks, once
from tgisim_kernels.matrices import apply, cholesky, determinant, identity, multiply, transpose
from tgisim_kernels.special import floored_log

from tgisim.fitting._likelihood import IMPOSSIBLE, log_likelihood
from tgisim.fitting._proposal import (
    Frame,
    Mixture,
    Moments,
    Placement,
    Sampler,
    draw,
    place,
    score_of_placement,
)
from tgisim.fitting._timeline import Timeline
from tgisim.models import (
    Cohort,
    Dosing,
    Model,
    Skeleton,
    Solver,
    by_organ,
    class_shares,
    cohort_of,
    correlation_matrix,
    skew,
    varying_parameters,
)

_MOST_SUBJECTS = 2**24
_NO_WEIGHT = 1e-7
# With log weights typically this far under the largest, two or three draws of a chunk still count.
_LARGEST_DEFICIT = 80.0


class Wanted(enum.IntEnum):
    """What a chunk works out besides the likelihood. The scores are more than half of its cost."""

    NOTHING = 0
    SCORES = 1
    PICK = 2


@final
@dataclasses.dataclass(frozen=True)
class Layout:
    """What a compilation depends on, besides the arrays' shapes."""

    skeleton: Skeleton
    solver: Solver
    block: int
    """Patients are worked on this many at a time, so that their draws stay in the cache."""
    n_draws: int
    n_chunks: int


class Subjects(NamedTuple):
    """Patients, once for each latent class, as the last axis. Their organs fill the first slots."""

    number: Any
    latent_class: Any
    covariates: dict[str, Any]
    organs: Any
    """[slots, subjects]."""
    sampled: Any
    """[slots, subjects]: whether the slot has random effects to integrate out."""
    timeline: Timeline
    n_intervals: Any
    dosing: Dosing | None


class Chunk(NamedTuple):
    """A chunk's results, with the subject as the last axis."""

    log_likelihood: Any
    score: Any
    """[parameters, subjects], on the natural scale."""
    squared_weights: Any
    slot_log_likelihood: Any
    """The log mean of each slot's own weights."""
    lost: Any
    """The share of draws whose solve failed."""
    events: Any
    """The posterior mean of the events' part of the log likelihood."""
    moments: Moments
    picked: Any
    """One v, chosen by its weight, if that is wanted."""


class _Direct(NamedTuple):
    """What the likelihood depends on other than through eta."""

    cohort: Cohort
    coupling: Array | None
    """What correlations between organs add to the precision of all slots' eta."""


def effect_names(model: Model) -> list[str]:
    """The parameters along the effect axis. A model with no random effect gets an idle one."""
    return varying_parameters(model) or list(model.kinetics.parameters)[:1]


def count_anchors(model: Model) -> int:
    """The length of a frame's anchor."""
    skewed = {n for o in model.organs for n, p in o.parameters.items() if p.box_cox is not None}
    return len(effect_names(model)) + len(skewed)


def run_chunks(
    layout: Layout, values: Array, subjects: Subjects, sampler: Sampler, key: Array
) -> tuple[Chunk, Placement]:
    """`layout.n_chunks` chunks, as a first axis.

    `key` holds the seed's two words, the first chunk's number, what is `Wanted`, the solver's
    step limit, and the number of subjects that are not padding.
    """
    subjects, (frame, mixture) = jax.tree.map(lambda x: x[..., None], (subjects, sampler))
    n_effects, n_slots, n_subjects, _ = frame.linear.shape

    def population(values: Array) -> tuple[_Direct, Array, Array, Array]:
        return _population(layout.skeleton.fill(values), subjects, frame)

    # Each subject gets a copy of the parameters, so one reverse pass gives every subject's score.
    copies = jnp.broadcast_to(values[:, None, None], (len(values), n_subjects, 1))
    (direct, anchor, prior_factor, constant), pull = jax.vjp(population, copies)
    linear = frame.linear - apply(frame.drag, anchor - frame.anchor)
    centre, stretch, _ = place(frame.precision, linear, prior_factor)
    to_z = jnp.concatenate([centre[:, None], stretch], axis=1)
    log_jacobian = jnp.log(determinant(stretch)) - 0.5 * n_effects * math.log(2 * math.pi)
    constant += add(jnp.where(subjects.sampled, log_jacobian, 0))
    names = effect_names(layout.skeleton.fill(np.zeros(len(values))))

    def chunk(number: Array) -> Chunk:
        rows = np.arange((1 + n_effects) * n_slots).reshape(-1, n_slots, 1, 1)
        counter = rows * _MOST_SUBJECTS + subjects.number[None, None].astype(jnp.uint32)
        shifts, spare = draws.fold_in((key[0], key[1]), number, counter)
        maps = to_z, multiply(prior_factor, to_z)
        inputs = (direct, *maps, mixture, shifts, spare[0, 0], subjects._replace(covariates={}))
        work = functools.partial(_block, layout, names, key[3], key[4].astype(values.dtype))
        log_mean, picked, d_direct, own_log_mean, sums = in_blocks(
            work, inputs, n_subjects, layout.block, key[5]
        )
        moments, squared_weights, lost, events = _unpack(*sums)
        at = frame.precision, linear, prior_factor, centre, stretch
        d_linear, d_factor = (
            jnp.where(jnp.expand_dims(subjects.sampled, range(x.ndim - 3)), x, 0)
            for x in score_of_placement(*at, moments)
        )
        d_direct = jax.tree.map(_like, d_direct, direct)
        score = pull(
            (d_direct, -apply(transpose(frame.drag), d_linear), d_factor, jnp.ones_like(constant))
        )
        result = Chunk(
            log_mean + constant,
            score[0],
            squared_weights,
            own_log_mean,
            lost,
            events,
            moments,
            picked,
        )
        return jax.tree.map(lambda x: x[..., 0], result)

    if layout.n_chunks == 1:
        chunks = jax.tree.map(lambda x: x[None], chunk(key[2]))
    else:
        chunks = jax.vmap(chunk)(key[2] + jnp.arange(layout.n_chunks, dtype=key.dtype))
    return chunks, jax.tree.map(
        lambda x: x[..., 0], Placement(prior_factor, centre, stretch, anchor)
    )


def _like(cotangent: Array, primal: Array) -> Array:
    """A cotangent in its primal's shape. Only constants lack the subjects' axis."""
    return cotangent if cotangent.shape == primal.shape else jnp.zeros_like(primal)


def _population(
    model: Model, subjects: Subjects, frame: Frame
) -> tuple[_Direct, Array, Array, Array]:
    """From the population parameters to each subject's numbers."""
    dtype, names = frame.linear.dtype, effect_names(model)
    zero = jnp.zeros(subjects.number.shape, dtype)

    def in_slots(by_organ: Array) -> Array:
        """From [..., organ, *lanes] to [..., slot, *lanes]."""
        if len(model.organs) == 1:
            return by_organ
        organs = jnp.expand_dims(subjects.organs, range(by_organ.ndim - 3))
        return add(
            jnp.where(organs == index, by_organ[..., index : index + 1, :, :], 0)
            for index in range(len(model.organs))
        )

    cohort = cohort_of(model, subjects.covariates, dtype)
    cohort = jax.tree.map(lambda x: in_slots(x) if x.ndim == 3 else x, cohort)
    sd = in_slots(
        jnp.stack([by_organ([o.parameters[n].sd for o in model.organs], zero) for n in names])
    )
    labels = [[name + organ.suffix for name in names] for organ in model.organs]
    prior_factor, coupling, constant = sd[:, None] * identity(frame.precision), None, zero
    if model.correlations:
        blocks = (correlation_matrix(model, own, dtype) + zero[None, None] for own in labels)
        within = in_slots(jnp.stack(list(blocks), axis=2))
        within = jnp.where(subjects.organs[None, None] < 0, identity(within), within)
        prior_factor = sd[:, None] * cholesky(within)[0]
        if not all(any(set(pair) <= set(own) for own in labels) for pair in model.correlations):
            coupling, constant = _coupling(model, labels, subjects.organs, sd)

    anchors = [*(cohort.location[name] for name in names), *cohort.box_cox.values()]
    anchor = jnp.stack([x + 0 * sd[0] for x in anchors])
    if model.classes:
        shares = class_shares(model, dtype)
        share = add(jnp.where(subjects.latent_class == c, x, 0) for c, x in enumerate(shares))
        constant += jnp.where(share < 0, jnp.nan, floored_log(share))
    return _Direct(cohort, coupling), anchor, prior_factor, constant


def _coupling(
    model: Model, labels: list[list[str]], organs: Array, sd: Array
) -> tuple[Array, Array]:
    """The log prior of all slots together, less that of each alone: its precision and constant."""
    n_effects, n_slots = sd.shape[:2]
    whole = correlation_matrix(model, [name for own in labels for name in own], sd.dtype)
    whole = jnp.moveaxis(whole[..., 0], -1, 0)
    slot = np.tile(np.arange(n_slots), n_effects)
    index = (organs[..., 0][slot] * n_effects + np.repeat(np.arange(n_effects), n_slots)[:, None]).T
    together = jax.vmap(lambda matrix, rows: matrix[rows][:, rows])(whole, jnp.maximum(index, 0))
    unit = np.eye(len(slot), dtype=sd.dtype)[None]
    together = jnp.where((index[:, None] >= 0) & (index[..., None] >= 0), together, unit)
    both = jnp.stack([together, jnp.where((slot[:, None] == slot)[None], together, 0)])
    precision = jnp.linalg.inv(both)
    log_root = jnp.log(jnp.diagonal(jnp.linalg.cholesky(both), axis1=-2, axis2=-1)).sum(axis=-1)
    scale = 1 / jnp.maximum(sd.reshape(len(slot), -1, 1), 1e-6)
    extra = jnp.moveaxis(precision[0] - precision[1], 0, -1)[..., None]
    return extra * scale[:, None] * scale[None], (log_root[1] - log_root[0])[:, None]


def _block(
    layout: Layout,
    names: list[str],
    wanted: Array,
    step_limit: Array,
    direct: _Direct,
    to_z: Array,
    to_eta: Array,
    mixture: Mixture,
    shifts: Array,
    spare_bits: Array,
    subjects: Subjects,
) -> Any:
    """A block's log mean weight, its gradient in `direct`, each slot's own, and weighted sums."""
    v, log_proposal, responsibility = draw(mixture, shifts, layout.n_draws)
    z, eta = (
        m[:, 0] + add(m[:, j + 1] * v[None, j] for j in range(len(v))) for m in (to_z, to_eta)
    )
    own = once(jnp.where(subjects.sampled, -0.5 * add(z * z) - log_proposal, 0))

    def conditional(direct: _Direct, etas: list[Array]) -> tuple[Array, Any]:
        walk = (
            subjects.timeline,
            subjects.n_intervals.max(),
            subjects.dosing,
            layout.solver,
            step_limit,
        )
        scans, events = log_likelihood(direct.cohort, dict(zip(names, etas, strict=True)), *walk)
        if direct.coupling is not None:
            flat = jnp.concatenate(etas)
            events -= 0.5 * add(flat * apply(direct.coupling, flat))
        return add(scans) + events, (scans, events)

    total, pull, parts = jax.vjp(conditional, direct, list(eta), has_aux=True)
    weights, log_mean = _normalise(total + add(own))
    to_anchor = functools.partial(_with_anchor, dict(zip(names, eta, strict=True)), direct.cohort)
    summarise = jax.jit(
        lambda: _summarise(v, own, responsibility, parts, weights, log_mean, pull, to_anchor)
    )
    nothing = jax.tree.map(jnp.zeros_like, summarise.eval_shape())

    def pick() -> Array:
        below = jnp.cumsum(weights, axis=-1)[:, :-1] < draws.uniform(spare_bits, v.dtype)
        return jnp.take_along_axis(v, below.sum(-1, keepdims=True)[None, None], axis=-1)

    picked = lax.cond(wanted == Wanted.PICK, pick, lambda: v[..., :1])
    return log_mean, picked, *lax.cond(wanted == Wanted.SCORES, summarise, lambda: nothing)


def _summarise(
    v: Array,
    own: Array,
    responsibility: Array,
    parts: Any,
    weights: Array,
    log_mean: Array,
    pull: Any,
    to_anchor: Callable[[Array], Array],
) -> Any:
    (scans, events), (d_direct, pulled) = parts, pull(jnp.where(weights < _NO_WEIGHT, 0, weights))
    # With several organs the product of their weights is too uneven to adapt each one to.
    own_logs = once(scans + own + (events[None] if len(own) == 1 else 0))
    own_log_mean = log_mean[None] if len(own) == 1 else _normalise(own_logs)[1]
    own_weights = _tempered(own_logs)

    y, pulled = jnp.pad(v, [(1, 0), (0, 0), (0, 0), (0, 0)], constant_values=1), jnp.stack(pulled)
    shares = [own_weights * responsibility, own_weights * (1 - responsibility)]
    shares.append(jnp.broadcast_to(weights, own.shape))
    weighted_y = (once(jnp.stack(shares))[:, None] * y[None]).reshape(-1, *own.shape)
    scaled = jnp.clip(pulled * lax.rsqrt(jnp.maximum(weights, 1e-20))[None, None], -1e12, 1e12)
    products = _products(weighted_y, y), _products(pulled, y), _products(scaled, to_anchor(scaled))
    lost = (~(add(scans) > IMPOSSIBLE)).astype(v.dtype) / v.shape[-1]
    sums = (
        x.sum(axis=-1, keepdims=True) for x in (own_weights**2, weights**2, lost, weights * events)
    )
    return d_direct, own_log_mean, (*products, *sums)


def _with_anchor(etas: dict[str, Array], cohort: Cohort, gradient: Array) -> Array:
    """The gradient in eta, and under it that in the frame's anchor where the two differ."""
    if not cohort.box_cox:
        return gradient
    by_location, by_shape = dict(zip(etas, gradient, strict=True)), []
    for name, shape in cohort.box_cox.items():
        by_location[name] *= jnp.exp(jnp.clip(-shape * etas[name], -10, 10))
        slope = jax.jvp(functools.partial(skew, etas[name]), (shape,), (jnp.ones_like(shape),))[1]
        by_shape.append(by_location[name] * slope)
    return jnp.stack([*gradient, *by_location.values(), *by_shape])


def _products(left: Array, right: Array) -> Array:
    """The sum over the draws of each row of `left` times each row of `right`."""
    lanes = left.shape[1:-1]
    left, right = (x.reshape(len(x), -1, x.shape[-1]) for x in (finite_or_zero(left), right))
    return (left[:, None] * right[None]).sum(axis=-1).reshape(len(left), len(right), *lanes, 1)


def _unpack(yy: Array, gy: Array, gg: Array, own_squares: Array, *rest: Array) -> tuple[Any, ...]:
    yy = yy.reshape(-1, yy.shape[1], *yy.shape[1:])
    return Moments(yy[2], gy, gg, jnp.moveaxis(yy[:2], 0, 2), own_squares), *rest


def _tempered(log_weights: Array) -> Array:
    """Weights to adapt to: flattened if a typical draw's is negligible beside the largest.

    A lone dominant draw says nothing of a posterior's shape, and a proposal that follows it
    shrinks to a dot and then crawls along any thin ridge.
    """
    deficits = log_weights.max(axis=-1, keepdims=True) - log_weights
    logs = once(jnp.log(1 + jnp.where(deficits < -IMPOSSIBLE / 2, deficits, _LARGEST_DEFICIT)))
    typical = jnp.exp(logs.mean(axis=-1, keepdims=True))
    weights = once(jnp.exp(-deficits * jnp.minimum(1, _LARGEST_DEFICIT / typical)))
    return weights / weights.sum(axis=-1, keepdims=True)


def _normalise(log_weights: Array) -> tuple[Array, Array]:
    """Weights that sum to 1 over the draws, and the log of their mean before that."""
    log_weights = once(log_weights)
    top = log_weights.max(axis=-1, keepdims=True)
    weights = jnp.exp(log_weights - top)
    total = weights.sum(axis=-1, keepdims=True)
    return weights / total, top + jnp.log(total / log_weights.shape[-1])

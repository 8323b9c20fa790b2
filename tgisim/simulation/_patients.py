"""Virtual patients: their parameters, events and scans. Lanes are [patients, trials]."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from tgisim_kernels import draws, matrices
from tgisim_kernels.lanes import add, largest, spread

from tgisim.base.keys import purpose
from tgisim.models import (
    SCAN_LINKS,
    Cohort,
    Course,
    Dosing,
    Model,
    Solver,
    by_organ,
    class_shares,
    cohort_of,
    correlation_matrix,
    has_links,
    solves_exactly,
    varying_parameters,
)
from tgisim.simulation._events import follow


class PossibleFollowUp(NamedTuple):
    """How long a real trial's patients could have been followed.

    A patient who died gets a draw from the reverse Kaplan-Meier curve beyond their death.
    """

    known: Array
    """By row: the censoring time, or NaN for a patient who died."""
    reach: Array
    """By row: the curve's height at the patient's death."""
    times: Array
    heights: Array


class Past(NamedTuple):
    """What is already known of the listed patients of a running trial."""

    alive_at: Array
    """By row: when the patient was last seen."""
    death: Array
    """By row: infinite for a patient who has not died."""
    ended: Array
    """By row: whether follow-up is over, by death or loss."""
    classes: Array
    """[draws, rows], given each patient's data and each draw of the population parameters."""
    etas: Array
    """[parameters, organs, draws, rows]."""


class Care(NamedTuple):
    """The numbers that govern what happens to an enrolled patient."""

    columns: dict[str, Array]
    """Covariates by (row x arms + arm) x classes + class."""
    follow_up: Array
    last_date: Array
    loss_rate: Array
    scan_times: Array
    """Padded with infinity."""
    scan_window: Array | None
    scan_missed: Array | None
    dosing: Dosing | None
    """[changes, arms]."""
    possible: PossibleFollowUp | None
    past: Past | None


class Entrants(NamedTuple):
    """A block of enrolled patients."""

    first: Array
    row: Array
    arm: Array
    entry: Array
    listed: Array


class Imaging(NamedTuple):
    """Measured sizes, with planned visits as the first axis."""

    times: Array
    taken: Array
    """Whether the patient was alive, on study and present."""
    sizes: Array
    """[visits, organs, *lanes]; 0 for an absent organ."""
    baseline: Array


class Lives(NamedTuple):
    """Everything simulated for a block of patients. Times count from entry."""

    course: Course
    parameters: dict[str, Array]
    latent_class: Array
    events: dict[str, Array]
    end: Array
    """When follow-up would end for a patient who stays alive."""
    imaging: Imaging | None
    dosing: Dosing | None
    failed: Array


class Dice(NamedTuple):
    """A block's source of randomness."""

    key: draws.Key
    first: Array
    n_rows: int
    dtype: Any

    def bits(self, names: list[str]) -> Array:
        """Random bits for each named purpose, as [names, *lanes]."""
        return draws.row_bits(self.key, [purpose(name) for name in names], self.first, self.n_rows)


def live(
    model: Model,
    care: Care,
    entrants: Entrants,
    key: draws.Key,
    draw: Array,
    *,
    solver: Solver,
    n_arms: int,
    with_scans: bool,
) -> Lives:
    """Simulate a block of patients. `draw` numbers each trial's population parameters."""
    lanes, dtype = entrants.row.shape, entrants.entry.dtype
    dice = Dice(key, entrants.first, lanes[0], dtype)
    names = [f"eta {name}" for name in model.random_effects] + [
        f"hazard {h}" for h in model.hazards
    ]
    names += [
        "loss",
        *["class"] * bool(model.classes),
        *["follow-up"] * (care.possible is not None),
    ]
    bits = dict(zip(names, dice.bits(names), strict=True))

    latent_class, etas = jnp.zeros_like(entrants.row), _random_effects(model, bits, dtype)
    if model.classes:
        bounds = jnp.cumsum(class_shares(model, dtype), axis=0)[:-1]
        chance = draws.uniform(bits["class"], dtype)
        latent_class = add((chance > bound).astype(jnp.int32) for bound in bounds)
    since = jnp.zeros((1, 1), dtype)
    if care.past is not None:
        listed, row = entrants.listed, entrants.row
        since = jnp.where(listed, care.past.alive_at[row], 0)
        latent_class = jnp.where(listed, care.past.classes[draw, row], latent_class)
        known = care.past.etas[:, :, draw, row] if etas else care.past.etas
        etas = {
            name: jnp.where(listed, known[i], eta) for i, (name, eta) in enumerate(etas.items())
        }
    index = (entrants.row * n_arms + entrants.arm) * len(model.class_names) + latent_class
    covariates = {
        name: column.at[index].get(mode="promise_in_bounds")
        for name, column in care.columns.items()
    }
    cohort = cohort_of(model, covariates, dtype)
    parameters = spread(cohort.parameters(etas), lanes)
    dosing = None if care.dosing is None else Dosing(*(x[:, entrants.arm] for x in care.dosing))
    course = cohort.course(parameters, solver, dosing)

    end = _end_of_follow_up(care, entrants, bits, since)
    if care.past is not None:
        end = jnp.where(listed & care.past.ended[row], since, end)
    levels = {name: draws.exponential(bits[f"hazard {name}"], dtype) for name in model.hazards}
    watched = has_links(model.hazards.values(), SCAN_LINKS)
    # An exact solution gives a scan's size directly, so the march need not stop for it.
    exact = solves_exactly(model.kinetics, solver, dosing is not None)
    stops_at_scans = watched or not exact
    times, attended = _visits(care, dice) if with_scans or stops_at_scans else (None, None)
    breaks = [jnp.full((1, 1), t, dtype) for h in model.hazards.values() for t in h.family.breaks]
    breaks += [*([] if dosing is None else dosing.times), *[since] * (care.past is not None)]
    stops, is_scan, places = _stops(times if stops_at_scans else None, attended, breaks, dtype)
    followed = follow(course, levels, stops, is_scan, end, since)
    events = dict(followed.event_times)
    if care.past is not None:
        events["death"] = jnp.minimum(
            events["death"], jnp.where(listed, care.past.death[row], jnp.inf)
        )

    imaging, failed = None, followed.failed
    if with_scans:
        assert times is not None and attended is not None
        if not stops_at_scans:
            sizes = lax.map(lambda time: course.sizes(time, course.start()), times)
        elif places is None:
            sizes = followed.sizes[:-1]
        else:
            sizes = jnp.take_along_axis(followed.sizes, places[:, None], axis=0)
        taken = attended & (times <= end)
        for name in ("death", "dropout"):
            taken &= times < events.get(name, jnp.inf)
        failed |= (taken & jnp.isnan(largest(sizes.swapaxes(0, 1)))).any(axis=0)
        imaging = Imaging(times, taken, *_measure(model, cohort, course, sizes, dice))
    failed &= jnp.isfinite(entrants.entry)
    return Lives(course, parameters, latent_class, events, end, imaging, dosing, failed)


def _random_effects(model: Model, bits: dict[str, Array], dtype: Any) -> dict[str, Array]:
    standard = {name: draws.normal(bits[f"eta {name}"], dtype) for name in model.random_effects}
    paired = {name for pair in model.correlations for name in pair}
    if correlated := [name for name in model.random_effects if name in paired]:
        factor = matrices.cholesky(correlation_matrix(model, correlated, dtype))[0]
        standard |= {
            name: add(factor[i, j] * standard[other] for j, other in enumerate(correlated[: i + 1]))
            for i, name in enumerate(correlated)
        }

    def eta(name: str, organ: Any) -> Array | None:
        sd = organ.parameters[name].sd
        return None if sd is None else sd.value * standard[name + organ.suffix]

    zero = jnp.zeros((1, 1), dtype)
    return {
        name: by_organ([eta(name, organ) for organ in model.organs], zero)
        for name in varying_parameters(model)
    }


def _end_of_follow_up(
    care: Care, entrants: Entrants, bits: dict[str, Array], since: Array
) -> Array:
    dtype = entrants.entry.dtype
    end = jnp.minimum(
        care.follow_up, since + draws.exponential(bits["loss"], dtype) / care.loss_rate
    )
    if care.possible is not None:
        known, reach, times, heights = care.possible
        height = draws.uniform(bits["follow-up"], dtype) * reach[entrants.row]
        drawn = times[jnp.searchsorted(-heights, -height)]
        end = jnp.minimum(
            end, jnp.where(jnp.isnan(known[entrants.row]), drawn, known[entrants.row])
        )
    enrolled = entrants.entry < care.last_date
    return jnp.where(enrolled, jnp.minimum(end, care.last_date - entrants.entry), 0)


def _visits(care: Care, dice: Dice) -> tuple[Array, Array]:
    """The times of the planned visits, and whether the patient would come."""
    times = care.scan_times[:, None, None]
    attended = jnp.isfinite(times)

    def chances(what: str) -> Array:
        return draws.uniform(dice.bits([f"{what} {v}" for v in range(len(times))]), dice.dtype)

    if care.scan_window is not None:
        times = times + care.scan_window * (2 * chances("window") - 1)
    if care.scan_missed is not None:
        attended &= chances("missed") >= care.scan_missed
    return times, attended


def _stops(
    scans: Array | None, attended: Any, breaks: list[Array], dtype: Any
) -> tuple[Array, Array, Array | None]:
    """Scans, breaks and infinity in order; which are scans; and where the scans went, if moved."""
    others = jnp.stack(jnp.broadcast_arrays(*breaks, jnp.full((1, 1), jnp.inf, dtype)))
    if scans is None:
        return jnp.sort(others, axis=0) if breaks else others, jnp.zeros(others.shape, bool), None

    def join(first: Array, second: Array) -> Array:
        lanes = jnp.broadcast_shapes(scans.shape[1:], attended.shape[1:], others.shape[1:])
        return jnp.concatenate(spread([first, second], lanes))

    stops, is_scan = join(scans, others), join(attended, jnp.zeros(others.shape, bool))
    if not breaks:
        return stops, is_scan, None
    order = jnp.argsort(stops, axis=0)
    stops, is_scan = (jnp.take_along_axis(x, order, axis=0) for x in (stops, is_scan))
    return stops, is_scan, jnp.argsort(order, axis=0)[: len(scans)]


def _measure(
    model: Model, cohort: Cohort, course: Course, sizes: Array, dice: Dice
) -> tuple[Array, Array]:
    """The readings at the visits, and at the baseline."""
    names = [f"scan {v} {organ.name}" for v in range(len(sizes) + 1) for organ in model.organs]
    noise = draws.normal(dice.bits(names), dice.dtype).reshape(len(sizes) + 1, *sizes.shape[1:])
    baseline = course.sizes(jnp.zeros((1, 1), dice.dtype), course.start())
    if not model.baseline_is_measured:
        baseline = cohort.error.measure(baseline, noise[0])
    readings = jax.vmap(cohort.error.measure)(sizes, noise[1:])
    present = cohort.present > 0
    return jnp.where(present[None], readings, 0), jnp.where(present, baseline, 0)

"""The kernel that runs a batch of trials, from random draws to results."""

from dataclasses import dataclass
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from tgisim_kernels import draws
from tgisim_kernels.lanes import add, spread

from tgisim.base.keys import purpose
from tgisim.models import Model, Skeleton, Solver
from tgisim.simulation import Entrants, Imaging, Lives, enrol, live, size_progression
from tgisim.trial._analysis import analyse
from tgisim.trial._endpoints import History, Observation, assess
from tgisim.trial._protocol import Protocol
from tgisim.trial._recist import Visits
from tgisim.trial._rules import SHARE_KINDS, SURVIVAL_KINDS
from tgisim.trial._trials import Outcomes, Plan, Trials, shares_of


@final
@dataclass(frozen=True)
class Layout:
    """What a compilation depends on, besides the protocol's shapes."""

    skeleton: Skeleton
    solver: Solver
    n_trials: int
    n_blocks: int
    block_rows: int
    """Patients are simulated this many at a time in every trial, so that they stay in the cache."""
    stop_at_progression: bool
    keep_patients: bool


class Details(NamedTuple):
    """Every patient of a batch."""

    row: Array
    arm: Array
    entry: Array
    date: Array
    seen: dict[str, Observation]
    end: Array
    parameters: dict[str, Array]
    latent_class: Array
    imaging: Imaging | None
    failed: Array


@final
class Batch(eqx.Module):
    """A batch's results, with the trial as the last axis."""

    names: tuple[str, ...] = eqx.field(static=True)
    table: Array
    """[names, trials]."""
    curves: Array | None
    details: Details | None


def run_batch(layout: Layout, protocol: Protocol, seed: Array, first_replicate: Array) -> Batch:
    """Simulate and analyse `layout.n_trials` replicates."""
    values, intake, care, plan = protocol
    replicates = first_replicate + jnp.arange(layout.n_trials, dtype=jnp.uint32)
    key = draws.fold_in((seed[0], seed[1]), replicates[None], 0)
    draw = jnp.zeros((1, 1), jnp.int32)
    if care.past is not None:
        # In turn, so that a forecast can tell which of its endings share a draw.
        draw = (replicates[None] % len(values)).astype(jnp.int32)
    elif len(values) > 1:
        draw = draws.below(draws.fold_in(key, purpose("parameters"), 0)[0], jnp.array(len(values)))
    model = layout.skeleton.fill(jnp.moveaxis(values[draw], -1, 0))
    rows = layout.block_rows
    enrolment = enrol(intake, key, layout.n_blocks * rows, values.dtype)
    with_scans = layout.keep_patients or _needs_scans(plan)

    def block(first: Array) -> Any:
        row, arm, entry = (
            lax.dynamic_slice_in_dim(jnp.broadcast_to(x, enrolment.row.shape), first, rows)
            for x in enrolment[:3]
        )
        listed = first + jnp.arange(rows)[:, None] < intake.n_listed
        entrants = Entrants(first, row, arm, entry, listed)
        options = {"solver": layout.solver, "n_arms": len(plan.arms), "with_scans": with_scans}
        lives = live(model, care, entrants, key, draw, **options)  # type: ignore[arg-type]
        outcomes, imaging = _outcomes(model, plan, lives, layout)
        kept = (lives.parameters, lives.latent_class, imaging) if layout.keep_patients else None
        return spread((entry, outcomes, lives.failed, kept), row.shape)

    def join(blocks: Array) -> Array:
        moved = jnp.moveaxis(blocks, 0, -3)
        return moved.reshape(*moved.shape[:-3], -1, layout.n_trials)

    firsts = rows * jnp.arange(layout.n_blocks, dtype=jnp.int32)
    entry, outcomes, failed, kept = jax.tree.map(join, lax.map(block, firsts))
    analysed = analyse(Trials(plan, entry, enrolment.row, enrolment.arm, outcomes))
    quantities = analysed.quantities | {
        "screened": enrolment.screened,
        "failed": failed.astype(values.dtype).sum(axis=0),
    }
    details = None
    if kept is not None:
        seen = {name: h.at(entry, analysed.date[None]) for name, h in outcomes.histories.items()}
        details = Details(
            enrolment.row,
            enrolment.arm,
            entry,
            analysed.date,
            seen,
            outcomes.histories["follow-up"].censoring,
            *kept,
            failed,
        )  # type: ignore[call-arg]
    table = jnp.stack([x.astype(values.dtype) for x in quantities.values()])
    return Batch(tuple(quantities), table, analysed.curves, details)


def _endpoints_used(plan: Plan) -> set[str]:
    used = {test.endpoint for test in plan.tests.values() if test.method != "response"}
    used |= {look.endpoint for look in plan.looks if look.events is not None}
    return used | {q.endpoint for q in plan.quantities.values() if q.kind in SURVIVAL_KINDS}


def _needs_scans(plan: Plan) -> bool:
    return (
        bool(_endpoints_used(plan) & {"pfs", "dor", "new_lesion"})
        or any(test.method == "response" for test in plan.tests.values())
        or any(quantity.kind in SHARE_KINDS for quantity in plan.quantities.values())
    )


def _outcomes(
    model: Model, plan: Plan, lives: Lives, layout: Layout
) -> tuple[Outcomes, Imaging | None]:
    """The endpoints of a block of patients, and the scans that the protocol would take."""
    never = jnp.full_like(lives.end, jnp.inf)
    death, used = lives.events.get("death", never), _endpoints_used(plan)
    histories = {"follow-up": History(death, lives.end)}
    for name, time in lives.events.items():
        histories["os" if name == "death" else name] = History(time, jnp.minimum(lives.end, death))
    if any(endpoint.startswith("size_pfs") for endpoint in used):
        times = jnp.minimum(size_progression(lives), death[None])
        histories["size_pfs"] = History(times[0], lives.end)
        for index, organ in enumerate(model.organ_names):
            known = jnp.where(lives.course.present[index] > 0, 0, never)
            histories[f"size_pfs_{organ}"] = History(times[index + 1], lives.end, known=known)
    imaging, shares = lives.imaging, {}
    if imaging is not None:
        sizes, baseline = add(imaging.sizes.swapaxes(0, 1)), add(imaging.baseline)
        new_lesion = imaging.times >= lives.events.get("new_lesion", never)[None]
        whole = jnp.ones((len(sizes), 1, 1), bool)
        visits = Visits(imaging.times, imaging.taken, sizes, whole, sizes <= 0, new_lesion)
        assessed = assess(
            visits, baseline, death, lives.events.get("new_therapy", never), plan.recist
        )
        if layout.stop_at_progression:
            taken = imaging.taken & (imaging.times <= assessed.milestones.progression[None])
            imaging, visits = imaging._replace(taken=taken), visits._replace(taken=taken)
        histories |= {"pfs": assessed.pfs, "dor": assessed.dor}
        if "new_lesion" in histories:
            # A new lesion is dated, as in a real trial, by the scan that finds it.
            found = jnp.where(visits.taken & new_lesion, visits.times, jnp.inf).min(axis=0)
            histories["new_lesion"] = History(found, jnp.where(visits.taken, visits.times, 0))
        shares = shares_of(plan, visits, baseline, assessed.milestones)
    if not layout.keep_patients:
        histories = {name: h for name, h in histories.items() if name in {"follow-up", "os", *used}}
    return Outcomes(histories, shares), imaging

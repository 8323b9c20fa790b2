"""Patients' tumours and hazards together, carried from one time to the next."""

from collections.abc import Iterable
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from tgisim_kernels.lanes import add, once, select, spread
from tgisim_kernels.quadrature import panel
from tgisim_kernels.special import TINY

from tgisim.models._hazards import SCAN_LINKS, PatientHazard, Progression, Tumour
from tgisim.models._trajectory import AbstractTrajectory

_LARGEST_SIZE = 1e12


class Position(NamedTuple):
    """All that must be remembered of the past."""

    state: Any
    progression: Progression | None


class Crossing(NamedTuple):
    """The end of an interval, and each hazard's integral over it."""

    position: Position
    tumour: Tumour
    integrals: dict[str, Array]
    log_risks: dict[str, list[Array]]
    """At the nodes, for the hazards that have links."""


def has_links(hazards: Iterable[Any], links: Iterable[str]) -> bool:
    """Whether any of the hazards has any of the links."""
    return any(link in hazard.links for link in links for hazard in hazards)


@final
class Course(eqx.Module):
    """The one place where hazards are integrated along trajectories, to fit or to simulate."""

    trajectory: AbstractTrajectory
    present: Array
    hazards: dict[str, PatientHazard]
    baseline: Array
    """The total size at time 0."""
    smooth: bool = eqx.field(static=True)
    """Whether a likelihood will be differentiated, so that nothing may jump or overflow."""

    def __init__(
        self,
        trajectory: AbstractTrajectory,
        present: Array,
        hazards: dict[str, PatientHazard],
        lanes: tuple[int, ...],
        *,
        smooth: bool = False,
    ) -> None:
        self.trajectory, self.present, self.hazards = trajectory, present, hazards
        self.smooth = smooth
        sizes = trajectory.size(jnp.zeros((1, 1), present.dtype), trajectory.start(lanes))
        self.baseline = spread(jnp.maximum(add(_masked(sizes, present, smooth)), TINY), lanes)

    def start(self) -> Position:
        """The position at time 0."""
        zero = jnp.zeros_like(self.baseline)
        watched = has_links(self.hazards.values(), SCAN_LINKS)
        progression = Progression(self.baseline, zero, zero) if watched else None
        return Position(self.trajectory.start(self.baseline.shape), progression)

    def sizes(self, time: Array, position: Position) -> Array:
        """Each organ's size, which is 0 where the organ is absent."""
        return _masked(self.trajectory.size(time, position.state), self.present, self.smooth)

    def tumour(self, time: Array, position: Position) -> Tumour:
        """What the hazards see."""
        slope = None
        if has_links(self.hazards.values(), ["slope"]):
            slopes = self.trajectory.slope(time, position.state)
            slope = add(_masked(slopes, self.present, self.smooth))
        return Tumour(time, self.sizes(time, position), slope, self.baseline, position.progression)

    def cross(self, position: Position, start: Array, end: Array) -> Crossing:
        """Move over an interval in which there is no scan, and integrate the hazards."""
        hazards, nodes = self.hazards, panel(start, end)
        times = nodes.times[:-1] if any(hazard.links for hazard in hazards.values()) else []
        state, states = self.trajectory.advance(position.state, start, end, times)
        tumours = [
            _tumour(self, time, position._replace(state=there))
            for time, there in zip([*times, end], [*states, state], strict=True)
        ]
        log_risks = {
            name: [once(hazard.log_risk(tumour)) for tumour in tumours]
            for name, hazard in hazards.items()
            if hazard.links
        }
        integrals = {
            name: once(hazard.integrate(nodes, log_risks.get(name, ())))
            for name, hazard in hazards.items()
        }
        return Crossing(position._replace(state=state), tumours[-1], integrals, log_risks)

    def scan(self, position: Position, time: Array, sizes: Array, scanned: Array) -> Position:
        """Update the progression status of the patients who are scanned now."""
        if position.progression is None:
            return position
        seen = position.progression.after_scan(time, add(sizes), self.smooth)
        return position._replace(progression=select(scanned, seen, position.progression))


# Every node of a panel has the same shapes, so one trace serves them all.
_tumour = jax.jit(Course.tumour)


def _masked(values: Array, present: Array, bounded: bool) -> Array:
    if bounded:
        values = jnp.where(jnp.abs(values) < _LARGEST_SIZE, values, _LARGEST_SIZE)
    return jnp.where(present > 0, values, 0)


def runaway(sizes: Array) -> Array:
    """Where a smooth course's solve failed or overflowed."""
    return sizes >= _LARGEST_SIZE

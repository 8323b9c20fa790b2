"""A tumour's size over time, from an exact solution or from an ODE solver."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from tgisim_kernels.derivatives import linearised
from tgisim_kernels.lanes import add, over_lanes, spread
from tgisim_kernels.special import TINY

from tgisim.base.errors import InputError, unknown
from tgisim.base.plain import plain
from tgisim.models._kinetics import AbstractExactKinetics, AbstractKinetics, Params, State

_LIBRARY_SOLVERS = {"tsit5": "Tsit5", "dopri8": "Dopri8", "kvaerno5": "Kvaerno5"}
_MOST_STEPS = 10**7
_METHODS = ("auto", "lean", *_LIBRARY_SOLVERS)


@final
@dataclass(frozen=True)
class Solver:
    """How kinetics are solved.

    Parameters
    ----------
    method
        "auto" takes the exact solution if there is one, "kvaerno5" for stiff kinetics, and
        otherwise "lean": Tsit5 steps from a batched loop. "tsit5", "dopri8", "kvaerno5" and any
        adaptive `diffrax.AbstractSolver` go through `diffrax.diffeqsolve`.
    rtol
        The relative tolerance of each step.
    max_steps
        The most steps between two scans. A patient who needs more has failed.
    """

    method: Any = "auto"
    rtol: float = 3e-4
    max_steps: int = 512

    def __post_init__(self) -> None:
        if isinstance(self.method, str) and self.method not in _METHODS:
            raise InputError(unknown("solver", self.method, _METHODS))
        if not (0 < self.rtol < 1 and 1 <= self.max_steps <= _MOST_STEPS):
            raise InputError(
                f"A solver needs an rtol between 0 and 1, and max_steps from 1 to {_MOST_STEPS:,}."
            )

    @staticmethod
    def from_plain(content: Mapping[str, Any]) -> "Solver":
        """Undo `plain`. A solver that was an object is not saved; it changes results only within rtol."""
        unsaved = content["method"].startswith("diffrax")
        return Solver(**{**content, "method": "auto" if unsaved else content["method"]})


@plain.register
def _plain_solver(solver: Solver) -> dict[str, Any]:
    named = isinstance(solver.method, str)
    return {**vars(solver), "method": solver.method if named else f"diffrax {solver.method!r}"}


class Dosing(NamedTuple):
    """Exposure is `levels[k]` from `times[k]` on, and 0 before the first. Pad with infinite times."""

    times: Array
    levels: Array


class AbstractTrajectory(eqx.Module):
    """Many tumours at once. States are opaque; sizes are [organs, *lanes]."""

    @abc.abstractmethod
    def start(self, lanes: tuple[int, ...]) -> Any:
        """The state at time 0."""

    @abc.abstractmethod
    def advance(
        self, state: Any, start: Array, end: Array, times: Sequence[Array]
    ) -> tuple[Any, list[Any]]:
        """The state at `end` and at `times`. Exposure must not change in between."""

    @abc.abstractmethod
    def size(self, time: Array, state: Any) -> Array:
        """The size, or NaN after a failed solve."""

    @abc.abstractmethod
    def slope(self, time: Array, state: Any) -> Array:
        """The size's rate of change."""


@final
class ExactTrajectory(AbstractTrajectory):
    """A closed form, which needs no state."""

    kinetics: AbstractExactKinetics = eqx.field(static=True)
    params: Params

    def start(self, lanes: tuple[int, ...]) -> None:
        return None

    def advance(
        self, state: None, start: Array, end: Array, times: Sequence[Array]
    ) -> tuple[None, list[None]]:
        return None, [None] * len(times)

    def size(self, time: Array, state: None) -> Array:
        return _exact_size(self.kinetics, time, self.params)

    def slope(self, time: Array, state: None) -> Array:
        return jax.jvp(lambda t: self.size(t, None), (time,), (jnp.ones_like(time),))[1]


@eqx.filter_jit
def _exact_size(kinetics: AbstractExactKinetics, time: Array, params: Params) -> Array:
    return over_lanes(kinetics.exact_size, time, params)


class _Solving(NamedTuple):
    state: State
    step: Array


@final
class SolvedTrajectory(AbstractTrajectory):
    """A vector field, stepped by diffrax."""

    kinetics: AbstractKinetics = eqx.field(static=True)
    solver: Solver = eqx.field(static=True)
    params: Params
    dosing: Dosing | None
    step_limit: Array | None
    """Given by a fit, which also differentiates in reverse."""

    def start(self, lanes: tuple[int, ...]) -> _Solving:
        state = self._initial_state()
        return spread(_Solving(state, jnp.full_like(state[0], 1e30)), lanes)

    def advance(
        self, state: _Solving, start: Array, end: Array, times: Sequence[Array]
    ) -> tuple[_Solving, list[_Solving]]:
        from tgisim_kernels.stepping import Solve

        inputs = self._inputs((start + end) / 2)
        scale = lax.stop_gradient(add(jnp.abs(y) for y in self._initial_state()))
        atol, step = 1e-4 * self.solver.rtol * scale + TINY, lax.stop_gradient(state.step)

        def solve(varied: tuple[State, Params], fixed: Any) -> Any:
            inputs, *rest = fixed
            return self._solve(Solve(varied[0], (varied[1], *inputs), *rest))

        limit = float(self.solver.max_steps) if self.step_limit is None else self.step_limit
        arguments = (
            (state.state, self.params),
            (inputs, start, end, times, step, atol, inputs[1], limit),
        )
        solved = solve(*arguments) if self.step_limit is None else linearised(solve, *arguments)
        return _Solving(solved.state, solved.step), [_Solving(y, step) for y in solved.saved]

    def size(self, time: Array, state: _Solving) -> Array:
        return over_lanes(self.kinetics.size, state.state, self.params)

    def slope(self, time: Array, state: _Solving) -> Array:
        def one(time: Array, y: State, args: Any) -> Array:
            change = self._field(time, y, args)
            return jax.jvp(lambda y: self.kinetics.size(y, args[0]), (y,), (change,))[1]

        return over_lanes(one, time, state.state, (self.params, *self._inputs(time)))

    def _initial_state(self) -> State:
        dtype = next(iter(self.params.values())).dtype
        return over_lanes(
            lambda params: tuple(
                jnp.asarray(y, dtype) for y in self.kinetics.initial_state(params)
            ),
            self.params,
        )

    def _inputs(self, time: Array) -> tuple[Array, Array]:
        """The exposure at a time, and the time of the first dose."""
        if self.dosing is None:
            return (time >= 0).astype(time.dtype), jnp.zeros((), time.dtype)
        exposure = jnp.zeros_like(time)
        for since, level in zip(*self.dosing, strict=True):
            exposure = jnp.where(time >= since, level, exposure)
        return exposure, self.dosing.times[0]

    def _field(self, time: Any, state: State, args: Any) -> State:
        params, exposure, first_dose = args
        dtype = state[0].dtype
        since = jnp.maximum(time - first_dose, 0).astype(dtype)
        change = self.kinetics.vector_field(since, state, params, exposure)
        return tuple(jnp.asarray(rate, dtype) for rate in change)

    def _solve(self, problem: Any) -> Any:
        # diffrax is imported here because models with exact solutions start faster without it.
        import diffrax
        from tgisim_kernels.stepping import lean_solve, library_solve

        method, rtol, max_steps = self.solver.method, self.solver.rtol, self.solver.max_steps
        if method == "auto":
            method = "kvaerno5" if self.kinetics.stiff else "lean"
        field = jax.jit(lambda time, state, args: self._field(time, state, args))
        if method == "lean":
            return lean_solve(field, problem, rtol=rtol, max_steps=max_steps)
        solver = getattr(diffrax, _LIBRARY_SOLVERS[method])() if isinstance(method, str) else method
        return library_solve(field, problem, solver=solver, rtol=rtol, max_steps=max_steps)


def solves_exactly(kinetics: AbstractKinetics, solver: Solver, dosed: bool) -> bool:
    """Whether the exact solution applies, so that a size costs the same at any time."""
    return solver.method == "auto" and not dosed and isinstance(kinetics, AbstractExactKinetics)


def trajectory_of(
    kinetics: Any,
    params: Params,
    solver: Solver,
    dosing: Dosing | None,
    step_limit: Array | None = None,
) -> AbstractTrajectory:
    """The trajectories of tumours with these individual parameters."""
    if solves_exactly(kinetics, solver, dosing is not None):
        return ExactTrajectory(kinetics, params)
    return SolvedTrajectory(kinetics, solver, params, dosing, step_limit)

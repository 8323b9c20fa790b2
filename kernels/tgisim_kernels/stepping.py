"""Adaptive ODE stepping over lanes, with diffrax solvers."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, final

import diffrax
import jax
import jax.numpy as jnp
from jax import Array, lax

from tgisim_kernels.lanes import add, largest, once, over_lanes, select

State = tuple[Array, ...]
VectorField = Callable[[Array, State, Any], State]

# A step may be this many times the time since the origin, or this share of the way to the end.
_GROWTH = 3.0
_FIRST_SHARE = 0.06
# Tsitouras' continuous extension, evaluated half-way through a step.
_MIDPOINT = (
    0.10741235230096871,
    0.01135625,
    0.39560903056045305,
    -0.34475214352593553,
    1.3161853649581645,
    -1.0170608542936508,
    0.03125,
)


# Steps are only differentiated forwards, where the tangents need storing as much as the values.
_once = jax.custom_jvp(once)
_once.defjvp(lambda primals, tangents: (once(*primals), once(*tangents)))


@final
class _Quartic(diffrax.AbstractLocalInterpolation):
    t0: Any  # type: ignore[misc]
    t1: Any  # type: ignore[misc]
    coefficients: tuple[tuple[Array, ...], ...]

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> Any:
        if t1 is not None:
            return jax.tree.map(jnp.subtract, self.evaluate(t1), self.evaluate(t0))
        x = (t0 - self.t0) * (1 / jnp.where(self.t1 == self.t0, 1, self.t1 - self.t0))
        return tuple(a + x * (b + x * (c + x * (d + x * e))) for a, b, c, d, e in self.coefficients)


@final
class UnrolledTsit5(diffrax.AbstractAdaptiveSolver):
    """`diffrax.Tsit5` with its stages written out, so that they fuse. States are tuples."""

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar = _Quartic

    def order(self, terms: Any) -> int:
        return 5

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> None:
        return None

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Any:
        return terms.vf(t0, y0, args)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: None, made_jump: Any
    ) -> Any:
        tableau, control = diffrax.Tsit5.tableau, terms.contr(t0, t1)
        stages: list[State] = []

        def combine(weights: Any) -> State:
            return tuple(
                add(float(w) * k for w, k in zip(weights, ks, strict=True))
                for ks in zip(*stages, strict=True)
            )

        y1 = y0
        stages.append(tuple(_once(control * f) for f in terms.vf(t0, y0, args)))
        for fraction, weights in zip(tableau.c, tableau.a_lower, strict=True):
            y1 = tuple(_once(y + change) for y, change in zip(y0, combine(weights), strict=True))
            time = t0 + float(fraction) * (t1 - t0)
            stages.append(tuple(_once(control * f) for f in terms.vf(time, y1, args)))

        # The quartic through both ends, their slopes, and the midpoint.
        coefficients = tuple(
            (
                start,
                first,
                16 * half - 5 * (end - start) - 4 * first + last,
                -32 * half + 14 * (end - start) + 5 * first - 3 * last,
                16 * half - 8 * (end - start) - 2 * first + 2 * last,
            )
            for start, end, half, first, last in zip(
                y0, y1, map(_once, combine(_MIDPOINT)), stages[0], stages[-1], strict=True
            )
        )
        dense = {"coefficients": coefficients}
        return y1, combine(tableau.b_error), dense, None, diffrax.RESULTS.successful


class Solve(NamedTuple):
    """One problem in each lane: carry `state` from `start` to `end`, and note it at `times`.

    `end` may come before `start`. `times` outside the interval get an arbitrary finite state.
    """

    state: State
    args: Any
    start: Array
    end: Array
    times: Sequence[Array]
    step: Array
    """The length of the first step to try."""
    atol: Array
    origin: Array
    """When the forcing starts. Steps stay short near it."""
    step_limit: Array
    """A limit below the solver's own, which can change without a new compilation."""


class Solved(NamedTuple):
    """The states at the end and at the asked times, NaN where the solve failed."""

    state: State
    saved: list[State]
    step: Array


def lean_solve(field: VectorField, solve: Solve, *, rtol: float, max_steps: int) -> Solved:
    """Drive `UnrolledTsit5` from one masked loop. `solve.state` must fill the lanes."""
    solver, term = UnrolledTsit5(), diffrax.ODETerm(field)  # type: ignore[arg-type]
    lanes, direction = solve.state[0].shape, jnp.sign(solve.end - solve.start)
    shortest = 1e-6 * jnp.abs(solve.end - solve.start)

    def attempt(t0: Array, t1: Array, y0: State, args: Any, times: Sequence[Array]) -> Any:
        y1, error, dense, _, _ = solver.step(term, t0, t1, y0, args, None, False)
        interpolant = solver.interpolation_cls(t0=t0, t1=t1, **dense)
        return y1, error, [interpolant.evaluate(time) for time in times]

    def running(loop: Any) -> Array:
        count, time, solved = loop
        return (count < jnp.minimum(solve.step_limit, max_steps)) & jnp.any(
            (time != solve.end) & (solved.step > shortest)
        )

    def body(loop: Any) -> Any:
        count, time, (state, saved, step) = loop
        active = (time != solve.end) & (step > shortest)
        # Tsit5's error estimate all but ignores a step's first stage, so a forcing that switches on
        # early within a step would pass unseen.
        reach = jnp.maximum(
            _GROWTH * jnp.abs(time - solve.origin), _FIRST_SHARE * jnp.abs(solve.end - solve.origin)
        )
        length = jnp.minimum(step, reach)
        last = 1.05 * length >= jnp.abs(solve.end - time)
        target = _once(jnp.where(last, solve.end, time + direction * length))
        new, errors, between = over_lanes(attempt, time, target, state, solve.args, solve.times)
        error = lax.stop_gradient(
            largest(
                jnp.abs(e) / (solve.atol + rtol * jnp.maximum(jnp.abs(a), jnp.abs(b)))
                for e, a, b in zip(errors, state, new, strict=True)
            )
        )
        accept = active & (error <= 1)
        # The fourth root is cheaper than the fifth, and a NaN error takes the smallest factor.
        factor = jnp.where(error < 500, jnp.minimum(0.85 * lax.rsqrt(jnp.sqrt(error)), 5), 0.18)
        proposed = factor * jnp.abs(target - time)
        proposed = jnp.where(accept & last, jnp.maximum(proposed, step), proposed)
        saved = [
            select(accept & (at >= time) & (direction > 0), value, old)
            for at, value, old in zip(solve.times, between, saved, strict=True)
        ]
        solved = Solved(select(accept, new, state), saved, jnp.where(active, proposed, step))
        return count + 1, jnp.where(accept, target, time), solved

    first = jnp.broadcast_to(jnp.maximum(solve.step, 1e3 * shortest), lanes)
    # A lane that has failed already takes no more steps.
    first = jnp.where(jnp.isnan(solve.state[0]), 0, first)
    start = Solved(solve.state, [solve.state] * len(solve.times), first)
    _, time, solved = lax.while_loop(
        running, body, (0, jnp.broadcast_to(solve.start, lanes), start)
    )
    state, saved = jax.tree.map(
        lambda y: jnp.where(time == solve.end, y, jnp.nan), (solved.state, solved.saved)
    )
    return Solved(state, saved, solved.step)


def library_solve(
    field: VectorField, solve: Solve, *, solver: diffrax.AbstractSolver, rtol: float, max_steps: int
) -> Solved:
    """Solve with `diffrax.diffeqsolve` under `vmap`, with any solver."""

    def one(problem: Solve) -> Solved:
        # A lane that has failed already takes no more steps.
        problem = problem._replace(
            end=jnp.where(jnp.isnan(problem.state[0]), problem.start, problem.end)
        )
        forwards = problem.end > problem.start
        times = [
            jnp.where(forwards, jnp.clip(time, problem.start, problem.end), problem.end)
            for time in problem.times
        ]
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(field),  # type: ignore[arg-type]
            solver,
            problem.start,
            problem.end,
            None,
            problem.state,
            problem.args,
            saveat=diffrax.SaveAt(ts=jnp.stack([*times, problem.end])),
            stepsize_controller=diffrax.PIDController(rtol=rtol, atol=problem.atol),
            adjoint=diffrax.ForwardMode(),
            max_steps=max_steps,
            throw=False,
        )
        solved = solution.result == diffrax.RESULTS.successful
        columns = [jnp.where(solved, column, jnp.nan) for column in solution.ys]
        *saved, state = zip(*columns, strict=True)
        return Solved(state, saved, problem.step)

    return over_lanes(one, solve)

"""Event times and trajectories against closed forms."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import tgisim as tg
from tgisim.models import KINETICS, Dosing, cohort_of, trajectory_of
from tgisim.simulation import follow

HALF = math.log(2)
TYPICAL = {
    "baseline": 50, "growth": 0.004, "kill": 0.012, "decay": 0.02, "fraction": 0.7, "delay": 30,
    "capacity": 200, "linear_growth": 0.3, "transit": 0.05,
}  # fmt: skip


def growing(hazard, growth=0.005):
    parameters = {"baseline": 50, "growth": growth, "kill": 0}
    return tg.Model(
        "exponential", parameters, error=tg.ResidualError(additive=1), hazards={"death": hazard}
    )


# These kernels run once on a few numbers, so machine code that is quick to make is quickest.
kernel = functools.partial(
    jax.jit, static_argnums=(0, 1), compiler_options={"xla_backend_optimization_level": 0}
)


@kernel
def followed(skeleton, solver, values, levels, growth, stops, since):
    cohort = cohort_of(skeleton.fill(values[:, None, None]), {}, values.dtype)
    parameters = {name: x + 0 * levels[None] for name, x in cohort.parameters({}).items()}
    course = cohort.course({**parameters, "growth": growth[None]}, solver, None)
    return follow(course, {"death": levels}, stops, stops < np.inf, jnp.full((1, 1), 3000.0), since)


def deaths(model, levels, scans=(), since=0.0, solver=None, growth=None):
    """The death time at each level of the cumulative hazard, with the sizes at the scans.

    There are always 4 patients and 12 stops, so that calls with one model share a compilation.
    """
    stops = sorted([*scans, *model.hazards["death"].family.breaks])
    result = followed(
        model.skeleton(),
        solver or tg.Solver(),
        np.float32(list(model.values.values())),
        *(np.resize(np.float32(x), (1, 4)) for x in (levels, growth or model.values["growth"])),
        np.float32(stops + [np.inf] * (12 - len(stops)))[:, None, None],
        since,
    )
    return np.asarray(result.event_times["death"])[0, : len(levels)], jax.device_get(result)


def test_a_death_time_does_not_snap_to_scans():
    model = growing(tg.Hazard("exponential", {"rate": 0.01}, links={"size": 0}))
    for scans in ((), range(63, 700, 63)):
        assert deaths(model, [HALF], scans)[0] == pytest.approx(69.315, abs=1e-3)


@pytest.mark.parametrize("method", ["auto", "lean", "tsit5"])
def test_the_link_follows_the_size_between_scans(method):
    model = growing(tg.Hazard("exponential", {"rate": 0.001}, links={"size": 0.01}))
    times, _ = deaths(model, [2.0364, HALF], solver=tg.Solver(method))
    assert times == pytest.approx([365, 244.72], abs=0.02)


def test_progression_acts_only_from_the_scan_that_shows_it():
    model = growing(
        tg.Hazard("exponential", {"rate": 0.01}, links={"progressed": math.log(3)}), growth=0.01
    )
    assert deaths(model, [1.68, 0.3], [42, 84])[0] == pytest.approx([84, 30], abs=1e-3)
    # A scan before there is progression to see changes nothing.
    assert deaths(model, [1.68], [10, 42, 84])[0] == pytest.approx(84, abs=1e-3)


def test_time_since_progression_counts_from_that_scan():
    model = growing(
        tg.Hazard("exponential", {"rate": 0.01}, links={"time_since_progression": 0.02}), 0.01
    )
    level = 0.42 + 0.01 * math.expm1(0.02 * 58) / 0.02
    assert deaths(model, [level], [42, 84])[0] == pytest.approx(100, abs=1e-2)


def test_survival_so_far_is_conditioned_on():
    model = growing(tg.Hazard("weibull", {"shape": 2, "scale": 10}))
    assert deaths(model, [HALF], [10])[0] == pytest.approx(8.326, abs=1e-3)
    times, _ = deaths(model, [HALF, 1e-6], [10], since=10.0)
    assert times[0] == pytest.approx(13.012, abs=1e-3)
    assert times[1] >= 10


def test_a_neighbour_that_explodes_fails_alone():
    model, lean = growing(tg.Hazard("exponential", {"rate": 1e-9})), tg.Solver("lean")
    alone = deaths(model, [1, 1], [100], solver=lean, growth=[0.005, 0.005])[1]
    beside = deaths(model, [1, 1], [100], solver=lean, growth=[0.005, 50])[1]
    assert beside.sizes[0, 0, 0, 0] == alone.sizes[0, 0, 0, 0] == pytest.approx(82.436, abs=1e-3)
    assert beside.failed[0, :2].tolist() == [False, True]


def test_a_nan_parameter_is_a_failure_and_not_a_survivor():
    model = growing(tg.Hazard("exponential", {"rate": 0.001}, links={"size": 0.01}))
    assert deaths(model, [1, 1], growth=[0.005, np.nan])[1].failed[0, :2].tolist() == [False, True]


def hazard_of(distribution):
    return lambda t: distribution.pdf(t) / distribution.sf(t)


@pytest.mark.parametrize(
    ("family", "parameters", "baseline", "link", "quantity"),
    [
        ("weibull", {"shape": 0.4, "scale": 900}, hazard_of(stats.weibull_min(0.4, scale=900)),
         ("percent_change", 0.01), lambda y: 2 * y - 100),
        ("gompertz", {"shape": -0.002, "rate": 0.002}, lambda t: 0.002 * np.exp(-0.002 * t),
         ("log_size", 0.3), np.log),
        ("gompertz-makeham", {"shape": 0.004, "rate": 0.001, "constant": 0.002},
         lambda t: 0.002 + 0.001 * np.exp(0.004 * t), ("slope", 2), lambda y: 0.005 * y),
        ("lognormal", {"sigma": 0.8, "scale": 400}, hazard_of(stats.lognorm(0.8, scale=400)),
         ("size", 0.01), lambda y: y),
        ("loglogistic", {"shape": 1.7, "scale": 400}, hazard_of(stats.fisk(1.7, scale=400)),
         ("size", 0.01), lambda y: y),
        ("piecewise", {"rate_1": 0.004, "rate_2": 0.0005}, lambda t: 0.004 if t <= 100 else 0.0005,
         ("size", 0.01), lambda y: y),
    ],
)  # fmt: skip
def test_each_family_and_link_against_quadrature(family, parameters, baseline, link, quantity):
    breaks = [100] * (family == "piecewise")
    model = growing(tg.Hazard(family, parameters, links=dict([link]), breaks=breaks))

    def cumulative(end):
        def hazard(t):
            return baseline(t) * np.exp(link[1] * quantity(50 * np.exp(0.005 * t)))

        return integrate.quad(hazard, 0, end, points=[min(100, end)])[0]

    levels = [0.01, 0.3, 1.0, 3.0]
    assert [cumulative(float(time)) for time in deaths(model, levels)[0]] == pytest.approx(
        levels, rel=1e-3
    )


@kernel
def sizes(kinetics, solver, values, times, dosing=None):
    parameters = {name: jnp.full((1, 1, 1), values[name], float) for name in kinetics.parameters}
    trajectory = trajectory_of(kinetics, parameters, solver, dosing)

    def step(carry, time):
        state = trajectory.advance(*carry, time, [])[0]
        return (state, time), (trajectory.size(time, state), trajectory.slope(time, state))

    start = trajectory.start((1, 1)), jnp.zeros((1, 1))
    return [x.ravel() for x in jax.lax.scan(step, start, times[:, None, None])[1]]


@pytest.mark.parametrize("kind", dict.fromkeys(KINETICS.values()))
def test_every_exact_solution_and_the_lean_loop_solve_the_vector_field(kind):
    kinetics, times = kind(), np.array([-28.0, 0, 21, 63, 200, 600])
    values = {
        **TYPICAL,
        **{"Wang": {"growth": 0.1}, "DelayedKill": {"kill": 3e-4}}.get(kind.__name__, {}),
    }
    field = jax.jit(kinetics.vector_field)

    def reference(ends):
        def change(t, y):
            return field(max(t, 0.0), tuple(y), values, float(ends[-1] > 0))

        start = np.array(kinetics.initial_state(values), float)
        solved = integrate.solve_ivp(
            change, (0, ends[-1]), start, t_eval=ends, rtol=1e-8, atol=1e-11
        )
        return [float(kinetics.size(tuple(state), values)) for state in solved.y.T]

    with jax.enable_x64(True):
        expected = reference(times[:1]) + reference(times[1:])
        # Without an exact solution, "auto" is the lean loop.
        methods = ["auto", "lean" if isinstance(kinetics, tg.AbstractExactKinetics) else "auto"]
        auto, lean = (
            jax.device_get(sizes(kinetics, tg.Solver(m, rtol=1e-7), values, times)) for m in methods
        )
    assert auto[0].tolist() == pytest.approx(expected, rel=1e-5)
    assert lean[0].tolist() == pytest.approx(expected, rel=1e-5)
    assert lean[1][2:].tolist() == pytest.approx(auto[1][2:].tolist(), rel=1e-4, abs=1e-7)


def test_only_growth_happens_before_the_first_dose():
    values = {"baseline": 55.03, "growth": 0.0023, "kill": 0.0067, "decay": 0.023}
    claret, solver = KINETICS["claret"](), tg.Solver()
    assert sizes(claret, solver, values, np.array([-28.0, 63]))[0].tolist() == pytest.approx(
        [51.598, 50.901], abs=1e-3
    )
    # A first dose on day 28, halved on day 49 and stopped on day 70.
    dosing = Dosing(*(np.float32(x)[:, None, None] for x in ([28, 49, 70], [1, 0.5, 0])))
    fading = np.exp(-0.023 * np.array([0, 21, 42]))
    killed = 0.0067 / 0.023 * np.cumsum([0, fading[0] - fading[1], (fading[1] - fading[2]) / 2, 0])
    times = np.array([28.0, 49, 70, 150])
    expected = 55.03 * np.exp(0.0023 * times - killed)
    assert sizes(claret, solver, values, times, dosing)[0].tolist() == pytest.approx(
        expected, rel=1e-4
    )


def test_a_stiff_system_gets_an_implicit_solver():
    stiff = tg.Equations(
        parameters={"baseline": "size", "growth": "rate"},
        initial={"target": "baseline", "size": 0},
        derivatives={"target": "growth * target", "size": "1e4 * (target - size)"},
        stiff=True,
    )
    times = np.array([200.0])
    with jax.enable_x64(True):
        assert sizes(stiff, tg.Solver(), TYPICAL, times)[0][0] == pytest.approx(
            50 * math.exp(0.8), rel=1e-3
        )
        assert np.isnan(sizes(stiff, tg.Solver("lean"), TYPICAL, times)[0][0])

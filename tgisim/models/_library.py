"""The built-in tumour models. Rates are per unit of the model's time."""

from typing import ClassVar, final

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from tgisim_kernels.special import capped_exp, exprel, floored_log

from tgisim.base.errors import InputError
from tgisim.models._kinetics import AbstractExactKinetics, AbstractKinetics, Params, State

# With more, the response would not reach 1 before the cap on its argument.
_MOST_TRANSITS = 40


class _AbstractOneState(AbstractKinetics):
    """The size is the only state."""

    stiff: ClassVar = False

    def initial_state(self, params: Params) -> State:
        return (params["baseline"],)

    def size(self, state: State, params: Params) -> Array:
        return state[0]


class _AbstractCompartments(AbstractKinetics):
    """The size is the sum of the states."""

    stiff: ClassVar = False

    def size(self, state: State, params: Params) -> Array:
        return sum(state[1:], state[0])


def _treated(time: Array) -> Array:
    return jnp.maximum(time, 0)


def _before_dose(time: Array, growth: Array) -> Array:
    """The factor by which the whole tumour was smaller at a time before 0."""
    return jnp.exp(growth * jnp.minimum(time, 0))


def _started(time: Array, exposure: Array) -> Array:
    return (time > 0) | (exposure > 0)


@final
class Exponential(_AbstractOneState, AbstractExactKinetics):
    """y' = (growth - kill exposure) y."""

    parameters: ClassVar = {"baseline": "size", "growth": "rate", "kill": "kill rate"}

    def vector_field(self, time: Array, state: State, params: Params, exposure: Array) -> State:
        return ((params["growth"] - params["kill"] * exposure) * state[0],)

    def exact_size(self, time: Array, params: Params) -> Array:
        exponent = params["growth"] * time - params["kill"] * _treated(time)
        return params["baseline"] * capped_exp(exponent)


@final
class STGI(_AbstractOneState, AbstractExactKinetics):
    """Growth against a kill rate that fades: y' = (growth - kill exposure exp(-decay t)) y.

    With an exposure this is the model of Claret et al. 2009; without one, their simplified tumour
    growth inhibition model of 2013.
    """

    parameters: ClassVar = {
        "baseline": "size",
        "growth": "rate",
        "kill": "kill rate",
        "decay": "fast rate",
    }

    def vector_field(self, time: Array, state: State, params: Params, exposure: Array) -> State:
        kill = params["kill"] * exposure * jnp.exp(-params["decay"] * time)
        return ((params["growth"] - kill) * state[0],)

    def exact_size(self, time: Array, params: Params) -> Array:
        treated = _treated(time)
        killed = params["kill"] * treated * exprel(-params["decay"] * treated)
        return params["baseline"] * capped_exp(params["growth"] * time - killed)


@final
class Stein(AbstractExactKinetics):
    """y = baseline (exp(-kill t) + exp(growth t) - 1) (Stein et al. 2008).

    The states are the two exponentials, and the size when treatment starts.
    """

    parameters: ClassVar = {"baseline": "size", "growth": "rate", "kill": "kill rate"}
    stiff: ClassVar = False

    def initial_state(self, params: Params) -> State:
        return (params["baseline"],) * 3

    def vector_field(self, time: Array, state: State, params: Params, exposure: Array) -> State:
        untreated = jnp.where(_started(time, exposure), 0, params["growth"])
        shrinking, growing, start = state
        return (
            (untreated - params["kill"] * exposure) * shrinking,
            params["growth"] * growing,
            untreated * start,
        )

    def size(self, state: State, params: Params) -> Array:
        return state[0] + (state[1] - state[2])

    def exact_size(self, time: Array, params: Params) -> Array:
        grown = params["growth"] * time
        return params["baseline"] * (
            jnp.exp(-params["kill"] * _treated(time)) + grown * exprel(grown)
        )


def _two_populations(params: Params) -> State:
    return params["baseline"] * params["fraction"], params["baseline"] * (1 - params["fraction"])


def _two_population_size(time: Array, params: Params, killing_time: Array) -> Array:
    sensitive, resistant = _two_populations(params)
    sensitive *= jnp.exp(-params["kill"] * killing_time) * _before_dose(time, params["growth"])
    return sensitive + resistant * capped_exp(params["growth"] * time)


@final
class SteinFojo(_AbstractCompartments, AbstractExactKinetics):
    """y = baseline (fraction exp(-kill t) + (1 - fraction) exp(growth t))."""

    parameters: ClassVar = {**Stein.parameters, "fraction": "fraction"}

    def initial_state(self, params: Params) -> State:
        return _two_populations(params)

    def vector_field(self, time: Array, state: State, params: Params, exposure: Array) -> State:
        rate = jnp.where(_started(time, exposure), -params["kill"] * exposure, params["growth"])
        return rate * state[0], params["growth"] * state[1]

    def exact_size(self, time: Array, params: Params) -> Array:
        return _two_population_size(time, params, _treated(time))


@final
class DelayedTwoCompartment(_AbstractCompartments, AbstractExactKinetics):
    """`SteinFojo`, with killing from time `delay` on (Chatterjee et al. 2017)."""

    parameters: ClassVar = {**SteinFojo.parameters, "delay": "time"}

    def initial_state(self, params: Params) -> State:
        return _two_populations(params)

    def vector_field(self, time: Array, state: State, params: Params, exposure: Array) -> State:
        # A ramp one thousandth as long as the delay, centred on it. A true step would hide the
        # delay from derivatives taken through the solver.
        onset = jnp.clip(0.5 + 1e3 * (time / jnp.maximum(params["delay"], 1e-9) - 1), 0, 1)
        kill = params["kill"] * exposure * onset
        rate = jnp.where(_started(time, exposure), -kill, params["growth"])
        return rate * state[0], params["growth"] * state[1]

    def exact_size(self, time: Array, params: Params) -> Array:
        return _two_population_size(time, params, _treated(time - params["delay"]))


@final
class Wang(_AbstractCompartments, AbstractExactKinetics):
    """y = baseline exp(-kill t) + growth t (Wang et al. 2009). `growth` is a size per time."""

    parameters: ClassVar = {"baseline": "size", "growth": "size per time", "kill": "kill rate"}

    def initial_state(self, params: Params) -> State:
        return params["baseline"], jnp.zeros_like(params["baseline"])

    def vector_field(self, time: Array, state: State, params: Params, exposure: Array) -> State:
        return -params["kill"] * exposure * state[0], params["growth"]

    def exact_size(self, time: Array, params: Params) -> Array:
        shrunk = params["baseline"] * jnp.exp(-params["kill"] * _treated(time))
        return shrunk + params["growth"] * time


@final
class Logistic(_AbstractOneState, AbstractExactKinetics):
    """y' = growth y (1 - y / capacity) - kill exposure y."""

    parameters: ClassVar = {**Exponential.parameters, "capacity": "size limit"}

    def vector_field(self, time: Array, state: State, params: Params, exposure: Array) -> State:
        growth = params["growth"] * (1 - state[0] / params["capacity"])
        return ((growth - params["kill"] * exposure) * state[0],)

    def exact_size(self, time: Array, params: Params) -> Array:
        # 1 / y obeys a linear equation.
        net = params["growth"] * time - params["kill"] * _treated(time)
        crowding = params["growth"] * time / params["capacity"] * exprel(-net)
        return 1 / (capped_exp(-net) / params["baseline"] + crowding)


@final
class Gompertz(AbstractExactKinetics):
    """y' = growth y log(capacity / y) - kill exposure y. The state is log y."""

    parameters: ClassVar = Logistic.parameters
    stiff: ClassVar = False

    def initial_state(self, params: Params) -> State:
        return (floored_log(params["baseline"]),)

    def vector_field(self, time: Array, state: State, params: Params, exposure: Array) -> State:
        room = floored_log(params["capacity"]) - state[0]
        return (params["growth"] * room - params["kill"] * exposure,)

    def size(self, state: State, params: Params) -> Array:
        return capped_exp(state[0])

    def exact_size(self, time: Array, params: Params) -> Array:
        room = floored_log(params["capacity"] / params["baseline"])
        drift = params["growth"] * room * time - params["kill"] * _treated(time)
        return params["baseline"] * capped_exp(drift * exprel(-params["growth"] * time))


@final
class DelayedKill(AbstractKinetics):
    """y' = growth y - kill exposure R(t) y^2, with an immune response R (Zheng et al. 2018).

    R rises from 0 to 1 as the output of `transits` steps with total mean time `delay`. A delay
    of 0 means no delay. The state is 1 / y, whose equation is linear and never stiff.
    """

    transits: int = eqx.field(static=True, default=3)
    parameters: ClassVar = {
        "baseline": "size",
        "growth": "fast rate",
        "kill": "kill rate per size",
        "delay": "time",
    }
    stiff: ClassVar = False

    def __check_init__(self) -> None:
        if self.transits not in range(1, _MOST_TRANSITS + 1) or isinstance(self.transits, float):
            raise InputError(
                f"transits must be a whole number from 1 to {_MOST_TRANSITS}, not {self.transits}."
            )

    def initial_state(self, params: Params) -> State:
        return (1 / params["baseline"],)

    def vector_field(self, time: Array, state: State, params: Params, exposure: Array) -> State:
        # The small offset makes R equal 1 at time 0 when there is no delay.
        x = jnp.minimum((time + 1e-7) * (self.transits / jnp.maximum(params["delay"], 1e-9)), 80)
        waiting = jnp.ones_like(x)
        for step in range(self.transits - 1, 0, -1):
            waiting = 1 + waiting * x * (1 / step)
        response = 1 - jnp.exp(-x) * waiting
        return (params["kill"] * exposure * response - params["growth"] * state[0],)

    def size(self, state: State, params: Params) -> Array:
        return 1 / state[0]


@final
class Simeoni(_AbstractCompartments):
    """Exponential, then linear growth; damaged cells die in three steps (Simeoni et al. 2004).

    x1' = growth x1 / (1 + (growth y / linear_growth)^20)^(1/20) - kill exposure x1, and the
    damaged compartments empty at the rate `transit`.
    """

    parameters: ClassVar = {
        "baseline": "size",
        "growth": "fast rate",
        "linear_growth": "fast size per time",
        "kill": "kill rate",
        "transit": "fast rate",
    }

    def initial_state(self, params: Params) -> State:
        return (params["baseline"], *[jnp.zeros_like(params["baseline"])] * 3)

    def vector_field(self, time: Array, state: State, params: Params, exposure: Array) -> State:
        ratio = params["growth"] * self.size(state, params) / params["linear_growth"]
        # jnp.logaddexp would call log1p, which XLA does not vectorise on a CPU.
        log = floored_log(ratio)
        slowing = jnp.maximum(log, 0) + jnp.log(1 + jnp.exp(-20 * jnp.abs(log))) / 20
        growth = params["growth"] * jnp.exp(-slowing)
        damage, transit = params["kill"] * exposure * state[0], params["transit"]
        return (
            growth * state[0] - damage,
            damage - transit * state[1],
            transit * (state[1] - state[2]),
            transit * (state[2] - state[3]),
        )


KINETICS: dict[str, type[AbstractKinetics]] = {
    "exponential": Exponential,
    "stein": Stein,
    "stein-fojo": SteinFojo,
    "stgi": STGI,
    "claret": STGI,
    "wang": Wang,
    "logistic": Logistic,
    "gompertz": Gompertz,
    "delayed-kill": DelayedKill,
    "delayed-two-compartment": DelayedTwoCompartment,
    "simeoni": Simeoni,
}

TIME_TO_GROWTH: dict[type[AbstractKinetics], str] = {
    STGI: "log(kill / growth) / decay",
    Stein: "log(kill / growth) / (kill + growth)",
    SteinFojo: "log(kill * fraction / (growth * (1 - fraction))) / (kill + growth)",
    Wang: "log(kill * baseline / growth) / kill",
}
"""The time of the nadir. It is negative for a tumour that grows from the start."""

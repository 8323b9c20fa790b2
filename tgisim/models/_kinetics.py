"""The interface of a tumour's dynamics."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import equinox as eqx
from jax import Array

State = tuple[Array, ...]
Params = Mapping[str, Array]


class AbstractKinetics(eqx.Module):
    """Tumour dynamics as an ODE. Subclass this to bring your own model.

    Every method is written for one tumour, with scalars and `jax.numpy`. Time is 0 at the
    baseline. A subclass sets

    - `parameters`: each parameter's name and kind, such as ``{"growth": "rate"}``. The kind
      gives the default distribution and the automatic starting value;
    - `stiff`: whether the system needs an implicit solver.
    """

    if TYPE_CHECKING:
        parameters: ClassVar[Mapping[str, str]]
        stiff: ClassVar[bool]
    else:
        parameters: eqx.AbstractVar[Mapping[str, str]]
        stiff: eqx.AbstractVar[bool]

    @abc.abstractmethod
    def initial_state(self, params: Params) -> State:
        """The states at time 0."""

    @abc.abstractmethod
    def vector_field(self, time: Array, state: State, params: Params, exposure: Array) -> State:
        """The states' rates of change.

        `time` is the time since the first dose, held at 0 before it. `exposure` is 0 before the
        first dose; after it, 1 unless the design or the data give a dose or concentration.
        """

    @abc.abstractmethod
    def size(self, state: State, params: Params) -> Array:
        """The size that a scan measures."""


class AbstractExactKinetics(AbstractKinetics):
    """Kinetics that also know their solution, which makes them several times faster."""

    @abc.abstractmethod
    def exact_size(self, time: Array, params: Params) -> Array:
        """The size when exposure is 0 before time 0, and 1 from then on."""

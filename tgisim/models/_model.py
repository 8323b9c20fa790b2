"""The one model that fitting and simulation share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, final

import equinox as eqx
import jax
import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, unknown
from tgisim.data import check_time_unit, label_text
from tgisim.models._consistency import structure_problems, value_problems
from tgisim.models._effects import Effect
from tgisim.models._error import ResidualError
from tgisim.models._hazards import LINKS, Hazard
from tgisim.models._kinetics import AbstractKinetics
from tgisim.models._library import KINETICS
from tgisim.models._metrics import Metrics
from tgisim.models._organs import Organ, Pair, correlated_pairs, named_parameters, with_covariance
from tgisim.models._parameters import Parameter, ParameterLike, complete_parameters
from tgisim.models._values import Entry, Value, ValueLike, as_value

Parameters = Mapping[str, ParameterLike]


@final
class Model(eqx.Module):
    """Tumour kinetics, their variation between patients, scan error, and hazards.

    Numbers left out are "auto": `fit` finds them, and `simulate` asks for them.

    Parameters
    ----------
    kinetics
        A built-in model's name, `Equations`, or an `AbstractKinetics` of your own.
    parameters
        A `Parameter`, or a plain number, for each parameter of the kinetics. One that is left
        out gets a random effect.
    organs
        In place of `parameters`: each organ's own. Their names end in ``_ORGAN``.
    correlations
        Correlations of random effects by pair of names; or a list of blocks of names, each fully
        correlated; or "full". All other pairs are independent.
    covariance
        Names and their covariance matrix, as papers print it, in place of their `sd` and
        `correlations`. A 0 stays 0 in a fit.
    classes
        Latent classes and their shares. All other patients are in the class "reference".
    error
        The scan error, or each organ's. By default, additive plus proportional.
    hazards
        Hazards by name. "death" ends follow-up, "dropout" ends scans, and "new_lesion" counts
        as progression.
    metrics
        Named formulas of a patient's parameters and of ``size_at(TIME)``, such as
        ``{"log_growth": "log(growth)"}``. A hazard's effects can use them as covariates.
    levels
        The known levels of categorical covariates, the reference first. Others are refused.
    time_unit
        "day", "week", "month" or "year". A fit sets it from the data.
    """

    kinetics: AbstractKinetics = eqx.field(static=True)
    organs: tuple[Organ, ...]
    correlations: dict[Pair, Value]
    classes: dict[str, Value]
    errors: dict[str, ResidualError]
    hazards: dict[str, Hazard]
    metrics: Metrics = eqx.field(static=True)
    known_levels: tuple[tuple[str, tuple[str, ...]], ...] = eqx.field(static=True)
    time_unit: str | None = eqx.field(static=True)

    def __init__(
        self,
        kinetics: str | AbstractKinetics,
        parameters: Parameters | None = None,
        *,
        organs: Mapping[str, Parameters] | None = None,
        correlations: Mapping[Pair, ValueLike] | Sequence[Sequence[str]] | str = (),
        covariance: tuple[Sequence[str], Sequence[Sequence[float]]] | None = None,
        classes: Mapping[str, ValueLike] | None = None,
        error: ResidualError | Mapping[str, ResidualError] | None = None,
        hazards: Mapping[str, Hazard] | None = None,
        metrics: Mapping[str, str] | None = None,
        levels: Mapping[str, Sequence[object]] | None = None,
        time_unit: str | None = None,
    ) -> None:
        if isinstance(kinetics, str) and kinetics not in KINETICS:
            raise InputError(unknown("kinetics", kinetics, KINETICS))
        if organs and parameters:
            raise InputError("Give parameters, or organs with their own parameters, not both.")
        self.kinetics = KINETICS[kinetics]() if isinstance(kinetics, str) else kinetics
        problems, built = Problems(), []
        for name, given in (organs or {"": parameters or {}}).items():
            with problems.collect(name):
                kinds = self.kinetics.parameters
                built.append(Organ(name, complete_parameters(given, kinds, Parameter(sd="auto"))))
        problems.raise_if_any()
        named = named_parameters(built, self.kinetics)
        pairs = correlated_pairs(correlations, [n for n, p in named.items() if p.sd is not None])
        if covariance is not None:
            built = with_covariance(built, pairs, *covariance)
        error = error or ResidualError(additive="auto", proportional="auto")
        parts = (
            tuple(built),
            {pair: as_value(value) for pair, value in pairs.items()},
            {name: as_value(share) for name, share in (classes or {}).items()},
            {"": error} if isinstance(error, ResidualError) else dict(error),
            dict(hazards or {}),
        )
        # A copy, so that an object used in two places counts as two parameters.
        copied = jax.tree.map(lambda number: number, parts)
        self.organs, self.correlations, self.classes, self.errors, self.hazards = copied
        self.metrics = tuple((metrics or {}).items())
        self.known_levels = tuple(
            (name, tuple(map(label_text, labels)))
            for name, labels in sorted((levels or {}).items())
        )
        self.time_unit = None if time_unit is None else check_time_unit(time_unit)

    def __check_init__(self) -> None:
        if problems := [*structure_problems(self), *value_problems(self)]:
            raise InputError(*problems)

    @property
    def organ_names(self) -> list[str]:
        """The organs' names; empty for a model of the total size."""
        return [organ.name for organ in self.organs if organ.name]

    @property
    def class_names(self) -> list[str]:
        """The latent classes, "reference" first."""
        return ["reference", *self.classes]

    @property
    def baseline_is_measured(self) -> bool:
        """Whether the size at time 0 is a covariate, so that the baseline scan has no error."""
        baselines = [organ.parameters.get("baseline") for organ in self.organs]
        return all(b is not None and b.column is not None and b.sd is None for b in baselines)

    @property
    def levels(self) -> dict[str, tuple[str, ...]]:
        """The known levels of categorical covariates."""
        return dict(self.known_levels)

    @property
    def tumour_parameters(self) -> dict[str, Parameter]:
        """The parameters of the kinetics, under names such as "kill" or "kill_liver"."""
        return named_parameters(self.organs, self.kinetics)

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The tumour's parameters, and the baseline hazards' under names such as "death_shape"."""
        return self.tumour_parameters | {
            f"{name}_{part}": parameter
            for name, hazard in self.hazards.items()
            for part, parameter in hazard.parameters.items()
        }

    @property
    def possible_links(self) -> list[str]:
        """The quantities that this model's hazards could be linked to."""
        return [*LINKS, *(f"size_{organ}" for organ in self.organ_names)]

    @property
    def random_effects(self) -> list[str]:
        """The names of the parameters that have a random effect."""
        return [name for name, each in self.tumour_parameters.items() if each.sd is not None]

    @property
    def effects(self) -> list[Effect]:
        """Every effect of a covariate, which leaves out those of metrics."""
        effects = (entry.source for entry in self.walk() if entry.source is not None)
        return [effect for effect in effects if effect.covariate not in dict(self.metrics)]

    @property
    def values(self) -> dict[str, float]:
        """Every population parameter, by name. "auto" is NaN."""
        return {name: entry.value.value for name, entry in self.entries().items()}

    def entries(self) -> dict[str, Entry]:
        """Every population parameter's description, by name."""
        entries: dict[str, Entry] = {}
        for entry in self.walk():
            entries.setdefault(entry.name, entry)
        return entries

    def with_values(self, values: Mapping[str, ValueLike]) -> "Model":
        """A copy with other numbers. A `Value` also replaces the bounds, note and `fixed`."""
        model = self._replaced(values)
        if problems := list(value_problems(model)):
            raise InputError(*problems)
        return model

    def fix(self, *names: str) -> "Model":
        """A copy in which a fit leaves these parameters at their present values."""
        self.check_names(names)
        entries = self.entries()
        return self.with_values(
            {name: Value(**{**vars(entries[name].value), "fixed": True}) for name in names}
        )

    def replace(self, **changes: Any) -> "Model":
        """A copy with some of the constructor's arguments replaced."""
        return Model(**{**self.arguments(), **changes})

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments that give this model."""
        tumours = {organ.name: organ.parameters for organ in self.organs}
        return {
            "kinetics": self.kinetics,
            **({"organs": tumours} if self.organ_names else {"parameters": tumours[""]}),
            "correlations": self.correlations,
            "classes": self.classes,
            "error": self.errors.get("", self.errors),
            "hazards": self.hazards,
            "metrics": dict(self.metrics),
            "levels": self.levels,
            "time_unit": self.time_unit,
        }

    def to_frame(self) -> pd.DataFrame:
        """The population parameters, with their notes."""
        rows = [(n, e.value.value, e.value.fixed, e.value.note) for n, e in self.entries().items()]
        return pd.DataFrame(rows, columns=["parameter", "value", "fixed", "note"])

    def correlations_possible(self) -> Any:
        """Whether the correlations form a positive definite matrix. Values may be arrays."""
        names = sorted({name for pair in self.correlations for name in pair})
        unit = np.eye(max(len(names), 1))
        matrix = unit
        for pair, value in self.correlations.items():
            place = np.outer(*unit[list(map(names.index, pair))])
            matrix = matrix + np.multiply.outer(
                np.clip(np.nan_to_num(value.value), -1, 1), place + place.T
            )
        return np.linalg.eigvalsh(matrix)[..., 0] > 1e-9

    def skeleton(self) -> "Skeleton":
        """The model's structure without its numbers. Equal skeletons share a compilation."""
        position = {name: index for index, name in enumerate(self.entries())}
        index = {id(entry.value): position[entry.name] for entry in self.walk()}
        bare = self._map(lambda value: Value(index[id(value)], shared=value.shared))
        leaves, structure = jax.tree.flatten(bare)
        return Skeleton(structure, tuple(map(int, leaves)))

    def _map(self, function: Any) -> "Model":
        return jax.tree.map(function, self, is_leaf=lambda node: isinstance(node, Value))

    def check_names(self, names: Any) -> None:
        """Refuse names that are not those of population parameters."""
        known = self.entries()
        if strangers := [name for name in names if name not in known]:
            raise InputError(*(unknown("parameter", name, known) for name in strangers))

    def _replaced(self, values: Mapping[str, ValueLike]) -> "Model":
        self.check_names(values)
        problems, new = Problems(), {}
        for entry in self.walk():
            if entry.name in values:
                with problems.collect(entry.name):
                    given = values[entry.name]
                    fields = vars(given) if isinstance(given, Value) else {"value": given}
                    fields = {**vars(entry.value), **fields, "shared": entry.value.shared}
                    new[id(entry.value)] = Value(**fields)
        problems.raise_if_any()
        return self._map(lambda value: new.get(id(value), value))

    def walk(self) -> Iterator[Entry]:
        """Every place that holds a population parameter, so a shared one comes more than once."""
        entries = [
            entry
            for organ in self.organs
            for name, kind in self.kinetics.parameters.items()
            for entry in organ.parameters[name].entries(name + organ.suffix, kind)
        ]
        entries.sort(key=lambda entry: ["typical", "effect", "sd", "box_cox"].index(entry.role))
        for (first, second), value in self.correlations.items():
            entries.append(
                Entry(f"corr_{first}_{second}", value, "correlation", role="correlation")
            )
        for name, value in self.classes.items():
            entries.append(Entry(f"share_{name}", value, "share", role="share"))
        for name, error in self.errors.items():
            entries += error.entries(f"_{name}" if name else "")
        for name, hazard in self.hazards.items():
            entries += (entry._replace(hazard=name) for entry in hazard.entries(name))
        for entry in entries:
            yield entry._replace(name=entry.value.shared or entry.name)


@final
@dataclass(frozen=True)
class Skeleton:
    """A model's structure, which a kernel fills with traced numbers."""

    structure: Any
    positions: tuple[int, ...]

    def fill(self, values: Any) -> Model:
        """The model, from one array for each name of `Model.values`, in that order."""
        rows = {position: values[position] for position in set(self.positions)}
        return self.structure.unflatten([rows[position] for position in self.positions])

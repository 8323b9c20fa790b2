"""A study: a model, with data to fit or a design to simulate."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, final

import pandas as pd

from tgisim.base.errors import InputError, unknown
from tgisim.campaign import Changes, SimulatedTrials, simulate
from tgisim.data import TrialData
from tgisim.fitting import Fit, fit
from tgisim.models import Model, Solver
from tgisim.trial import Design


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Study:
    """The content of a study file. Make one with `load_study`."""

    title: str
    model: Model
    design: Design | None = None
    scenarios: Mapping[str, Changes] = field(default_factory=dict)
    uncertainty: pd.DataFrame | None = field(default=None, repr=False)
    data: TrialData | None = None
    solver: Solver = field(default_factory=Solver)
    replicates: int = 1000
    seed: int = 0
    route: str = "joint"
    notes: tuple[str, ...] = ()

    def chosen(self, *scenarios: str) -> dict[str, Changes]:
        """The named scenarios, or all of them."""
        if self.design is None:
            raise InputError(
                f"{self.title} has no [design] table, so there is nothing to simulate."
            )
        known = self.scenarios or {"base": {}}
        if strangers := [name for name in scenarios if name not in known]:
            raise InputError(*(unknown("scenario", name, known) for name in strangers))
        return {name: known[name] for name in scenarios or known}

    def settings(self) -> dict[str, Any]:
        """The study's uncertainty, seed and solver, as options of `simulate` or of a search."""
        uncertainty = False if self.uncertainty is None else self.uncertainty
        return {"uncertainty": uncertainty, "seed": self.seed, "solver": self.solver}

    def simulate(self, *scenarios: str, **options: Any) -> SimulatedTrials:
        """Run the named scenarios, or all of them. Options are those of `simulate`."""
        own = {
            "scenarios": self.chosen(*scenarios),
            "replicates": self.replicates,
            **self.settings(),
        }
        return simulate(self.model, self.design, **{**own, **options})

    def fit(self, **options: Any) -> Fit:
        """Fit the model to the study's data. Options are those of `fit`."""
        if self.data is None:
            raise InputError(f"{self.title} has no [data] table, so there is nothing to fit.")
        own = {name: getattr(self, name) for name in ("route", "seed", "solver")}
        return fit(self.model, self.data, **{**own, **options})

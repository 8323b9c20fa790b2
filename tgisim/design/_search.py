"""What the searches share: running candidate designs on common random numbers."""

import functools
from collections.abc import Mapping
from typing import Any, final

import pandas as pd

from tgisim.base.errors import InputError
from tgisim.campaign import (
    Campaign,
    Changes,
    SimulatedTrials,
    prepare_scenarios,
    resolve_source,
    run_campaign,
    solver_for,
)
from tgisim.fitting import Fit
from tgisim.models import Model, Solver
from tgisim.trial import Design


@final
class Searcher:
    """Simulates changes to one study."""

    def __init__(
        self,
        source: Model | Fit,
        design: Design | None,
        *,
        changes: Changes | None = None,
        uncertainty: bool | pd.DataFrame = False,
        seed: int = 0,
        solver: Solver | None = None,
        precision: str = "float32",
        **execution: Any,
    ) -> None:
        self.model, self.design, self.draws = resolve_source(source, design, uncertainty)
        self.changes, self.seed = dict(changes or {}), seed
        self._campaign = functools.partial(
            Campaign, solver=solver_for(source, solver), precision=precision, keep_patients=False
        )
        self._execution = execution

    @property
    def goal(self) -> str:
        """What the share of successes is called."""
        return "power" if self.draws is None else "assurance"

    def run(
        self,
        candidates: Mapping[str, Changes],
        replicates: int,
        *,
        fresh: bool = False,
        padded_to: int = 0,
    ) -> SimulatedTrials:
        """Simulate candidates. `fresh` uses random numbers that the search has not seen."""
        scenarios = {name: {**self.changes, **changes} for name, changes in candidates.items()}
        prepared = prepare_scenarios(self.model, self.design, scenarios, self.draws)
        seed = (self.seed + fresh * 0x9E3779B97F4A7C15) % 2**64
        trials = run_campaign(
            self._campaign(prepared, seed, padded_to=padded_to), replicates, **self._execution
        )
        if trials.record["failed_trials"] > 0.01 * trials.record["trials"]:
            raise InputError(
                "Solves fail in more than 1% of the trials, so a search would mislead. Check the model."
            )
        return trials

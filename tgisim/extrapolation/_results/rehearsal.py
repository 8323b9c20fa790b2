"""The result of extrapolating simulated trials."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import pandas as pd

from tgisim.base.display import AbstractShown, Parts
from tgisim.base.errors import InputError
from tgisim.io import claim_folder, write_csv, write_json

ERRORS = ["mae", "rmse", "mae_beyond", "rmst_error"]


@final
@dataclass(frozen=True, eq=False, repr=False)
class Rehearsal(AbstractShown):
    """Each model's errors in each simulated trial.

    Attributes
    ----------
    trials
        By `trial`, `arm` and `model`: `ranked`, `plausible`, `aic`, `mae`, `rmse`, `mae_beyond`, and
        `rmst_error`, the model's less the trial's restricted mean in years over all its follow-up.
    skipped
        By trial, why it could not be fitted at the cut.
    """

    trials: pd.DataFrame
    skipped: dict[int, str]

    def _parts(self) -> Parts:
        return [self.to_frame(), *self.notes]

    @property
    def notes(self) -> list[str]:
        """Why each skipped trial was left out."""
        return [f"Trial {trial} was left out: {reason}" for trial, reason in self.skipped.items()]

    def to_frame(self, by: str = "model") -> pd.DataFrame:
        """By arm and "model" or "group", the most accurate first.

        `usable` is the share of fits that were ranked and plausible; the errors are means over those.
        The row "lowest AIC" follows the usable model with the lowest AIC in each trial.
        """
        if by not in ("model", "group"):
            raise InputError(f"Summarise by 'model' or 'group', not by {by!r}.")
        table = self.trials.assign(usable=self.trials["ranked"] & self.trials["plausible"])
        picked = table[table["usable"]].sort_values("aic").groupby(["trial", "arm"]).head(1)
        table = pd.concat([table, picked.assign(**{by: "lowest AIC"})], ignore_index=True)
        table[ERRORS] = table[ERRORS].where(table["usable"], axis=0)
        # Fits to one trial are not independent, so each trial counts once.
        by_trial = (
            table.groupby(["arm", by, "trial"])[["usable", *ERRORS]].mean().groupby(["arm", by])
        )
        summary = by_trial.mean().rename(columns={"rmst_error": "rmst_bias"})
        summary.insert(2, "mae_mc_se", by_trial["mae"].sem())
        return summary.reset_index().sort_values(["arm", "mae"], ignore_index=True)

    def plot(self) -> Any:
        """Each model's mean absolute error, as a matplotlib figure."""
        from tgisim.plots import extrapolation

        return extrapolation.rehearsal(self.to_frame())

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `errors.csv`, `models.csv` and `rehearsal.json`."""
        folder = Path(folder)
        claim_folder(folder, "rehearsal.json", ["errors.csv", "models.csv"])
        write_json(folder / "rehearsal.json", {"format": 1, "skipped": self.skipped})
        write_csv(folder / "errors.csv", self.trials)
        write_csv(folder / "models.csv", self.to_frame())

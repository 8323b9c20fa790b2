"""The result of classifying a cohort's hyperprogression."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.display import AbstractShown, Parts
from tgisim.base.errors import InputError, unknown
from tgisim.base.expressions import Expression
from tgisim.data import as_labels, convert_time, event_columns
from tgisim.prognostic._columns import named_column
from tgisim.prognostic._definitions import FAILURE_MONTHS, FAILURE_QUANTITIES, measurable_before
from tgisim.prognostic._saving import Folder, save_tables
from tgisim.prognostic._tables import (
    agreement_table,
)
from tgisim.survival import SurvivalAnalysis, survival_by


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Hyperprogression(AbstractShown):
    """The result of `hyperprogression`.

    Attributes
    ----------
    kinetics
        By patient: the three scans, growth before and after, and the `reason` if there is no ratio.
    status
        By patient and definition: "yes", "no" or "not evaluable".
    """

    kinetics: pd.DataFrame
    status: pd.DataFrame
    rules: Mapping[str, str]
    patients: pd.DataFrame
    time_unit: str
    notes: tuple[str, ...]

    def _parts(self) -> Parts:
        return [f"Hyperprogression in {len(self.status):,} patients", self.summary(), *self.notes]

    def to_frame(self) -> pd.DataFrame:
        """One row for each patient, with the kinetics and every status."""
        return self.kinetics.join(self.status).rename_axis("id").reset_index()

    def summary(self) -> pd.DataFrame:
        """Each definition's counts, and its `share`: `counted_yes` of the `counted` patients.

        Those are the evaluable who have what the rule needs from before treatment. Without that,
        only some outcomes can be classified, so counting them would bias the share.
        """
        counts = pd.DataFrame(
            {name: own.value_counts(sort=False) for name, own in self.status.items()}
        ).T
        counts = counts.set_axis(["no", "yes", "not_evaluable"], axis=1)
        for name, own in self.status.items():
            own = own[measurable_before(Expression(self.rules[name]), self.kinetics)]
            counts.loc[name, ["counted", "counted_yes"]] = (
                (own != "not evaluable").sum(),
                (own == "yes").sum(),
            )
        counts = counts.astype(int).assign(share=counts["counted_yes"] / counts["counted"])
        return counts.rename_axis("definition").reset_index()

    def agreement(self) -> pd.DataFrame:
        """Each pair of definitions, among patients evaluable by both: counts, Jaccard and kappa."""
        return agreement_table(self.status)

    def survival(
        self,
        definition: str | None = None,
        *,
        endpoint: str = "",
        by: str | None = None,
        landmark: float | None = None,
    ) -> SurvivalAnalysis:
        """Survival by status, against patients without hyperprogression.

        Parameters
        ----------
        endpoint
            A name such as "pfs", for the columns `pfs_time` and `pfs_event`.
        by
            A column, such as the response, that splits those without hyperprogression.
        landmark
            Count from this time, among those still followed. By default, from when each patient's
            status is known: their first scan, and no sooner than 2 months if the rule reads treatment
            failure. From 0, a group is credited with the time that it had to live to be classified.
        """
        definition = self._definition(definition)
        names = (
            named_column(self.patients, f"{endpoint}_{n}".lstrip("_")) for n in ("time", "event")
        )
        time, event = (column.to_numpy() for column in event_columns(self.patients, *names))
        status = self.status[definition]
        labels = status.astype(object).replace(
            {"no": "no hyperprogression", "yes": "hyperprogression"}
        )
        if by is not None:
            own = as_labels(self.patients[named_column(self.patients, by)]).fillna("missing")
            labels = labels.mask(status == "no", own)
        order = pd.DataFrame({"code": status.cat.codes, "label": labels}).sort_values(
            ["code", "label"]
        )
        start = self._known_at(definition) if landmark is None else np.full(len(time), landmark)
        kept = (time > start) | (start == 0)
        if (start < 0).any() or not kept.any():
            raise InputError(
                "Nobody is followed beyond the landmark, which by default is their first scan. Give "
                f"one from 0 to the end of follow-up, {time.max():g}."
            )
        group = pd.Categorical(labels[kept], order["label"].unique())
        return survival_by(group, (time - start)[kept], event[kept], self.time_unit)

    def survivals(self) -> dict[str, SurvivalAnalysis]:
        """`survival` by each definition under which someone is followed after being classified."""
        if "event" not in self.patients:
            return {}
        time = self.patients["time"].to_numpy()
        return {n: self.survival(n) for n in self.rules if (time > self._known_at(n)).any()}

    def _definition(self, name: str | None) -> str:
        if name is not None and name not in self.rules:
            raise InputError(unknown("definition", name, self.rules))
        return name or next(iter(self.rules))

    def _known_at(self, definition: str) -> np.ndarray:
        """When each patient's status is known; NaN without a first scan."""
        waits = bool(FAILURE_QUANTITIES & set(Expression(self.rules[definition]).names))
        least = waits * convert_time(FAILURE_MONTHS, "month", self.time_unit)
        return np.maximum(self.kinetics["first_time"].to_numpy(float), least)

    def plot(self, definition: str | None = None) -> Any:
        """Growth on treatment against growth before it, by status, as a matplotlib figure."""
        from tgisim.plots import validation

        definition = self._definition(definition)
        return validation.growth(self.kinetics, self.status[definition])

    def save(self, folder: Folder) -> None:
        """Write `status.csv`, `summary.csv`, `agreement.csv`, and with follow-up `survival.csv`."""
        tables = {
            "status": self.to_frame(),
            "summary": self.summary(),
            "agreement": self.agreement(),
        }
        if parts := {name: each.to_frame() for name, each in self.survivals().items()}:
            table = pd.concat(parts, names=["definition"]).reset_index(0)
            tables["survival"] = table.rename(columns={"arm": "status"})
        record = {"rules": dict(self.rules), "time_unit": self.time_unit, "notes": self.notes}
        save_tables(Path(folder), "hyperprogression", record, tables)

"""The audit of a trial's data: what was read, and what became of each row."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.display import notebook_html
from tgisim.base.errors import listing
from tgisim.data import Patients, TrialData, patients_of
from tgisim.io._export import export_tables
from tgisim.io._write import WORKBOOK_ROWS, claim_folder, write_csv, write_json, write_workbook

AUDIT_FORMAT = 1
_FILES = ("audit.csv", "audit.xlsx", "clean_patients.csv", "clean_scans.csv", "clean_doses.csv")


@final
@dataclass(frozen=True, eq=False, repr=False)
class DataAudit:
    """The result of `audit_data`."""

    data: TrialData | Patients

    def __post_init__(self) -> None:
        patients_of(self.data)

    def __repr__(self) -> str:
        tables = [table for table in (self.by_arm(), self.summary()) if len(table)]
        texts = (table.to_string(index=False, float_format="{:.4g}".format) for table in tables)
        return "\n\n".join(filter(None, [self.headline, *texts, "\n".join(self.notes)]))

    def _repr_html_(self) -> str:
        return notebook_html(self.headline, self.by_arm(), self.summary(), *self.notes)

    @property
    def patients(self) -> pd.DataFrame:
        """The patients who are used."""
        return patients_of(self.data)

    @property
    def counts(self) -> dict[str, int]:
        """How many patients, scans and events are used, and how many rows are not taken as written."""
        counts = {"patients": len(self.patients)}
        if isinstance(self.data, TrialData):
            counts["scans"] = len(self.data.scans)
        if "event" in self.patients:
            counts["events"] = int(self.patients["event"].sum())
        changed = self.data.remarks.dropna(subset="row").drop_duplicates(["table", "row"])
        return {**counts, "left_out": len(self.data.left_out), "reinterpreted": len(changed)}

    @property
    def headline(self) -> str:
        """The outcome in one line."""
        *used, (_, left_out), (_, changed) = self.counts.items()
        return (
            f"Used: {', '.join(f'{count:,} {name}' for name, count in used)}; times are in "
            f"{self.data.time_unit}s. Rows left out: {left_out:,}. Rows reinterpreted: {changed:,}."
        )

    @property
    def notes(self) -> list[str]:
        """What was read, and how."""
        remarks = self.data.remarks[self.data.remarks["row"].isna()]
        notes = (f"{row.table.capitalize()}: {row.reason}" for row in remarks.itertuples())
        return list(dict.fromkeys(notes))

    def to_frame(self) -> pd.DataFrame:
        """Each row that was left out or reinterpreted: `table`, `row`, `id`, `action` and `reason`."""
        parts = {
            "left out": self.data.left_out,
            "reinterpreted": self.data.remarks.dropna(subset="row"),
        }
        rows = pd.concat(
            [x.astype(object).assign(action=a) for a, x in parts.items()], ignore_index=True
        )
        return rows[["table", "row", "id", "action", "reason"]]

    def summary(self) -> pd.DataFrame:
        """For each reason, how many rows and patients it touches, and the first of those rows."""
        groups = self.to_frame().groupby(["table", "action", "reason"], sort=False)
        columns = {
            "rows": ("row", "size"),
            "patients": ("id", "nunique"),
            "first_rows": ("row", _first),
        }
        return groups.agg(**columns).reset_index()

    def by_arm(self) -> pd.DataFrame:
        """Patients and events, and the patients whose scans say little or need care in a fit."""
        patients = self.patients
        marks = pd.DataFrame({"patients": 1}, patients.index)
        if "event" in patients:
            marks["events"] = patients["event"]
        if isinstance(self.data, TrialData):
            scans = self.data.scans
            times = scans.groupby("id")["time"].agg(["size", "min", "max"]).reindex(patients.index)
            zeros = scans["id"][scans["size"] == 0].value_counts().reindex(patients.index)
            marks = marks.assign(
                scans=times["size"].fillna(0),
                sizes_of_0=zeros.fillna(0),
                no_scans=times["size"].isna(),
                baseline_only=times["max"] <= 0,
                no_baseline=times["min"] > 0,
            )
        table = marks.groupby(self._arms()).sum().astype(int)
        return table.reindex(self.data.arms or ["all"]).rename_axis("arm").reset_index()

    def changes(self) -> pd.DataFrame:
        """Each later scan's total size as a percentage `change` from the last one by time 0."""
        if isinstance(self.data, Patients):
            return pd.DataFrame(columns=["id", "arm", "time", "change"])
        scans = self.data.total_size().scans
        baseline = scans["id"].map(scans[scans["time"] <= 0].groupby("id")["size"].last())
        arms = pd.Series(self._arms(), self.patients.index)
        scans = scans.assign(arm=scans["id"].map(arms), change=100 * (scans["size"] / baseline - 1))
        return scans[(scans["time"] > 0) & (baseline > 0)][["id", "arm", "time", "change"]]

    def plot(self) -> Any:
        """Spider and waterfall plots, or else the lengths of follow-up, as a matplotlib figure."""
        from tgisim.plots import audits

        arms, unit = self.data.arms or ("all",), self.data.time_unit
        if isinstance(self.data, Patients):
            return audits.follow_up(self.patients, unit)
        if (changes := self.changes()).empty:
            return audits.sizes(self.data.scans, unit)
        best = changes.groupby(["id", "arm"])["change"].min().sort_values(ascending=False)
        return audits.spider_and_waterfall(changes, best.reset_index(), arms, unit)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `audit.json`, `audit.csv`, `audit.xlsx`, and the tables as they are used."""
        folder, rows = Path(folder), self.to_frame()
        claim_folder(folder, "audit.json", _FILES)
        summary, arms = self.summary(), self.by_arm()
        content = {"format": AUDIT_FORMAT, **self.counts, "time_unit": self.data.time_unit}
        tables = {"arms": arms.to_dict("records"), "reasons": summary.to_dict("records")}
        write_json(folder / "audit.json", {**content, **tables, "notes": self.notes})
        write_csv(folder / "audit.csv", rows)
        sheets = {"arms": arms, "reasons": summary, "notes": pd.DataFrame({"note": self.notes})}
        write_workbook(
            folder / "audit.xlsx", sheets | ({"rows": rows} if len(rows) <= WORKBOOK_ROWS else {})
        )
        named = self.patients.index.name == "patient"
        clean = {"patients": self.patients.rename_axis("id").reset_index(drop=not named)}
        clean = export_tables(self.data) if isinstance(self.data, TrialData) else clean
        for name in ("patients", "scans", "doses"):
            if name in clean:
                write_csv(folder / f"clean_{name}.csv", clean[name])
            else:
                (folder / f"clean_{name}.csv").unlink(missing_ok=True)

    def _arms(self) -> np.ndarray:
        return (
            self.patients["arm"].to_numpy()
            if self.data.arms
            else np.full(len(self.patients), "all")
        )


def _first(rows: pd.Series) -> str:
    return listing(rows.head(3)) + ", ..." * (len(rows) > 3)


def audit_data(data: TrialData | Patients) -> DataAudit:
    """What was read, and each row that was left out or reinterpreted, with the reason."""
    return DataAudit(data)

"""The results of design searches, forecasts and early decisions."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.display import notebook_html
from tgisim.base.errors import InputError
from tgisim.base.plain import plain
from tgisim.campaign import summarise
from tgisim.data import TrialData, convert_time
from tgisim.fitting import Fit
from tgisim.io import claim_folder, write_csv, write_json
from tgisim.trial import Design

_FORMAT = 1
_PLAN = ["patients_per_arm", "follow_up"]
# The direction in which each early measure is worse.
_WORSE = {"growth_ratio": 1, "response_difference": -1, "pfs_hazard_ratio": 1}
_LEVELS = {"lower_95": 0.025, "lower_90": 0.05, "median": 0.5, "upper_90": 0.95, "upper_95": 0.975}


def _text(table: pd.DataFrame) -> str:
    return table.to_string(float_format="{:.4g}".format, na_rep="")


def _save(
    folder: Any, name: str, content: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
) -> None:
    claim_folder(Path(folder), name, list(tables))
    write_json(Path(folder) / name, plain({"format": _FORMAT, **content}))
    for file, table in tables.items():
        write_csv(Path(folder) / file, table)


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DesignChoice:
    """The design that a search chose.

    Attributes
    ----------
    figures, summary
        Its main figures and all its results, on random numbers that the search never saw.
    confirmed
        Whether those meet the aim, within Monte Carlo error.
    search
        Every design that was tried.
    """

    chosen: dict[str, Any]
    design: Design
    figures: dict[str, float]
    confirmed: bool
    aim: str
    summary: pd.DataFrame
    search: pd.DataFrame
    seed: int

    def _repr_html_(self) -> str:
        return notebook_html(self.answer, self.summary)

    def __repr__(self) -> str:
        return f"{self.answer}\n{_text(self.summary.set_index('quantity')[['mean', 'mc_se', 'median']])}"

    @property
    def answer(self) -> str:
        """The choice in a sentence."""
        chosen = ", ".join(
            f"{value:,} {name}" if name in ("patients", "events") else f"{name} = {value}"
            for name, value in self.chosen.items()
        )
        figures = " and ".join(
            f"the cost is {value:,.6g}"
            if name == "cost"
            else f"the {name} is {value:.1%} (Monte Carlo SE {self.figures['mc_se']:.1%})"
            for name, value in self.figures.items()
            if name != "mc_se"
        )
        doubt = "" if self.confirmed else " That misses the aim: search again with more replicates."
        return f"For {self.aim}, take {chosen}. On fresh random numbers, {figures}.{doubt}"

    def to_frame(self) -> pd.DataFrame:
        """Every design that was tried."""
        return self.search.copy()

    def plot(self) -> Any:
        """The designs that were tried, as a matplotlib figure."""
        from tgisim.plots import designs

        return designs.search(self.search, self.chosen, self.figures)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `design.json`, `search.csv` and `summary.csv`."""
        power = self.figures.get("power", self.figures.get("assurance"))
        content = {"patients": self.design.patients, **self.chosen, "power": power, **self.figures}
        content |= {"confirmed": self.confirmed, "aim": self.aim, "seed": self.seed}
        _save(
            folder, "design.json", content, {"search.csv": self.search, "summary.csv": self.summary}
        )


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Forecast:
    """The result of `forecast`.

    Attributes
    ----------
    data, fit
        The trial as known at the cut, and the fit to it.
    trials
        Each simulated ending.
    event_dates
        For some numbers of deaths up to the target, each ending's date; infinite if never reached.
    """

    method: str
    date: float
    data: TrialData
    fit: Fit | None
    observed_hazard_ratio: float
    trials: pd.DataFrame
    event_dates: pd.DataFrame
    target_events: int | None
    seed: int

    def _repr_html_(self) -> str:
        return notebook_html(*self.answer, self.to_frame())

    def __repr__(self) -> str:
        return "\n".join([*self.answer, _text(self.to_frame().set_index("quantity"))])

    @property
    def answer(self) -> list[str]:
        """The forecast in sentences."""
        table, patients = self.to_frame().set_index("quantity"), self.data.patients
        subject = "This trial" if self.method == "complete" else "A repeat of this trial"
        lines = [
            f"By {self._when(self.date)}: {len(patients):,} patients and {patients['event'].sum():,} deaths."
        ]
        if "success" in table.index:
            success, ratio = table.loc["success"], table.loc["hazard_ratio"]
            lines += [
                f"{subject} succeeds with probability {success['mean']:.1%} "
                f"(Monte Carlo SE {success['mc_se']:.1%}).",
                f"The final hazard ratio is {ratio['median']:.2f} (90% interval {ratio['lower_90']:.2f} to "
                f"{ratio['upper_90']:.2f}); so far it is {self.observed_hazard_ratio:.2f}.",
            ]
        if "target_date" in table.index:
            date = table.loc["target_date"]
            lines.append(
                f"Death number {self.target_events:,} comes by {self._when(date['median'])} (90% interval "
                f"{self._when(date['lower_90'])} to {self._when(date['upper_90'])})."
            )
        return lines

    def _when(self, time: float) -> str:
        opening, unit = self.data.opening, self.data.time_unit
        if not np.isfinite(time):
            return "no date within follow-up"
        if opening is None:
            return f"{unit} {time:.4g}"
        return f"{opening + pd.Timedelta(days=round(convert_time(time, unit, 'day'))):%Y-%m-%d}"

    def to_frame(self) -> pd.DataFrame:
        """Each quantity's mean with its Monte Carlo error, and its median and prediction intervals."""
        columns = dict(self.trials.drop(columns=["replicate", "screened"]).items())
        if len(self.event_dates):
            columns["target_date"] = self.event_dates["date"][
                self.event_dates["events"] == self.target_events
            ]
        rows = {
            name: {key: summarise(x.to_numpy())[key] for key in ("mean", "mc_se")} | _quantiles(x)
            for name, x in columns.items()
        }
        return pd.DataFrame(rows).T.rename_axis("quantity").reset_index()

    def plot(self) -> Any:
        """The final hazard ratio's distribution, and the fan of deaths to come, as a matplotlib figure."""
        from tgisim.plots import designs

        fan = pd.DataFrame(
            {n: _quantiles(x) for n, x in self.event_dates.groupby("events")["date"]}
        ).T
        dead = self.data.patients[self.data.patients["event"]]
        deaths = np.sort(dead["entry"] + dead["time"])
        ratios = self.trials.get("hazard_ratio", pd.Series(dtype=float))
        return designs.forecast(
            ratios, self.observed_hazard_ratio, deaths, fan, self.data.time_unit
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `forecast.json`, `summary.csv` and `trials.csv`."""
        table = self.to_frame()
        content = {
            name: getattr(self, name)
            for name in ("method", "date", "observed_hazard_ratio", "target_events", "seed")
        }
        content["quantities"] = table.set_index("quantity").to_dict("index")
        _save(folder, "forecast.json", content, {"summary.csv": table, "trials.csv": self.trials})


def _quantiles(values: pd.Series) -> dict[str, float]:
    known = values.dropna().to_numpy(float)
    # An order statistic, not an interpolation, so that an infinite date stays infinite.
    found = (
        np.quantile(known, list(_LEVELS.values()), method="inverted_cdf")
        if len(known)
        else [np.nan] * len(_LEVELS)
    )
    return dict(zip(_LEVELS, found, strict=True))


@final
@dataclass(frozen=True, kw_only=True)
class GoRule:
    """When an early trial says go. The defaults are ours; calibrate them with `calibrate_go_rule`.

    Parameters
    ----------
    growth_ratio, pfs_hazard_ratio, response_difference
        Each measure says go if it is at least this good.
    level
        Of the growth ratio's interval.
    """

    growth_ratio: float = 0.8
    pfs_hazard_ratio: float = 0.7
    response_difference: float = 0.1
    level: float = 0.8

    def __post_init__(self) -> None:
        if not (0 < self.level < 1 and self.growth_ratio > 0 and self.pfs_hazard_ratio > 0):
            raise InputError(
                "A go rule needs ratios above 0, and a level between 0 and 1, such as 0.8."
            )


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GoNoGo:
    """The result of `go_no_go`: a `table` of estimates with intervals, and the early `fit`."""

    table: pd.DataFrame
    rule: GoRule
    fit: Fit

    def _repr_html_(self) -> str:
        return notebook_html(f"{self.decision.capitalize()}.", self.to_frame())

    def __repr__(self) -> str:
        return f"{self.decision.capitalize()}. Intervals are {self.rule.level:.0%}.\n{_text(self.table)}"

    @property
    def decision(self) -> str:
        """One of "go", "consider" and "stop".

        Go needs a growth ratio that meets the rule, with an interval under 1. Stop means that the
        interval rules such a ratio out.
        """
        ratio = self.table.loc["growth_ratio"]
        if ratio["estimate"] <= self.rule.growth_ratio and ratio["upper"] < 1:
            return "go"
        return "stop" if ratio["lower"] > self.rule.growth_ratio else "consider"

    def to_frame(self) -> pd.DataFrame:
        """The estimates."""
        return self.table.reset_index()

    def plot(self) -> Any:
        """The ratios with their intervals, as a matplotlib figure."""
        from tgisim.plots import designs

        return designs.ratios(self.table[self.table.index.str.endswith("ratio")], self.decision)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `go_no_go.json`, `summary.csv`, and the early fit's `estimates.csv`."""
        content = {"decision": self.decision, "rule": vars(self.rule), "seed": self.fit.seed}
        tables = {"summary.csv": self.to_frame(), "estimates.csv": self.fit.to_frame()}
        _save(folder, "go_no_go.json", content, tables)


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GoRates:
    """The result of `calibrate_go_rule`: each small trial's three measures, in `trials`."""

    trials: pd.DataFrame
    rule: GoRule
    seed: int

    def _repr_html_(self) -> str:
        return notebook_html(self.to_frame())

    def __repr__(self) -> str:
        return _text(self.to_frame().set_index([*_PLAN, "measure"]))

    def to_frame(self, false_go: float | None = None) -> pd.DataFrame:
        """Each measure's rates of go, at the rule's thresholds or at those that allow a rate of false go.

        A growth ratio also needs an interval under 1. A trial without a value, as after a refit that
        did not converge, does not go.
        """
        return pd.DataFrame(
            dict(zip(_PLAN, plan, strict=True)) | self._rates(trials, measure, false_go)
            for plan, trials in self.trials.groupby(_PLAN)
            for measure in _WORSE
        )

    def _rates(self, trials: pd.DataFrame, measure: str, false_go: float | None) -> dict[str, Any]:
        sign, limit = _WORSE[measure], trials.get(f"{measure}_upper", trials[measure])
        badness = (sign * trials[measure]).fillna(np.inf)
        if measure == "growth_ratio":
            badness = badness.where(limit < 1, np.inf)
        effective, null = (badness[trials["truth"] == truth] for truth in ("effective", "null"))
        threshold = sign * getattr(self.rule, measure) + 1e-9
        if false_go is not None:
            threshold = np.sort(null)[min(int(false_go * len(null)), len(null) - 1)] - 1e-9
            threshold = min(threshold, badness[np.isfinite(badness)].max() + 1e-9)
        row = {"measure": measure, "threshold": sign * threshold}
        for name, values in (("correct_go", effective), ("false_go", null)):
            summary = summarise(((values <= threshold) & np.isfinite(values)).to_numpy(float))
            row |= {name: summary["mean"], f"{name}_mc_se": summary["mc_se"]}
        return {**row, "without_value": int(limit.isna().sum())}

    def plot(self) -> Any:
        """Correct go against false go for each measure, as a matplotlib figure."""
        from tgisim.plots import designs

        curves = pd.concat(self.to_frame(rate) for rate in np.linspace(0, 1, 41))
        return designs.go_rates(curves, self.to_frame())

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `go_rates.json`, `summary.csv` and `trials.csv`."""
        tables = {"summary.csv": self.to_frame(), "trials.csv": self.trials}
        _save(folder, "go_rates.json", {"rule": vars(self.rule), "seed": self.seed}, tables)

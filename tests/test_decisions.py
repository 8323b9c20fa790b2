"""Interim forecasts and early go or no-go."""

import dataclasses
import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tgisim as tg

CONSTANT = tg.Model(
    "exponential",
    {"baseline": tg.Parameter(50, sd=0.5), "growth": 0.02, "kill": 0},
    error=tg.ResidualError(proportional=0.05),
    hazards={"death": tg.Hazard("exponential", {"rate": 0.05}, links={"log_size": 0})},
    time_unit="month",
)
DESIGN = tg.Design(
    patients=200,
    arms=["control", "active"],
    accrual=12,
    scans=tg.Scans(every=2),
    looks=tg.Cut(date=30),
)


@pytest.fixture(scope="module")
def trial():
    design = DESIGN.replace(loss_per_year=0.2)
    return tg.simulate(CONSTANT, design, replicates=1, keep_patients=True).trial(0)


def test_completing_keeps_the_past_and_draws_the_rest(trial):
    forecast = tg.forecast(CONSTANT, trial, DESIGN, date=9, refit=False)
    known = forecast.data.patients
    at_risk = ~known.event & (known.lost == 0)
    assert known.lost.sum() > 0 and len(known) < 200
    # Those at risk have 21 more months; the rest enter evenly between months 9 and 12.
    future = 1 - (math.exp(-0.05 * 18) - math.exp(-0.05 * 21)) / (0.05 * 3)
    expected = (
        known.event.sum() + at_risk.sum() * -math.expm1(-0.05 * 21) + (200 - len(known)) * future
    )
    row = forecast.to_frame().set_index("quantity").loc["events"]
    assert row["mean"] == pytest.approx(expected, abs=3 * row.mc_se)

    # One in four of the 4 screened each month is eligible, so 21 more enter by month 30.
    screening = DESIGN.replace(
        population=pd.DataFrame({"marker": range(4)}),
        eligible="marker >= 3",
        accrual=tg.Accrual(rates=[4]),
    )
    slow = tg.forecast(CONSTANT, trial, screening, date=9, refit=False, replicates=256)
    assert slow.trials.patients.mean() == pytest.approx(len(known) + 21, abs=3 * 21**0.5 / 16)


def test_late_reports_of_deaths_are_allowed_for(trial):
    patients = trial.patients
    unreported = patients.event & (patients.entry + patients.time).between(15, 18)
    stale = patients.assign(
        event=patients.event & ~unreported, time=patients.time.mask(unreported, 18 - patients.entry)
    )
    forecast = tg.forecast(
        CONSTANT, dataclasses.replace(trial, patients=stale), DESIGN,
        date=18, reporting_delay=3, refit=False,
    )  # fmt: skip
    assert unreported.sum() > 5
    pd.testing.assert_frame_equal(forecast.data.patients, tg.as_known_at(trial, 15).patients)
    known = forecast.data.patients
    expected = known.event.sum() + (~known.event & (known.lost == 0)).sum() * -math.expm1(
        -0.05 * 15
    )
    row = forecast.to_frame().set_index("quantity").loc["events"]
    assert row["mean"] == pytest.approx(expected, abs=3 * row.mc_se)

    # Entries are known at once, and a flag in ADaM is Y or blank.
    flagged = dataclasses.replace(trial, patients=patients.assign(lost=["Y", None] * 100))
    cut = tg.as_known_at(flagged, 9, reporting_delay=3).patients
    assert len(cut) == (patients.entry < 9).sum() and (cut.time[cut.entry > 6] == 0).all()
    gone = ~patients.event & (patients.entry + patients.time < 6)
    assert cut.lost.sum() == gone[::2].sum() > 0

    # Endings that share a draw count once in the Monte Carlo error.
    alike = forecast.trials.assign(success=forecast.trials.replicate % 2)
    table = dataclasses.replace(forecast, trials=alike).to_frame().set_index("quantity")
    assert table.mc_se["success"] == pytest.approx(0.5 / math.sqrt(forecast.n_draws - 1))


def test_the_date_of_a_death_is_an_order_statistic(trial):
    forecast = tg.forecast(CONSTANT, trial, DESIGN, date=15, refit=False, events=120)
    known = forecast.data.patients
    waiting, needed = (~known.event & (known.lost == 0)).sum(), 120 - known.event.sum()
    exact = 15 - np.log1p(-stats.beta(needed, waiting - needed + 1).ppf([0.05, 0.5, 0.95])) / 0.05
    row = forecast.to_frame().set_index("quantity").loc["target_date"]
    assert row[["lower_90", "median", "upper_90"]].tolist() == pytest.approx(exact, abs=0.3)
    assert (forecast.event_dates.date > 15).all()


def test_a_finished_trial_completes_to_itself_and_repeats_to_the_population(trial):
    final = tg.analyse_trial(trial, DESIGN).hazard_ratio
    completed = tg.forecast(CONSTANT, trial, DESIGN, date=30, refit=False, replicates=100)
    assert completed.trials.hazard_ratio.tolist() == pytest.approx([final] * 100, rel=1e-4)
    repeated = tg.forecast(CONSTANT, trial, DESIGN, date=30, refit=False, method="repeat")
    assert np.log(repeated.trials.hazard_ratio).mean() == pytest.approx(0, abs=0.015)
    assert np.log(repeated.trials.hazard_ratio).std() == pytest.approx(
        2 / repeated.trials.events.mean() ** 0.5, rel=0.06
    )


def test_each_patients_own_scans_drive_their_forecast():
    linked = CONSTANT.with_values({"death:log_size": 2, "death_rate": 0.05 / 50**2})
    patients = pd.DataFrame(
        {"id": range(200), "arm": ["control", "active"] * 100, "entry": 0, "time": 1, "event": 0}
    )
    scans = pd.DataFrame({"id": range(200), "time": 0, "size": [50, 25] * 100})
    data = tg.read_trial(scans, patients, time_unit="month", control="control")
    forecast = tg.forecast(linked, data, DESIGN, refit=False)
    assert forecast.trials.hazard_ratio.median() == pytest.approx(0.25, abs=0.015)


def test_forecasts_name_what_they_lack(trial, synthetic):
    with pytest.raises(tg.InputError, match="column entry"):
        tg.forecast(CONSTANT, synthetic, DESIGN, date=5)
    with pytest.raises(tg.InputError, match="still to enrol, but the design's accrual has ended"):
        tg.forecast(CONSTANT, trial, DESIGN.replace(patients=300), date=15, refit=False)


def test_a_dated_trial_is_cut_and_forecast_by_the_calendar(trial, tmp_path):
    opening, month = pd.Timestamp("2015-01-13"), pd.Timedelta(days=365.25 / 12)
    entry = opening + (trial.patients.entry - trial.patients.entry.min()) * month
    patients = (
        trial.patients.assign(entry=entry.dt.strftime("%d%b%Y")).rename_axis("id").reset_index()
    )
    dated = tg.read_trial(
        trial.scans, patients, time_unit="month", control="control", negative_sizes=True
    )
    assert len(tg.as_known_at(dated, "2015-07-01").patients) == (entry < "2015-07-01").sum()
    cuts = ["2017-07-14", "2016-05-15"]
    backtest = tg.backtest_forecast(CONSTANT, dated, DESIGN, dates=cuts, refit=False, events=100)
    first, last = backtest.to_frame().itertuples()
    deaths = (entry.dt.floor("D") + trial.patients.time * month)[trial.patients.event].sort_values()
    assert (first.date, first.deaths) == (cuts[1], (deaths <= cuts[1]).sum())
    assert last.target_date_lower == last.target_date_upper == f"{deaths.iloc[99].round('D'):%F}"
    assert f"came on {last.target_date}. " in backtest.answer[-1]
    assert last.hazard_ratio == pytest.approx(backtest.hazard_ratio, abs=0.01)
    backtest.save(tmp_path)
    tg.write_report(backtest, tmp_path / "report.html")
    forecast = backtest.forecasts[0]
    assert forecast.date == pytest.approx(488 / 365.25 * 12)
    median = forecast.to_frame().set_index("quantity")["median"]["target_date"]
    assert forecast.answer[0].startswith("By 2016-05-15:")
    assert f"comes by {(opening + median * month).round('D'):%Y-%m-%d}" in forecast.answer[-1]
    with pytest.raises(tg.InputError, match="give the date in months"):
        tg.as_known_at(trial, "2016-05-15")


def test_a_blinded_trial_forecasts_its_dates_and_no_verdict(trial):
    blinded = dataclasses.replace(trial, patients=trial.patients.drop(columns="arm"), arms=())
    with pytest.raises(tg.InputError, match="give the design one arm"):
        tg.forecast(CONSTANT, blinded, DESIGN, date=15, refit=False)
    dates = [
        tg.forecast(
            CONSTANT, data, design, date=15, refit=False, events=120
        ).event_dates.date.mean()
        for data, design in ((blinded, DESIGN.replace(arms="all")), (trial, DESIGN))
    ]
    assert dates[0] == pytest.approx(dates[1], abs=0.1)


STUDY = """
time_unit = "month"
[model]
kinetics = "exponential"
error = { proportional = 0.05 }
parameters = { baseline = { typical = 50, sd = 0.5 }, growth = 0.02, kill = 0 }
hazards.death = { family = "exponential", parameters = { rate = 0.2 }, links.log_size = 0 }
[design]
patients = 200
arms = ["control", "active"]
accrual = 12
scans = { every = 2 }
looks = [{ date = 30 }]
"""


def test_the_forecast_command_refits_a_dated_trial(cli, tmp_path, trial):
    """The study's hazard is four times too high."""
    (tmp_path / "study.toml").write_text(STUDY)
    trial.scans.to_csv(tmp_path / "scans.csv", index=False)
    trial.patients.rename_axis("id").to_csv(tmp_path / "patients.csv")
    files = ["--scans", "scans.csv", "--patients", "patients.csv"]
    cli("forecast", "study.toml", *files, "--date", 15, "--events", 120, "--out", "out")
    date = json.loads((tmp_path / "out" / "forecast.json").read_text())["quantities"]["target_date"]
    known = tg.as_known_at(trial, 15).patients
    deaths, waiting = known.event.sum(), (~known.event & (known.lost == 0)).sum()
    # An order statistic, at a rate that is as uncertain as the deaths so far leave it.
    generator = np.random.default_rng(0)
    rates = deaths / known.time.sum() * np.exp(generator.normal(0, deaths**-0.5, 10**5))
    waits = -np.log1p(-generator.beta(120 - deaths, waiting - 119 + deaths, 10**5)) / rates
    assert [date[name] - 15 for name in ("lower_90", "median", "upper_90")] == pytest.approx(
        np.quantile(waits, [0.05, 0.5, 0.95]), rel=0.05
    )


def test_a_growth_ratio_is_recovered_and_carried_to_a_hazard_ratio(tmp_path):
    def model(ratio):
        growth = tg.Parameter(0.004, sd=0.5, effects=[tg.Effect("arm", math.log(ratio))])
        return tg.Model(
            "stein",
            {
                "baseline": tg.Parameter(60, sd=0.5),
                "growth": growth,
                "kill": tg.Parameter(0.01, sd=0.5),
            },
            error=tg.ResidualError(additive=1, proportional=0.05),
            hazards={"death": tg.Hazard("exponential", {"rate": 0.001}, links={"size": 0.01})},
            time_unit="day",
        )

    # With these labels, the single arm below needs no kernels of its own.
    arms = ["historical control", "new"]
    phase_3 = tg.Design(patients=600, arms=arms, scans=tg.Scans(every=42), follow_up=700)
    large = tg.simulate(model(0.6), phase_3, replicates=64, keep_patients=True)
    early = tg.simulate(
        model(0.6), phase_3.replace(patients=80, follow_up=168), replicates=1, keep_patients=True
    ).trial(0)
    # The historical model's own treatment effect plays no part.
    rule = tg.GoRule(level=0.99, arms_differ_in="kill")
    result = tg.go_no_go(model(2), early, phase_3, rule=rule, replicates=200)
    assert abs(result.fit.estimates["log_kill_ratio"]) < 3 * result.fit.se["log_kill_ratio"]
    ratio, predicted = result.table.loc["growth_ratio"], result.table.loc["predicted_hazard_ratio"]
    assert ratio.lower < 0.6 < ratio.upper and result.decision == "go"
    assert predicted.lower < large.to_frame().hazard_ratio.median() < predicted.upper

    # Response and progression, against independent intervals.
    outcomes = tg.recist(early).patients.assign(arm=early.patients.arm)
    control, active = (
        stats.binomtest(int(arm.best_response.isin(["PR", "CR"]).sum()), len(arm))
        for _, arm in outcomes.groupby("arm")
    )
    low, high = active.proportion_ci(0.99, "wilson").low, control.proportion_ci(0.99, "wilson").high
    below = math.hypot(active.statistic - low, high - control.statistic)
    assert result.table.lower["response_difference"] == pytest.approx(
        active.statistic - control.statistic - below
    )
    events = outcomes.groupby("arm").pfs_event.sum()
    pfs = np.log(result.table.loc["pfs_hazard_ratio"])
    assert pfs.upper - pfs.estimate == pytest.approx(2.576 * (1 / events).sum() ** 0.5, rel=0.05)

    # One arm alone, with the other as its history, is the same comparison.
    alone = early.patients[early.patients.arm == "new"]
    single = dataclasses.replace(
        early, patients=alone, scans=early.scans[early.scans.id.isin(alone.index)], arms=("new",)
    )
    history = dataclasses.replace(result.fit, model=model(2), data=early)
    against = tg.go_no_go(history, single, phase_3, rule=rule, replicates=200)
    pd.testing.assert_frame_equal(against.table, result.table, atol=0.02)

    rates = tg.calibrate_go_rule(
        model(2), large.trial(0), patients_per_arm=40, controls=40, follow_up=168,
        rule=dataclasses.replace(rule, level=0.8), replicates=15,
    )  # fmt: skip
    ratios = np.log(rates.trials.groupby("truth").growth_ratio.median())
    assert ratios.tolist() == pytest.approx([math.log(0.6), 0], abs=0.17)
    table = rates.to_frame().set_index("measure")
    assert table.correct_go["growth_ratio"] > 0.8 > 0.25 > table.false_go["growth_ratio"]
    assert (rates.to_frame(false_go=0.1).false_go <= 0.1).all()
    assert "40 against 40, followed for 168 days" in rates.answer[0]
    # The refits' own errors are those of the estimates' spread.
    errors = np.log(rates.trials.growth_ratio_upper / rates.trials.growth_ratio) / stats.norm.ppf(
        0.9
    )
    spread = np.log(rates.trials.growth_ratio).groupby(rates.trials.truth).std().mean()
    assert errors.mean() == pytest.approx(spread, rel=0.4)

    for name, each in (("go_no_go", result), ("go_rates", rates)):
        each.save(tmp_path / name)
        tg.write_report(each, tmp_path / name / "report.html")
        saved = pd.read_csv(tmp_path / name / "summary.csv")
        pd.testing.assert_frame_equal(saved, each.to_frame(), check_dtype=False)

"""RECIST 1.1 on cases worked by hand, and on recorded responses."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import tgisim as tg


def assessed(*series, **patients):
    """Each series is one patient's {day: size}."""
    rows = [
        (index, time, size) for index, sizes in enumerate(series) for time, size in sizes.items()
    ]
    table = pd.DataFrame({"id": range(len(series)), "time": 900, "event": 0, **patients})
    data = tg.read_trial(pd.DataFrame(rows, columns=["id", "time", "size"]), table, time_unit="day")
    return tg.recist(data, rules=tg.Recist(gap_days=126)).patients


def test_changes_exactly_on_a_boundary():
    cases = assessed(
        {0: 26.0, 50: 31.2}, {0: 28.0, 50: 19.6}, {0: 10, 50: 12}, {0: 30, 50: 0, 100: 2}
    )
    assert cases.best_response.tolist() == ["PD", "PR", "SD", "CR"]
    assert cases.pfs_event.tolist() == [1, 0, 0, 1]
    grown, shrunk = np.arange(250, 2001, 5), np.arange(250, 2001, 10)
    tenths = {
        "PD": [(b, b * 6 // 5) for b in grown],
        "PR": [(b, b * 7 // 10) for b in shrunk],
        "SD": [(b, b * 6 // 5 - 1) for b in grown],
    }
    cases = assessed(*({0: a / 10, 50: b / 10} for pairs in tenths.values() for a, b in pairs))
    assert cases.best_response.tolist() == [name for name, pairs in tenths.items() for _ in pairs]


def test_confirmation():
    cases = assessed(
        {0: 100, 37: 60, 79: 90},
        {0: 100, 43: 60, 79: 90},
        {0: 100, 42: 60, 70: 55, 120: 80},
        {0: 100, 42: 69, 70: 71, 120: 69},
        {0: 100},
    )
    assert cases.best_response.tolist() == ["PR", "PR", "PR", "PR", "NE"]
    assert cases.confirmed_response.tolist() == ["PD", "SD", "PR", "SD", "NE"]
    assert cases.dor_time.tolist() == pytest.approx(
        [np.nan, np.nan, 78, np.nan, np.nan], nan_ok=True
    )


def test_a_new_therapy_censors_progression_free_survival():
    case = assessed(
        {0: 100, 56: 95, 112: 50, 168: 45}, new_therapy_time=70, time=200, event=1
    ).iloc[0]
    assert (case.best_response, case.pfs_time, case.pfs_event) == ("SD", 56, 0)


def test_deaths_long_gaps_and_new_lesions():
    stable = {0: 100, 56: 95}
    cases = assessed(
        stable, stable, {0: 100}, {**stable, 112: 95}, {**stable, 300: 200},
        time=[150, 400, 30, 900, 900], event=[1, 1, 1, 0, 0], new_lesion_time=[None, None, None, 80, None],
    )  # fmt: skip
    assert cases.pfs_time.tolist() == [150, 56, 30, 80, 56]
    assert cases.pfs_event.tolist() == [1, 0, 1, 1, 0]


def test_simulated_endpoints_are_those_of_the_exported_trial():
    study = tg.load_study("imvigor211")
    extra = {
        "new_lesion": tg.Hazard("exponential", {"rate": 0.002}),
        "dropout": tg.Hazard("exponential", {"rate": 0.002}),
    }
    model = study.model.replace(hazards={**study.model.hazards, **extra})
    quantities = {
        "pfs": tg.Quantity("median", endpoint="pfs"),
        "dor": tg.Quantity("events", endpoint="dor"),
        "response": tg.Quantity("response"),
        "control": tg.Quantity("disease_control", confirmed=False),
    }
    design = study.design.replace(
        patients=300,
        scans=tg.Scans(every=63, window=7, missed=0.1, stop_at_progression=True),
        looks=[tg.Cut(events=100, endpoint="pfs"), tg.Cut(date=600)],
        tests={"pfs": tg.Test(endpoint="pfs"), "os": tg.Test(), "response": tg.Test("response")},
        quantities=quantities,
        recist=tg.Recist(gap_days=140),
    )
    trials = tg.simulate(model, design, replicates=1, keep_patients=True)
    row, data = trials.to_frame().iloc[0], trials.trial(0)
    # The scans with the new lesions give PFS; so does its record, as in ADTTE, without them.
    for dropped in ("pfs_", "new_lesion_"):
        patients = data.patients.assign(**{f"{dropped}event": np.nan if dropped == "pfs_" else 0})
        real = tg.analyse_trial(dataclasses.replace(data, patients=patients), design)
        same = real.index if dropped == "pfs_" else ["pfs", "hazard_ratio_look1", "date_look1"]
        assert real[same].tolist() == pytest.approx(row[same].tolist(), rel=1e-4, abs=1e-6)
    responders = tg.recist(data).patients.confirmed_response.isin(["PR", "CR"])
    assert 0 < responders.mean() == pytest.approx(row.response)
    # Survival follow-up goes on after the scans have stopped.
    assert (
        data.patients.time > data.scans.groupby("id").time.max()[data.patients.index] + 200
    ).any()


def test_tumour_size_progression_is_the_time_to_a_fifth_above_the_nadir():
    organs = {
        "liver": {"baseline": 40, "growth": 0.004, "kill": 0},
        "lung": {"baseline": 20, "growth": 0.002, "kill": 0.02},
    }
    model = tg.Model("stein", organs=organs, error=tg.ResidualError(additive=1), time_unit="day")
    quantities = {o: tg.Quantity("median", endpoint=f"size_pfs_{o}") for o in organs}
    design = tg.Design(
        patients=9,
        population=pd.DataFrame({"liver": [1], "lung": [1]}),
        follow_up=600,
        quantities=quantities,
    )
    row = tg.simulate(model, design, replicates=1).to_frame().iloc[0]
    time = np.linspace(0, 600, 60_001)
    lung = np.exp(-0.02 * time) + np.expm1(0.002 * time)
    expected = [np.log(1.2) / 0.004, time[np.argmax(lung >= 1.2 * np.minimum.accumulate(lung))]]
    assert [row.liver, row.lung] == pytest.approx(expected, abs=0.2)


@pytest.mark.validation
def test_the_recorded_responses_of_the_cdisc_example(public_data):
    results, lesions, recorded = (
        pd.read_csv(public_data / "cdisc_sdtm" / f"{d}_onco_recist.csv") for d in ("tr", "tu", "rs")
    )
    for table, domain in ((results, "TR"), (lesions, "TU"), (recorded, "RS")):
        table["id"] = table.USUBJID + " " + table[f"{domain}EVALID"].fillna("INVESTIGATOR")
    results = results.merge(
        lesions[["id", "TULNKID", "TULOC"]], left_on=["id", "TRLNKID"], right_on=["id", "TULNKID"]
    )
    node, target = results.TULOC == "LYMPH NODE", results.TRGRPID == "TARGET"
    results = results[
        ~target | (np.where(node, "LPERP", "LDIAM") == results.TRTESTCD)
    ].drop_duplicates(["id", "VISITNUM", "TRLNKID"])
    results = results.assign(
        seen=results.TRSTRESN.notna()
        | (~target & results.TRSTRESC.notna() & (results.TRSTRESC != "NE")),
        gone=(np.where(node[results.index], 10, 1e-9) > results.TRSTRESN)
        | (results.TRSTRESC == "ABSENT"),
        worse=results.TRSTRESC == "UNEQUIVOCAL",
    )
    visits = results.groupby(["id", "VISITNUM"]).agg(
        size=("TRSTRESN", "sum"), seen=("seen", "sum"), cleared=("gone", "all"),
        other_progression=("worse", "any"),
    ).reset_index()  # fmt: skip
    visits["whole"] = visits.seen == visits.id.map(lesions.groupby("id").size())
    visits = visits.assign(cleared=visits.cleared & visits.whole, time=21 * (visits.VISITNUM - 1))
    ours = tg.recist(visits, time_unit="day").visits
    both = recorded.assign(time=21 * (recorded.VISITNUM - 1)).merge(ours, on=["id", "time"])
    different = both[both.RSSTRESC.replace("NON-CR/NON-PD", "SD") != both.response]
    assert len(both) == len(recorded) == 66
    # A lesion of 4.95 mm is back after a complete response. The record calls that a partial response;
    # under RECIST 1.1 any disease after a complete response is progression.
    assert different[["id", "time", "RSSTRESC", "response"]].to_numpy().tolist() == [
        ["01-701-1133 RADIOLOGIST 2", 63, "PR", "PD"]
    ]
    assert (
        ours.response[(ours.id == "01-701-1133 RADIOLOGIST 2") & (ours.time == 42)].item() == "CR"
    )

"""ADaM, SDTM and NONMEM tables in, and out again; and NONMEM's and PsN's parameter files."""

import io

import numpy as np
import pandas as pd
import pytest

import tgisim as tg
from tgisim.io import Input, export_tables, read_draws, write_csv


def table(text):
    return pd.read_csv(io.StringIO(text), skipinitialspace=True)


ADSL = """USUBJID,ARM,TRT01P,RANDDT,DTHDT,LSTALVDT,AGE
S3,Screen Failure,Screen Failure,,,,50
S2,B,Drug,2024-01-11,,2024-04-19,60
S1,A,Placebo,2024-01-01,2024-03-01,2024-03-01,70"""
ADTTE = """USUBJID,PARAMCD,AVAL,CNSR,STARTDT,ADT
S1,OS,61,0,2024-01-01,2024-03-01
S1,PFS,43,0,2024-01-01,2024-02-12
S2,OS,100,2,2024-01-11,2024-04-19
S2,PFS,43,1,2024-01-11,2024-02-22"""
ADTR = """USUBJID,PARAMCD,PARQUAL,ADY,AVAL,ANL01FL,DTYPE
S1,SDIAM,INVESTIGATOR,-3,50,Y,
S1,SDIAM,INVESTIGATOR,43,70,Y,
S1,SDIAM,INVESTIGATOR,50,70,Y,LOCF
S1,SDIAM,CENTRAL,-3,55,Y,
S1,NADIR,INVESTIGATOR,-3,50,Y,
S2,SDIAM,INVESTIGATOR,1,40,Y,
S2,SDIAM,INVESTIGATOR,43,10,,"""
CHOICES = {"parameter": "SDIAM", "endpoint": "OS", "reader": "investigator"}


def adam(time_unit="day", **choices):
    tables = table(ADTR), table(ADTTE)
    return tg.read_trial(
        *tables, subjects=table(ADSL), time_unit=time_unit, control="Placebo", **choices
    )


def test_adam():
    data = adam(**CHOICES)
    assert data.scans.to_numpy().tolist() == [["S1", -3, 50], ["S1", 42, 70], ["S2", 0, 40]]
    columns = ["time", "event", "arm", "entry", "pfs_time", "pfs_event", "AGE"]
    assert data.patients[columns].T.to_dict("list") == {
        "S1": [61, True, "Placebo", 0, 43, 1, 70],
        "S2": [100, False, "Drug", 10, 43, 0, 60],
    }
    assert sorted(data.left_out["row"][data.left_out["table"] == "scans"]) == [2, 3, 4, 6]
    weeks = adam("week", **CHOICES)
    np.testing.assert_allclose(weeks.scans["time"] * 7, data.scans["time"])
    times = ["time", "entry", "pfs_time"]
    np.testing.assert_allclose(weeks.patients[times] * 7, data.patients[times])


@pytest.mark.parametrize("option", CHOICES)
def test_adam_needs_each_choice(option):
    with pytest.raises(tg.InputError, match=f"--{option}"):
        adam(**{**CHOICES, option: None})
    with pytest.raises(tg.InputError, match=f"Unknown {option}"):
        adam(**{**CHOICES, option: "other"})


def test_adsl_s_dates_give_adtte_s_times():
    patients = tg.read_patients(
        table(ADSL).rename(columns=str.lower), time_unit="day", control="Drug"
    )
    assert patients.table[["time", "event"]].T.to_dict("list") == {
        "S2": [100, False],
        "S1": [61, True],
    }
    assert patients.left_out["id"].tolist() == ["S3"]
    with pytest.raises(tg.InputError, match="time is missing for patient S1"):
        partial = table(ADSL.replace("01,2024-03-01,", "01,2024-03,"))
        tg.read_patients(partial, time_unit="day", control="Drug")


def test_adtte_in_months_is_known_by_its_dates():
    months = table(ADTTE).assign(AVAL=lambda rows: rows["AVAL"] / 30.4375)
    patients = tg.read_patients(months, time_unit="day", endpoint="OS")
    np.testing.assert_allclose(patients.table["time"], [61, 100])


TU = """USUBJID,TULNKID,TUTESTCD,TUSTRESC,TULOC
S2,T1,TUMIDENT,TARGET,LIVER
S2,T2,TUMIDENT,TARGET,LIVER
S2,T3,TUMIDENT,TARGET,AXILLARY LYMPH NODE
S2,T1.1,TUSPLIT,TARGET,LIVER
S2,T1.2,TUSPLIT,TARGET,LIVER
S2,N1,TUMIDENT,NON-TARGET,BONE
S2,X1,TUMIDENT,NEW,LUNG"""
TR = """USUBJID,VISITNUM,TRDTC,TRLNKID,TRTESTCD,TRSTRESN,TRSTRESU,TRSTRESC
S2,1,2024-01-09,T1,LDIAM,2,cm,
S2,1,2024-01-11,T2,LDIAM,30,mm,
S2,1,2024-01-11,T3,LDIAM,25,mm,
S2,1,2024-01-11,T3,SAXIS,18,mm,
S2,1,2024-01-11,N1,TUMSTATE,,,PRESENT
S2,2,2024-01-21,T1,LDIAM,15,mm,
S2,2,2024-01-21,T3,SAXIS,12,mm,
S2,3,2024-01-31,T1.1,LDIAM,4,mm,
S2,3,2024-01-31,T1.2,LDIAM,3,mm,
S2,3,2024-01-31,T2,LDIAM,,,TOO SMALL TO MEASURE
S2,3,2024-01-31,T3,SAXIS,9,mm,
S2,4,2024-02-10,T1,LDIAM,0,mm,
S2,4,2024-02-10,T2,LDIAM,0,mm,
S2,4,2024-02-10,T3,SAXIS,9,mm,
S2,4,2024-02-10,N1,TUMSTATE,,,ABSENT
S2,5,2024-02-20,X1,TUMSTATE,,,UNEQUIVOCAL
S2,6,2024-03,T1,LDIAM,8,mm,"""


def sdtm(text=TR):
    return tg.read_trial(
        table(text), table(ADSL), lesions=table(TU), time_unit="day", control="Drug"
    )


def test_sdtm():
    data = sdtm()
    by_organ = data.scans.groupby("organ")[["time", "size"]].apply(lambda x: x.to_numpy().tolist())
    assert by_organ.to_dict() == {
        "LIVER": [[0, 50], [20, 12], [30, 0]],
        "AXILLARY LYMPH NODE": [[0, 18], [10, 12], [20, 9], [30, 9]],
    }
    assert data.total_size().scans[["time", "size"]].to_numpy().tolist() == [
        [0, 68],
        [20, 21],
        [30, 9],
    ]
    assert data.visits.drop(columns="id").fillna(-1).to_numpy().tolist() == [
        [0, 68, True, False, False],
        [10, 27, False, False, False],
        [20, 21, True, False, False],
        [30, 9, True, True, False],
        [40, -1, False, False, True],
    ]
    assert data.patients["new_lesion_time"].dropna().to_dict() == {"S2": 40}
    reasons = data.left_out.set_index(["table", "row"])["reason"]["scans"]
    assert reasons[5] == "not every target lesion was measured"
    assert reasons[16] == "it has no whole date or study day"


def test_a_node_needs_its_short_axis():
    with pytest.raises(tg.InputError, match="lymph node needs its short axis"):
        sdtm(TR.replace("SAXIS", "LDIAM"))


NONMEM = """C,ID,TIME,DV,AMT,EVID,MDV,DVID,CENS,ARM,WT,AGE
C sizes in mm,,,,,,,,,,,
.,1,0,.,1200,1,1,0,0,1,70,61
.,1,0,50,.,0,0,1,0,1,70,61
.,1,0,0,.,0,0,2,0,1,70,61
C,1,3,999,.,0,0,1,0,1,70,61
.,1,6,5,.,0,0,1,1,1,68,61
.,1,9,1,.,0,0,2,0,1,68,61
.,2,0,40,.,0,0,1,0,0,80,55
.,2,6,0,.,0,1,1,0,0,80,55
.,2,20,0,.,0,0,2,0,0,80,55
"""


@pytest.mark.parametrize("style", ["nonmem", "monolix", "spaces"])
def test_nonmem(tmp_path, style):
    text = {
        "monolix": NONMEM.replace("DVID", "YTYPE").replace(",DV,", ",Y,"),
        "spaces": NONMEM.replace(",", "  "),
    }.get(style, NONMEM)
    (path := tmp_path / "data.csv").write_text(text)
    with pytest.raises(tg.InputError, match="Choose with --parameter"):
        tg.read_trial(path, time_unit="week")
    data = tg.read_trial(path, time_unit="week", endpoint=2)
    assert data.scans.to_numpy().tolist() == [["1", 0, 50], ["1", 6, 0], ["2", 0, 40]]
    assert data.patients.to_dict("index") == {
        "1": {"arm": "1", "AGE": 61, "time": 9, "event": True},
        "2": {"arm": "0", "AGE": 55, "time": 20, "event": False},
    }
    assert (data.n_below_loq, sorted(data.left_out["row"])) == (1, [2, 3, 6, 10])
    alone = tg.read_patients(path, time_unit="week", endpoint=2)
    pd.testing.assert_frame_equal(alone.table, data.patients)


@pytest.mark.parametrize("organs", [False, True])
def test_exports_read_back(synthetic, tmp_path, organs):
    scans = synthetic.scans.head(90)
    if organs:
        scans = pd.concat([scans.assign(organ="lung"), scans.assign(organ="lymph nodes", size=7.0)])
    patients = synthetic.patients.loc[scans["id"].unique()].assign(
        entry=lambda x: np.arange(len(x))
    )
    trial = tg.read_trial(scans, patients, time_unit="day").in_unit("week")
    for layout in ("adam", "nonmem"):
        for name, rows in export_tables(trial, layout).items():
            write_csv(tmp_path / f"{name}.csv", rows)
    adtr, adtte, adsl = (tmp_path / f"{name}.csv" for name in ("adtr", "adtte", "adsl"))
    codes = pd.read_csv(tmp_path / "nonmem_codes.csv", dtype=str).groupby("column")
    meanings = {
        name: dict(zip(x["code"], x["label"], strict=True)) for name, x in codes if name != "DVID"
    }
    assert (
        pd.read_csv(tmp_path / "nonmem.csv", na_values=".")
        .dtypes.map(lambda x: x.kind in "if")
        .all()
    )
    for back in (
        tg.read_trial(adtr, adtte, subjects=adsl, time_unit="week"),
        tg.read_trial(Input(tmp_path / "nonmem.csv", codes=meanings), time_unit="week", endpoint=2),
    ):
        pd.testing.assert_frame_equal(back.scans, trial.scans)
        own = back.patients.loc[trial.patients.index, trial.patients.columns]
        pd.testing.assert_frame_equal(own, trial.patients)


EXT = """TABLE NO.     1: Stochastic Approximation Expectation-Maximization: Problem=1
 ITERATION    THETA1       THETA2       THETA3       OMEGA(1,1)   SAEMOBJ
  -1000000000  9.00000E+00  9.00000E+00  9.00000E+00  9.00000E+00    1.0
TABLE NO.     2: Importance Sampling: Goal Function=FINAL VALUE OF OBJECTIVE FUNCTION: Problem=1
 ITERATION    THETA1       THETA2       THETA3       OMEGA(1,1)   OBJ
            0  5.00000E+01  1.00000E-02  3.00000E+00  1.00000E-01    901.5
            1  5.50000E+01  1.20000E-02  3.00000E+00  2.00000E-01    900.5
  -1000000000  6.00000E+01  1.40000E-02  3.00000E+00  2.50000E-01    900.1
  -1000000001  2.00000E+00  1.00000E-03  1.00000E+10  2.00000E-02    0.0
"""
COV = """TABLE NO.     2: Importance Sampling: Problem=1
 NAME         THETA1       THETA2       THETA3       OMEGA(1,1)
 THETA1        4.00000E+00 -1.00000E-03  0.00000E+00  0.00000E+00
 THETA2       -1.00000E-03  1.00000E-06  0.00000E+00  0.00000E+00
 THETA3        0.00000E+00  0.00000E+00  0.00000E+00  0.00000E+00
 OMEGA(1,1)    0.00000E+00  0.00000E+00  0.00000E+00  4.00000E-04
"""
NAMES = {"baseline": "THETA1", "growth": "THETA2 / 7", "sd_baseline": "sqrt(OMEGA(1,1))"}


def test_draws_from_an_ext_file(tmp_path):
    (path := tmp_path / "run1.ext").write_text(EXT)
    with pytest.raises(tg.InputError, match=r"run1\.cov is missing"):
        read_draws(path, NAMES)
    path.with_suffix(".cov").write_text(COV)
    draws = read_draws(path, {**NAMES, "fixed": "THETA3"})
    error = 4 / len(draws) ** 0.5
    assert draws["baseline"].mean() == pytest.approx(60, abs=2 * error)
    assert draws["growth"].std() == pytest.approx(0.001 / 7, rel=error)
    assert (draws["sd_baseline"] ** 2).mean() == pytest.approx(0.25, abs=0.02 * error)
    assert draws["baseline"].corr(draws["growth"]) == pytest.approx(-0.5, abs=error)
    assert set(draws["fixed"]) == {3}
    path.with_suffix(".cov").write_text(COV.replace("4.00000E+00", "5.00000E+00"))
    with pytest.raises(tg.InputError, match="not from the same run"):
        read_draws(path, NAMES)
    path.write_text(EXT.replace("Importance Sampling", "MCMC Bayesian Analysis"))
    assert read_draws(path, NAMES)["baseline"].tolist() == [55]


def test_draws_from_psn(tmp_path):
    (path := tmp_path / "raw_results_run1.csv").write_text(
        '"model","minimization_successful","ofv","THETA1","THETA2","OMEGA(1,1)"\n'
        "0,1,900,60,0.014,0.25\n1,1,890,61,0.007,0.16\n2,0,880,99,0.1,0.9\n"
        "3,run failed,NA,NA,NA,NA\n4,1,910,59,0.021,0.36\n"
    )
    with pytest.warns(tg.ResultWarning, match="2 of 4 draws come from a fit that failed"):
        draws = read_draws(path, NAMES)
        with pytest.raises(tg.InputError, match="Say which column"):
            read_draws(path)
    assert list(draws) == list(NAMES)
    np.testing.assert_allclose(draws, [[61, 0.001, 0.4], [59, 0.003, 0.6]])
    tg.build_model("stgi").check_names(draws.columns)

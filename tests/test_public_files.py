"""The public data sets load as they are. Counts are those in their descriptions."""

import numpy as np
import pandas as pd
import pytest

import tgisim as tg
from tgisim.io import Input, audit_data

pytestmark = pytest.mark.validation


def test_every_table_is_read_as_pandas_reads_it(public_data):
    for path in sorted(public_data.glob("*/*.csv")):
        ours, theirs = tg.read_table(path), pd.read_csv(path, low_memory=False).dropna(how="all")
        assert ours.shape == theirs.shape, path
        for name in theirs.select_dtypes("number"):
            np.testing.assert_allclose(
                ours[name].astype(float), theirs[name], 1e-12, err_msg=path.name
            )


def test_the_atezolizumab_workbook(public_data):
    def read(name, study, **options):
        columns = {
            "id": [study, "Patient_Anonmyized"],
            "time": "Treatment_Day",
            "size": "TargetLesionLongDiam_mm",
        }
        codes = {"size": {"NOT EVALUABLE": "missing", "TOO SMALL TO MEASURE": "below-loq"}}
        source = Input(
            public_data / "atezolizumab_tumour_size" / name, columns=columns, codes=codes, **options
        )
        return tg.read_trial(source, time_unit="day", undated_scans="drop", repeated_scans="mean")

    data = read("journal.pcbi.1009822.s006.xlsx", "sheet", sheet="*")
    assert data.patients.groupby("sheet").size().tolist() == [76, 165, 387, 701, 143]
    assert data.left_out["reason"].value_counts().tolist() == [62 + 7, 7, 1]
    assert (len(data.scans) + len(data.left_out), data.n_below_loq) == (8560, 54)
    assert data.scans["time"].min() == -48
    assert "Study1/3657015667902160896" in data.patients.index
    pd.testing.assert_frame_equal(data.scans, read("tumour_size.csv", "Sheet").scans)


@pytest.mark.parametrize("reader", ["investigator", "radiologist 2", "accepted"])
def test_sdtm_sums_are_the_data_s_own(public_data, reader):
    tr, tu, dm = (
        public_data / "cdisc_sdtm" / f"{name}.csv" for name in ("tr_onco", "tu_onco", "dm")
    )
    options = {"time_unit": "day", "control": "Placebo", "late_scans": "drop"}
    data = tg.read_trial(tr, dm, lesions=tu, reader=reader, **options)
    assert (len(data.patients), data.patients["event"].sum()) == (254, 3)
    sums = pd.read_csv(tr, low_memory=False).query("TRTESTCD == 'SUMDIAM'")
    sums = sums[
        sums["TREVALID"].fillna("")
        == {"i": "", "r": "RADIOLOGIST 2", "a": "RADIOLOGIST 1"}[reader[0]]
    ]
    starts = sums["USUBJID"].map(pd.read_csv(dm).set_index("USUBJID")["RFXSTDTC"])
    days = pd.to_datetime(sums["TRDTC"], format="%Y-%m-%d", errors="coerce") - pd.to_datetime(
        starts
    )
    sums = sums.assign(id=sums["USUBJID"], time=days.dt.days.fillna(sums["TRDY"] - 1))
    ours = data.total_size().scans.merge(sums, how="left", on=["id", "time"])
    assert len(ours) > 0.9 * len(sums)
    np.testing.assert_allclose(ours["size"], ours["TRSTRESN"])


def test_sdtm_and_adam_agree(public_data):
    sdtm, adam, sas = (public_data / name for name in ("cdisc_sdtm", "cdisc_adam", "sas_formats"))
    options = {
        "subjects": adam / "adsl.csv",
        "endpoint": "OS",
        "late_scans": "drop",
        "time_unit": "day",
        "control": "Placebo",
    }

    def read(scans, **more):
        return tg.read_trial(
            scans, adam / "adtte_onco.csv", reader="investigator", **options, **more
        )

    sums = read(adam / "adtr_onco.csv", parameter="SDIAM")
    assert (len(sums.scans), len(sums.patients), sums.patients["event"].sum()) == (
        25 - 3 - 1,
        254,
        3,
    )
    assert sums.patients["pfs_event"].sum() == 6
    for lesions in (
        read(adam / "adtr_onco.csv", parameter="*LDIAM*"),
        read(sdtm / "tr_onco_recist.csv", lesions=sdtm / "tu_onco_recist.csv"),
        read(sas / "converted_tr_recist.xpt", lesions=sas / "converted_tu_recist.xpt"),
    ):
        pd.testing.assert_frame_equal(lesions.total_size().scans, sums.scans)
    from_dates = tg.read_patients(adam / "adsl.csv", time_unit="day", control="Placebo")
    assert from_dates.table["event"].sum() == 3
    assert len(from_dates.left_out) == 52
    assert (
        len(
            tg.read_trial(
                adam / "adtr_onco.csv", parameter="SDIAM", time_unit="day", control="Placebo"
            ).patients
        )
        == 6
    )


def test_sas_files(public_data):
    sas = public_data / "sas_formats"
    patients = tg.read_patients(
        sas / "adtte.xpt", subjects=sas / "adsl.xpt", time_unit="day", control="Placebo"
    )
    assert audit_data(patients).by_arm()["patients"].tolist() == [86, 84, 84]
    assert patients.table.loc["01-701-1015", ["time", "event"]].tolist() == [2, True]
    assert len(tg.read_table(sas / "dm.sas7bdat")) == 162


def test_trials_in_their_own_columns(public_data):
    def source(path, time_unit=None, **columns):
        return Input(public_data / path, columns=columns, time_unit=time_unit)

    ffcd = (
        source("ffcd_colorectal/sld.csv", time="day", size="sld_mm"),
        source(
            "ffcd_colorectal/patients.csv", time="os_years * 365", event="death", arm="treatment"
        ),
    )
    with pytest.raises(tg.InputError, match="follow-up: patient 101 at"):
        tg.read_trial(*ffcd, time_unit="day", control="S")
    audit = audit_data(tg.read_trial(*ffcd, time_unit="day", control="S", late_scans="drop"))
    assert list(audit.counts.values()) == [150, 905, 121, 1, 0]
    assert audit.by_arm()[["baseline_only", "sizes_of_0"]].sum().tolist() == [15, 34]
    oak = tg.read_trial(
        source("oak_tumour_os/tumor_data.csv", "year", time="year", size="sld"),
        source("oak_tumour_os/os_data.csv", "year", time="os_time", event="os_event"),
        time_unit="day",
        control="Docetaxel",
    )
    assert (len(oak.patients), len(oak.scans), oak.patients["event"].sum()) == (203, 1093, 108)
    aids = tg.read_trial(
        source("joint_classics/aids.csv", id="patient", time="obstime", size="CD4"),
        source("joint_classics/aids.id.csv", id="patient", time="Time", event="death"),
        time_unit="month",
    )
    assert (len(aids.patients), len(aids.scans)) == (467, 1405)
    imvigor = "imvigor210/pData_IMvigor210.csv"
    with pytest.raises(tg.InputError, match="censoring flag"):
        tg.read_patients(source(imvigor, time="os", event="censOS"), time_unit="month")
    with pytest.raises(tg.InputError, match="Patient 10285 has more than one row"):
        tg.read_patients(
            source(imvigor, id="ANONPT_ID", time="os", event="censOS == 1"), time_unit="month"
        )
    patients = tg.read_patients(source(imvigor, time="os", event="censOS == 1"), time_unit="month")
    assert patients.table["event"].sum() == 232

"""Files as people save them give what the clean file gives, or a message that names the cause."""

import datetime
import re
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter

import tgisim as tg
from tgisim.io import Input, audit_data

SCANS = "id,time,size\n007,-3,45.5\n007,42,30\n7,0,61.25\n7,40.5,\né1,0,12\né1,84,0\n"
PATIENTS = "id,time,event,arm,age\n7,100.5,1,0,61\né1,300,0,1,\n007,42,1,1,70.5\n"


@pytest.fixture
def file(tmp_path):
    def write(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def assert_is_the_trial(data):
    assert data.scans.to_numpy().tolist() == [
        ["007", -3, 45.5],
        ["007", 42, 30],
        ["7", 0, 61.25],
        ["é1", 0, 12],
        ["é1", 84, 0],
    ]
    patients = data.patients.loc[["7", "é1", "007"]].rename(columns=str.lower)
    assert patients[["time", "event", "arm"]].to_numpy().tolist() == [
        [100.5, True, "0"],
        [300, False, "1"],
        [42, True, "1"],
    ]
    np.testing.assert_array_equal(patients["age"], [61, np.nan, 70.5])
    assert data.left_out[["id", "reason"]].to_numpy().tolist() == [["7", "the size is missing"]]


def european(text):
    return text.replace(",", ";").replace(".", ",")


SPELLINGS = {
    "clean": lambda text: text,
    "semicolons and decimal commas": european,
    "tabs": lambda text: text.replace(",", "\t"),
    "tabs and decimal commas": lambda text: european(text).replace(";", "\t"),
    "BOM": lambda text: "\ufeff" + text,
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "upper-case header": lambda text: re.sub("^.*", lambda line: line[0].upper(), text),
    "stray spaces": lambda text: text.replace(",", " , ").replace("\n", "\xa0\n"),
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "title": lambda text: "Study 12, cut of May\nSponsor,Ours\n\n" + text,
    "sep line": lambda text: "sep=;\n" + european(text),
    "dot for missing": lambda text: text.replace(",\n", ",.\n"),
    "NA for missing": lambda text: text.replace(",\n", ",NA\n"),
    "all in quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "trailing separators": lambda text: text.replace("\n", ",,\n"),
    "comment": lambda text: text + "# checked, twice, in May, by us, again, and again\n",
    "TRUE and FALSE": lambda text: text.replace(".5,1,0", ".5,TRUE,0").replace(
        "300,0", "300,False"
    ),
    "yes and no": lambda text: text.replace(".5,1,0", ".5,Yes,0").replace("300,0", "300,no"),
    "typographic minus": lambda text: text.replace("-", "\u2212"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_text(file, spelling):
    change = SPELLINGS[spelling]
    paths = file(change(SCANS), "scans.CSV"), file(change(PATIENTS), "patients.txt")
    assert_is_the_trial(tg.read_trial(*paths, time_unit="day"))


@pytest.mark.parametrize(
    ("encoding", "named"), [("cp1252", None), ("utf-16", None), ("mac_roman", "mac_roman")]
)
def test_encodings(file, encoding, named):
    paths = file(SCANS, "scans.csv", encoding), file(PATIENTS, "patients.csv", encoding)
    assert_is_the_trial(tg.read_trial(*paths, time_unit="day", encoding=named))


def test_utf_8_is_never_taken_for_windows_1252(file):
    assert tg.read_table(file("id,time\nP-01,\u22123\nP-02,\u22123\n"))["time"].tolist() == [-3, -3]


def frames(file):
    return [pd.read_csv(file(text), dtype={"id": str}) for text in (SCANS, PATIENTS)]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        date = book.add_format({"num_format": "dd/mm/yyyy"})
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    style = date if isinstance(cell, datetime.date) else None
                    sheet.write(row, column, None if pd.isna(cell) else cell, style)
    return path


def test_dataframes_are_left_unchanged(file):
    tables = frames(file)
    assert_is_the_trial(tg.read_trial(*tables, time_unit="day"))
    for table, fresh in zip(tables, frames(file), strict=True):
        pd.testing.assert_frame_equal(table, fresh)


@pytest.mark.parametrize("suffix", ["parquet", "xpt"])
def test_binary_formats(file, tmp_path, suffix):
    paths = [tmp_path / f"{name}.{suffix}" for name in ("scans", "patients")]
    for table, path in zip(frames(file), paths, strict=True):
        table.to_parquet(path) if suffix == "parquet" else pyreadstat.write_xport(table, str(path))
    assert_is_the_trial(tg.read_trial(*paths, time_unit="day"))


def test_one_workbook_holds_both_tables(file, tmp_path):
    scans, patients = ([list(t.columns), *t.to_numpy().tolist()] for t in frames(file))
    path = workbook(tmp_path / "t.xlsx", notes=[["Read me"]], a=patients, b=[["Title"], [], *scans])
    data = tg.read_trial(path, path, time_unit="day")
    assert_is_the_trial(data)
    assert data.left_out["row"].tolist() == [7]


def test_sheets_are_chosen_or_stacked(tmp_path):
    header, day = ["id", "entry", "time", "event"], datetime.date
    one = [header, [1, day(2024, 1, 2), day(2024, 2, 1), True]]
    two = [header, [1, day(2024, 1, 9), day(2024, 1, 16), False]]
    path = workbook(tmp_path / "t.xlsx", One=one, Two=two)
    with pytest.raises(tg.InputError, match="sheets One, Two"):
        tg.read_patients(path, time_unit="day")
    assert tg.read_patients(Input(path, sheet="two"), time_unit="week").table["time"].item() == 1
    both = tg.read_patients(
        Input(path, sheet="*", columns={"id": ["sheet", "id"]}), time_unit="day"
    )
    assert both.table[["entry", "time", "event"]].T.to_dict("list") == {
        "One/1": [0, 30, True],
        "Two/1": [7, 7, False],
    }


def test_a_workbook_s_numbers_never_pass_for_thousands(tmp_path):
    path = workbook(tmp_path / "t.xlsx", a=[["x", "y"], [1.234, "2,5"], [5, "3,5"]])
    assert tg.read_table(path).to_dict("list") == {"x": [1.234, 5], "y": [2.5, 3.5]}
    with pytest.raises(tg.InputError, match="thousands separator"):
        tg.read_table(workbook(tmp_path / "u.xlsx", a=[["x", "y"], ["210.000", 2]]))


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d%b%Y",
        "%d-%b-%y",
        "%B %d %Y",
        "%Y/%m/%d",
        "%Y-%m-%dT09:30:00+02:00",
        "%m/%d/%y",
        "%d%b%Y:09:30:00",
    ],
)
def test_spellings_of_dates(file, spelling):
    def dated(text):
        dates = re.compile(r"\d{4}-\d\d-\d\d")
        return dates.sub(lambda date: pd.Timestamp(date[0]).strftime(spelling), text)

    scans = dated("id,time,size\na,2024-01-29,50\na,2024-03-14,40\nb,2024-02-15,30\n")
    patients = dated("id,entry,time,event\nb,2024-02-15,2024-03-28,0\na,2024-02-01,2025-01-30,1\n")
    data = tg.read_trial(file(scans, "s.csv"), file(patients), time_unit="week")
    np.testing.assert_allclose(data.scans["time"], [-3 / 7, 6, 0])
    assert data.patients[["entry", "time"]].T.to_dict("list") == {"b": [2, 6], "a": [0, 52]}
    assert data.in_unit("day").patients["entry"].tolist() == [14, 0]


def test_day_or_month_first_is_never_guessed(file):
    path = file("entry,time,event\n01/02/2024,01/03/2024,1\n")
    with pytest.raises(
        tg.InputError, match=r"01/02/2024 \(line 2\) could have the day or the month"
    ):
        tg.read_patients(path, time_unit="day")
    for order, days in (("day-first", 29), ("month-first", 1)):
        assert (
            tg.read_patients(Input(path, dates=order), time_unit="day").table["time"].item() == days
        )


def test_percentages_are_numbers_unless_some_may_be_fractions(file):
    path = file("id;pdl1;mixed\n1;10%;10%\n2;2,5 %;0,1\n3;<1%;\n4;;\n")
    table = tg.read_table(tg.Input(path, codes={"pdl1": {"<1%": 0}}))
    assert table["pdl1"].tolist() == pytest.approx([10, 2.5, 0, float("nan")], nan_ok=True)
    assert table["mixed"].iloc[0] == "10%"
    with pytest.raises(tg.InputError, match="takes no time unit"):
        tg.read_table(tg.Input(path, time_unit="day"))


def test_thousands_are_read_only_where_the_file_settles_them(file):
    assert tg.read_table(file('a,b\n"1,234",2.5\n900,3\n'))["a"].tolist() == [1234, 900]
    assert tg.read_table(file("a;b\n1.234;2,5\n900;3\n"))["a"].tolist() == [1234, 900]
    assert tg.read_table(file("a;b\n1,234;2,5\n900;3\n"))["a"].tolist() == [1.234, 900]
    path = file("a;b\n1,234;2\n900;3\n")
    with pytest.raises(tg.InputError, match=r"1,234 \(line 2\) could have a decimal mark"):
        tg.read_table(path)
    assert tg.read_table(Input(path, decimal=","))["a"].tolist() == [1.234, 900]


def test_mapping_expressions_and_units(file):
    scans = file("Subject,Week,SLD cm,time\nA,0,4.5,9\nA,6,3,9\nB,0,2,9\n", "s.csv")
    patients = file("Subject,OS,status,site\nA,12,2,x\nB,1,1,y\n")
    data = tg.read_trial(
        Input(
            scans,
            columns={"id": "subject", "time": "Week", "size": "10 * `SLD cm`"},
            time_unit="week",
        ),
        Input(
            patients,
            columns={"id": "Subject", "time": "OS", "event": "status == 2"},
            time_unit="month",
            where="site == 'x'",
        ),
        time_unit="day",
    )
    assert data.scans.to_numpy().tolist() == [["A", 0, 45], ["A", 42, 30]]
    assert data.patients.to_dict("index") == {"A": {"site": "x", "time": 365.25, "event": True}}
    assert data.left_out.to_numpy().tolist() == [
        ["patients", 3, "B", "it does not meet site == 'x'"],
        ["scans", 4, "B", "the patient is left out"],
    ]


def test_event_coding(file):
    def events(source):
        return tg.read_patients(source, time_unit="day").table["event"].tolist()

    assert events(file("time,CNSR\n1,0\n2,1\n3,2\n4,0\n")) == [1, 0, 0, 1]
    status = file("time,event\n1,2\n2,1\n")
    with pytest.raises(tg.InputError, match="status coded 1/2"):
        events(status)
    assert events(Input(status, codes={"event": {2: 1, 1: 0}})) == [1, 0]
    flag = file("time,censored\n1,1\n2,0\n")
    for source in (flag, Input(flag, columns={"event": "censored"})):
        with pytest.raises(tg.InputError, match="named as a censoring flag"):
            events(source)
    assert events(Input(flag, columns={"censored": "censored"})) == [0, 1]
    assert events(Input(flag, columns={"event": "censored == 1"})) == [1, 0]
    mixed = file("time,event,PARAMCD\n5,0,OS\n2,1,PFS\n")
    with pytest.raises(tg.InputError, match="mixes rows of PARAMCD OS, PFS"):
        events(mixed)
    assert tg.read_patients(mixed, time_unit="day", endpoint="pfs").table["time"].tolist() == [2]


@pytest.mark.parametrize("zero_is_below", [False, True])
def test_text_among_sizes(file, zero_is_below):
    sizes = ["45", ".", "0", "TOO SMALL TO MEASURE", "NOT EVALUABLE", '"4,5"']
    lines = ["id,time,size", *(f"1,{day},{size}" for day, size in enumerate(sizes))]
    codes = {"Too small to measure": "below-loq", "NOT EVALUABLE": "missing"}
    codes = {"size": codes | ({0: "below-loq"} if zero_is_below else {})}
    with pytest.raises(tg.InputError, match=r"has '4,5' in line 7\."):
        tg.read_trial(Input(file("\n".join(lines)), codes=codes), time_unit="day")
    path = file("\n".join(lines[:-1]))
    with pytest.raises(tg.InputError, match="'TOO SMALL TO MEASURE', 'NOT EVALUABLE' in line 5, 6"):
        tg.read_trial(path, time_unit="day")
    data = tg.read_trial(Input(path, codes=codes), time_unit="day")
    assert data.scans[["time", "size"]].to_numpy().tolist() == [[0, 45], [2, 0], [3, 0]]
    assert data.left_out["row"].tolist() == [3, 6]
    assert data.n_below_loq == 1 + zero_is_below


@pytest.mark.parametrize("name", ["id", "patient"])
def test_ids_stay_text(file, name):
    ids = ["007", "3657015667902160896", "3657015667902160897", "7"]
    path = file(f"{name},time,size\n" + "".join(f"{i},0,5\n" for i in ids))
    assert (
        tg.read_trial(Input(path, columns={"id": name}), time_unit="day").scans["id"].tolist()
        == ids
    )
    assert tg.read_table(path)[name].tolist() == ids


def test_text_far_down_a_column_of_numbers_is_found(file):
    lines = ["id,time,size", *(f"{i},0,5.5" for i in range(500)), "500,0,n.d."]
    with pytest.raises(tg.InputError, match=r"'n\.d\.' in line 502"):
        tg.read_trial(file("\n".join(lines)), time_unit="day")


def test_arms_that_differ_in_case_are_one(file):
    path = file("time,event,arm\n1,1,Placebo\n2,1,PLACEBO.\n3,0,Placebo\n4,1,Drug\n")
    patients = tg.read_patients(path, time_unit="day", control="placebo")
    assert patients.arms == ("Placebo", "Drug")
    assert audit_data(patients).to_frame()[["row", "reason"]].to_numpy().tolist() == [
        [3, "arm is read as Placebo"]
    ]


def test_one_message_lists_every_problem(file):
    scans = file("id,time,size\na,0,50\na,90,40\nb,0,-2\nb,,3\nz,0,9\nc,5,1\nc,5,2\n", "s.csv")
    patients = file("id,time,arm\na,60,x\nb,-1,y\nc,9,x\nc,9,x\n")
    with pytest.raises(tg.InputError) as error:
        tg.read_trial(scans, patients, time_unit="fortnight")
    for expected in (
        "Unknown time unit 'fortnight'",
        "The column 'event' is missing",
        "time is negative for patient b",
        "Patient c has more than one row",
        "Say which one is the control",
        "patient a at 90 (followed until 60); see line 3",
        "size is negative in line 4",
        "time is missing in line 5",
        "patient z is not in the table of patients",
        "patient c has two rows at one time, in line 7, 8",
    ):
        assert expected in str(error.value)


def test_a_fault_in_one_file_hides_none_in_the_other(file, tmp_path):
    with pytest.raises(tg.InputError, match=r"(?s)Cannot read.*size is negative"):
        tg.read_trial(file("id,time,size\na,0,-1\n"), tmp_path / "none.csv", time_unit="day")
    with pytest.raises(tg.InputError, match=r"(?s)Cannot read.*time is negative"):
        tg.read_trial(tmp_path / "none.csv", file("id,time,event\na,-1,0\n"), time_unit="day")


def test_faulty_scans_can_be_left_out_and_listed(file):
    scans = file("id,time,size\na,0,50\na,0,40\na,,3\na,61,9\na,60,8\n", "s.csv")
    remedies = {"late_scans": "drop", "undated_scans": "drop", "repeated_scans": "mean"}
    data = tg.read_trial(scans, file("id,time,event\na,60,1\nb,5,1\n"), time_unit="day", **remedies)
    assert data.scans.to_numpy().tolist() == [["a", 0, 45], ["a", 60, 8]]
    audit = audit_data(data)
    assert audit.to_frame().set_index("row")["action"].to_dict() == {
        2: "reinterpreted",
        **dict.fromkeys([3, 4, 5], "left out"),
    }
    assert audit.by_arm().loc[0, ["patients", "no_scans", "baseline_only"]].tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "", "It is empty"),
        ("a.csv", "id,time,size\n", "no rows"),
        ("a.csv", "id,time,size,size\n1,0,1,1\n", "More than one column is named size"),
        (
            "a.csv",
            "id,time,size\n1,0,4\n1,1,4,5\n",
            "more cells than the header has names in line 3",
        ),
        ("a.csv", "id,time,size\n" + "1,0,4\n" * 200 + "1,1,4,5\n", "line 202"),
        ("a.csv", 'id,time,size\n1,0,"4\n', "quotation mark"),
        ("a.csv", "id,time,size\n1,0,inf\n", "must hold numbers"),
        ("a.csv", "id,time,size\n3.65702E+18,0,4\n", "rounded by a spreadsheet"),
        ("a.csv", "id,time,size\n1,45300,4\n", "number for a date"),
        ("a.csv", "id,time,size\n1,2024-01-01,4\n", "needs the date of time 0"),
        ("a.csv", "id,time,size,entry\n1,2024-02-30,4,2024-01-01\n", "'2024-02-30' in line 2"),
        ("a.xlsx", "id,time,size\n", "Cannot read it as a workbook"),
        ("a.xpt", "id,time,size\n", "Cannot read it as a SAS file"),
        ("a.sas7bdat", "id,time,size\n", "Cannot read it as a SAS file"),
        ("a.parquet", "id,time,size\n", "Cannot read it as Parquet"),
        ("a.rds", "", "must be saved as CSV"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_files(file, name, text, message):
    with pytest.raises(tg.InputError, match=message):
        tg.read_trial(file(text, name), time_unit="day")


def test_limits(file, tmp_path, monkeypatch):
    for name in ("huge.csv", "huge.xlsx", "huge.xpt"):
        with (tmp_path / name).open("wb") as sparse:
            sparse.truncate(2**31 + 1)
        with pytest.raises(tg.InputError, match="limit of 2 GiB"):
            tg.read_table(tmp_path / name)
        (tmp_path / name).unlink()
    for where, message in (
        ("time" + " + 1" * 2000, "4,000 characters"),
        ("-" * 200 + "time", "100 deep"),
    ):
        with pytest.raises(tg.InputError, match=message):
            tg.read_table(Input(file(SCANS), where=where))
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 10**6)
    monkeypatch.setattr("tgisim.io._formats.MAX_BYTES", 10**5)
    with pytest.raises(tg.InputError, match="Unpacked, it is past the limit"):
        tg.read_table(tmp_path / "packed.xlsx")


STUDY = """time_unit = "day"
title = "Étude"
[model]
kinetics = "stgi"
[data]
patients = "patients.csv"
[data.scans]
file = 'données\\scans.csv'
columns = { size = "sld" }
codes.size = { NE = "missing" }
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_study_files(file, tmp_path, encoding):
    (tmp_path / "données").mkdir()
    file(european(SCANS.replace("size", "sld").replace(",\n", ",NE\n")), "données/scans.csv")
    file(PATIENTS, "patients.csv")
    study = tg.load_study(file(STUDY.replace("\n", "\r\n"), "study.toml", encoding))
    assert study.title == "Étude"
    assert_is_the_trial(study.data)
    with pytest.raises(tg.InputError, match=r"data\.scans: Unknown key 'colums'"):
        tg.load_study(file(STUDY.replace("columns", "colums"), "study.toml", encoding))

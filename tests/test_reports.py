"""Reports, plots, workbooks and notebooks keep users' labels as plain text; and the audit command."""

import html
import io
import json
import re
import zipfile

import matplotlib.text
import pandas as pd
import pytest
from conftest import EXAMPLE_DATA

import tgisim as tg
from tgisim.io import Input, audit_data

LABELS = ["<script>alert(1)</script>", "$x$", r"$\frac$", "=SUM(A1)", "{=SUM(A1)}", "_hidden"]


@pytest.fixture(scope="module")
def labelled():
    ids = [f"{label}{n}" for label in LABELS for n in range(3)]
    arms = [label for label in LABELS for _ in range(3)]
    patients = pd.DataFrame({"id": ids, "arm": arms, "time": range(50, 68), "event": 1})
    scans = pd.DataFrame(
        [(i, t, s) for n, i in enumerate(ids) for t, s in ((0, 50), (40, 30 + n), (45, None))],
        columns=["id", "time", "size"],
    )
    return tg.read_trial(scans, patients, time_unit="day", control=LABELS[0])


@pytest.mark.parametrize("make", [audit_data, tg.analyse_survival])
def test_labels_stay_text_in_pages_and_plots(labelled, tmp_path, make):
    result = make(labelled)
    tg.write_report(result, tmp_path / "report.html", title=LABELS[0], notes=LABELS, data=labelled)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script" not in page
    assert all(f">{html.escape(label)}</td>" in page for label in LABELS)
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"]
    assert (
        page.index('class="answer"')
        < page.index("<img")
        < page.index("Assumptions")
        < page.index("<footer")
    )
    figure = result.plot()
    figure.savefig(io.BytesIO())
    legend = next(axes.get_legend() for axes in figure.axes if axes.get_legend())
    assert {text.get_text() for text in legend.get_texts()} == set(LABELS)
    texts = [text for text in figure.findobj(matplotlib.text.Text) if "$" in text.get_text()]
    assert texts and not any(text.get_parse_math() for text in texts)


def test_labels_stay_text_in_notebooks_and_spreadsheets(labelled, tmp_path):
    audit = audit_data(labelled)
    for shown in (audit._repr_html_(), labelled._repr_html_()):
        assert "<script" not in shown and "&lt;script&gt;" in shown and "mathjax_ignore" in shown
    audit.save(tmp_path)
    with zipfile.ZipFile(tmp_path / "audit.xlsx") as book:
        assert not any(re.search(b"<f[ >]", book.read(name)) for name in book.namelist())
    assert set(tg.read_table(Input(tmp_path / "audit.xlsx", sheet="arms"))["arm"]) == set(LABELS)
    assert "'=SUM(A1)0" in pd.read_csv(tmp_path / "audit.csv")["id"].tolist()


def test_the_changes_from_baseline():
    scans = pd.DataFrame(
        {"id": list("aaaab"), "time": [-9, -1, 5, 9, 3], "size": [9, 50, 35, 60, 4]}
    )
    audit = audit_data(tg.read_trial(scans, time_unit="day"))
    assert audit.changes()["change"].round(9).tolist() == [-30, 20]
    assert audit.by_arm()["no_baseline"].item() == 1
    assert (
        audit_data(tg.read_trial(scans[4:], time_unit="day")).plot().axes[0].get_ylabel() == "Size"
    )


def test_the_audit_command(cli, tmp_path):
    (tmp_path / "s.csv").write_text(
        "Title\nPt;Week;SLD\nA;0;45,5\nA;6;NE\nA;12;TS\nA;99;3\nB;0;20\n"
    )
    (tmp_path / "p.csv").write_text("id,os,status\nA,200,2\nB,30,1\n")
    arguments = [
        "audit",
        "s.csv",
        "--patients",
        "p.csv",
        "--time-unit",
        "day",
        "--file-time-unit",
        "week",
    ]
    arguments += [
        "--column",
        "id=Pt,time=Week,size=SLD",
        "--patient-column",
        "time=os,event=status",
    ]
    refusal = cli(*arguments, status=2).stderr
    assert "'NE', 'TS' in line 4, 5" in refusal and "status coded 1/2" in refusal
    assert not (tmp_path / "audit").exists()
    arguments += ["--code", "size:NE=missing", "--code", "size:TS=below-loq", "--drop-late-scans"]
    arguments += ["--patient-code", "event:2=1", "--patient-code", "event:1=0"]
    assert "2 patients, 3 scans, 1 events" in cli(*arguments).stdout
    out = tmp_path / "audit"
    assert json.loads((out / "audit.json").read_bytes())["left_out"] == 2
    rows = pd.read_csv(out / "audit.csv").query("action == 'left out'")
    assert rows["row"].tolist() == [4, 6]
    assert pd.read_csv(out / "clean_scans.csv")[["time", "size"]].to_numpy().tolist() == [
        [0, 45.5],
        [84, 0],
        [0, 20],
    ]
    assert "dated after death" in (out / "report.html").read_text("utf-8")
    assert "--loq" in cli("fit", *arguments[1:], "--model", "stgi", status=2).stderr


def test_a_lone_table_s_audit_and_survival_report(cli, tmp_path):
    arguments = [EXAMPLE_DATA / "patients.csv", "--time-unit", "day", "--where", "time > 30"]
    early = (pd.read_csv(arguments[0])["time"] <= 30).sum()
    assert f"Rows left out: {early}." in cli("audit", *arguments, "--no-scans").stdout
    cli("survival", *arguments)
    assert f"Rows left out: {early}." in (tmp_path / "survival" / "report.html").read_text("utf-8")

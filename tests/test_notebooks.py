"""The notebooks' code cells run in order, with the cell tagged "parameters" made small."""

import json
import shutil

import pandas as pd
import pytest
from conftest import ROOT

import tgisim as tg


@pytest.fixture
def run(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples" / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)

    def execute(name, **small):
        names = {}
        for cell in json.loads((ROOT / "examples" / name).read_bytes())["cells"]:
            if cell["cell_type"] == "code":
                exec(compile("".join(cell["source"]), f"{name}:{cell['id']}", "exec"), names)
            if "parameters" in cell["metadata"].get("tags", ()):
                assert set(small) <= set(names)
                names.update(small)
        return names

    return execute


def test_the_tour(run, tmp_path):
    names = run("tour.ipynb", REPLICATES=64, SIZES=[60, 64])
    assert names["fit"].converged
    assert names["table"]["success"].between(0, 0.7).all()
    assert "No go at these sizes." in (tmp_path / "tour" / "phase3.html").read_text("utf-8")


def test_the_cutoff_campaign(run, cli, tmp_path):
    table = run("cutoff_campaign.ipynb", REPLICATES=16, CUTOFFS=[0, 50], DEVICE="cpu")["table"]
    assert table["shrinkage_30"].is_monotonic_increasing
    assert table["screened"][1] > 2 * table["screened"][0]
    files = [tmp_path / "replicate_0" / f"{name}.csv" for name in ("adtr", "adtte", "adsl")]
    # The study's additive error makes some readings negative.
    options = {"endpoint": "OS", "time_unit": "week", "negative_sizes": True}
    back = tg.read_trial(*files[:2], subjects=files[2], **options)
    original = tg.load_campaign("cutoffs").trial(0)
    pd.testing.assert_frame_equal(back.scans, original.scans, rtol=1e-6)
    cli("replicate", "cutoffs", 0, "--layout", "nonmem", "--no-report")
    back = tg.read_trial("replicate/nonmem.csv", **{**options, "endpoint": 2, "parameter": 1})
    assert back.patients["event"].sum() == original.patients["event"].sum()
    assert sorted(back.scans["size"]) == pytest.approx(sorted(original.scans["size"]))

"""Richer designs and the design search."""

import dataclasses

from harness import BUNDLED, Row, command_seconds, patients_per_second, peer, row

import tgisim as tg


def measure() -> list[Row]:
    """A design with two endpoints and three looks, and `tgisim design` as a whole process."""
    study = tg.load_study("imvigor211")
    design = study.design.replace(
        looks=[tg.Cut(events=events, latest=794) for events in (330, 500, 660)],
        tests={"pfs": tg.Test(endpoint="pfs"), "os": tg.Test()},
        procedure="bonferroni",
    )
    rates = [
        patients_per_second(each) for each in (dataclasses.replace(study, design=design), study)
    ]
    theirs = peer("imvigor211_rxode2.R", BUNDLED / "imvigor211_pool.csv", 1000).get("seconds")
    first, second = command_seconds("design", "imvigor211", "--vary", "patients", "--power", 0.9)
    return [
        row("PFS, OS and three looks, against our imvigor211", *rates, "patients/s", 1 / 3),
        row("tgisim design, first run, against 1,000 R trials", first, theirs, "s", 1),
        row("tgisim design, second run", second, theirs, "s", 1),
    ]

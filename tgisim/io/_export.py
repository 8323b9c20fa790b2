"""A trial's tables in the layouts that other programs take. Our readers take them back."""

import pandas as pd

from tgisim.base.errors import InputError, unknown
from tgisim.data import TrialData, as_numbers

LAYOUTS = {
    "plain": ("patients", "scans", "doses"),
    "adam": ("adsl", "adtr", "adtte", "doses"),
    "nonmem": ("nonmem", "nonmem_codes"),
}


def export_tables(data: TrialData, layout: str = "plain") -> dict[str, pd.DataFrame]:
    """A trial as named tables.

    "plain" gives `patients`, `scans` and perhaps `doses`. "adam" gives `adsl`, `adtr` and `adtte`,
    in days. "nonmem" gives one data set of numbers, with DVID 1 for sizes, 2 for death and 3 on for
    other events, and `nonmem_codes`, which says what its numbers stand for.
    """
    if not isinstance(data, TrialData):
        raise InputError(
            "Only a trial with scans, from read_trial or a simulation, can be exported."
        )
    if layout not in LAYOUTS:
        raise InputError(unknown("layout", layout, LAYOUTS))
    if layout == "nonmem":
        return _nonmem(data)
    data = data.in_unit("day") if layout == "adam" else data
    patients = data.patients.rename_axis("id").reset_index()
    tables = _adam(data) if layout == "adam" else {"patients": patients, "scans": data.scans}
    return tables if data.doses is None else {**tables, "doses": data.doses}


def _endpoints(patients: pd.DataFrame) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """Each endpoint's `time` and `event` for those who have it, and the other columns."""
    prefixes = [""] + [name[:-4] for name in patients if name.endswith("_time")]
    pairs = [[f"{prefix}time", f"{prefix}event"] for prefix in prefixes]
    pairs = [pair for pair in pairs if set(pair) <= set(patients.columns)]
    endpoints = {
        pair[0][:-5] or "os": patients[pair]
        .apply(as_numbers)
        .set_axis(["time", "event"], axis=1)
        .dropna()
        for pair in pairs
    }
    return endpoints, patients.drop(columns=[name for pair in pairs for name in pair])


def _adam(data: TrialData) -> dict[str, pd.DataFrame]:
    endpoints, covariates = _endpoints(data.patients)
    covariates = covariates.drop(columns=["USUBJID", "TRT01P"], errors="ignore")
    adsl = covariates.rename(columns={"arm": "TRT01P"}).rename(columns=str.upper)
    scans, by_organ = data.scans, bool(data.organs)
    adtr = {
        "USUBJID": scans["id"],
        "PARAMCD": "SDIAMORG" if by_organ else "SDIAM",
        "PARAM": f"Sum of Diameters{' in the Organ' * by_organ} (mm)",
        **({"TRLNKID": scans["organ"], "TULOC": scans["organ"]} if by_organ else {}),
        "ADY": scans["time"] + (scans["time"] >= 0),
        "AVAL": scans["size"],
        "AVALU": "mm",
        "ANL01FL": "Y",
    }
    tables = {"adsl": adsl.rename_axis("USUBJID").reset_index(), "adtr": pd.DataFrame(adtr)}
    events = [
        pd.DataFrame(
            {
                "PARAMCD": name.upper(),
                "AVAL": rows["time"],
                "AVALU": "DAYS",
                "CNSR": 1 - rows["event"].astype(int),
            }
        )
        for name, rows in endpoints.items()
    ]
    return tables | (
        {"adtte": pd.concat(events).rename_axis("USUBJID").reset_index()} if events else {}
    )


def _nonmem(data: TrialData) -> dict[str, pd.DataFrame]:
    endpoints, covariates = _endpoints(data.patients)
    codes: list[tuple[str, int, str]] = []

    def numbered(values: pd.Series, name: str, labels: list[str], first: int) -> pd.Series:
        codes.extend((name, number, label) for number, label in enumerate(labels, first))
        return values.map({label: number for number, label in enumerate(labels, first)})

    parts = [data.scans.rename(columns={"size": "DV"}).assign(DVID="size")]
    for name, rows in endpoints.items():
        rows = (
            rows.rename(columns={"event": "DV"}).rename_axis("id").reset_index().assign(DVID=name)
        )
        # NONMEM and Monolix both start a patient's hazard at an event row with time 0.
        parts += [rows.assign(time=0.0, DV=0.0), rows]
    if data.doses is not None:
        parts.insert(0, data.doses.rename(columns={"exposure": "AMT"}))
    rows = pd.concat(parts, ignore_index=True)
    dose = rows["DVID"].isna().astype(int)
    table = pd.DataFrame({"ID": numbered(rows["id"], "ID", list(data.patients.index), 1)})
    table = table.assign(TIME=rows["time"], DV=rows["DV"], EVID=dose, MDV=dose)
    table["DVID"] = numbered(rows["DVID"], "DVID", ["size", *endpoints], 1).fillna(0).astype(int)
    if data.doses is not None:
        table["AMT"] = rows["AMT"].fillna(0)
    if data.organs:
        table["ORGAN"] = numbered(rows["organ"], "ORGAN", data.organs, 1).fillna(0).astype(int)
    for name, column in covariates.items():
        title = name.upper() + "_" * (name.upper() in table)
        if not pd.api.types.is_numeric_dtype(column):
            column = column.dropna().astype(str)
            column = numbered(
                column, title, list(data.arms) if name == "arm" else sorted(set(column)), 0
            )
        table[title] = rows["id"].map(column * 1)
    table = table.sort_values(["ID", "TIME"], kind="stable").reset_index(drop=True)
    gaps = table.columns[table.isna().any()]
    return {
        "nonmem": table.assign(**{name: table[name].astype(object).fillna(".") for name in gaps}),
        "nonmem_codes": pd.DataFrame(codes, columns=["column", "code", "label"]),
    }

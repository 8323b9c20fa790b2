"""Kerioui et al.'s forecast at 3, 6, 9 and 13 months after the last entry, on a simulated IMvigor211.

One trial is simulated from the organ model. At each cut the organ model and the total-size model
are refitted, and each forecasts a repeat of the trial, as the paper did, and this trial's own end.
"""

import pandas as pd

import tgisim as tg

LAST_ENTRY = 398
CUTS = {3: 90, 6: 180, 9: 270, 13: 396}


def run(months: tuple[int, ...] = tuple(CUTS)) -> pd.DataFrame:
    """The observed and forecast hazard ratios at each cut."""
    organs, total = tg.load_study("imvigor211-organs"), tg.load_study("imvigor211")
    scenario = {"base": {"scans.stop_at_progression": True}}
    data, rows = organs.simulate(replicates=1, scenarios=scenario).trial(0), []
    for month in months:
        date = LAST_ENTRY + CUTS[month]
        for name, study, trial in (("organs", organs, data), ("total", total, data.total_size())):
            fit = tg.fit(study.model, tg.as_known_at(trial, date))
            for method in ("repeat", "complete"):
                forecast = tg.forecast(
                    fit, trial, study.design, date=date, method=method, refit=False
                )
                table = forecast.to_frame().set_index("quantity")
                ratio = table.loc["hazard_ratio", ["median", "lower_95", "upper_95"]].to_dict()
                keys = {"month": month, "model": name, "method": method}
                rows.append(
                    {
                        **keys,
                        "observed": forecast.observed_hazard_ratio,
                        **ratio,
                        "success": table["mean"]["success"],
                    }
                )
    return pd.DataFrame(rows)


if __name__ == "__main__":
    print(run().round(3).to_string(index=False))

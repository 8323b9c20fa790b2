"""Fitted curves in a folder of results."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from tgisim.base.errors import InputError, unknown
from tgisim.data import check_time_unit
from tgisim.extrapolation._cohort import choose_arm
from tgisim.extrapolation._curve import SurvivalCurve
from tgisim.extrapolation._forms import form_of
from tgisim.extrapolation._population import Population
from tgisim.extrapolation._tables import Curves
from tgisim.io import read_json

MARKER = "extrapolation.json"
FORMAT = 1


def saved_curves(curves: Curves) -> dict[str, dict[str, Any]]:
    """By arm and model, what `load_curve` needs.

    Parameters are on their estimation scale, by profile if the curve is a mean over several.
    `members` then has a byte for each patient.
    """
    saved: dict[str, dict[str, Any]] = {}
    for (model, arm), curve in curves.items():
        theta = curve.theta[0, 0] if curve.members is None else curve.theta[:, 0]
        saved.setdefault(arm, {})[model] = {
            "transformed": {
                term.name: x
                for term, x in zip(curve.form.terms, np.moveaxis(theta, -1, 0), strict=True)
            },
            "members": None if curve.members is None else bytes(curve.members.tolist()).hex(),
            "knots": curve.form.knots,
            "waning": curve.waning and curve.waning[1:],
        }
    return saved


def load_curve(folder: str | os.PathLike[str], model: str, arm: object = None) -> SurvivalCurve:
    """A model's curve from a saved extrapolation, as it was reported there."""
    path = Path(folder) / MARKER
    content = read_json(path, kind="extrapolation", newest=FORMAT)
    try:
        curve = _curve(content, model, label := choose_arm(arm, content["arms"]))
        if waning := content["curves"][label][model]["waning"]:
            curve = curve.wane(_curve(content, model, content["arms"][0]), *waning)
        curve.survival(0)
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError):
        raise InputError(f"{path} is damaged: part of the curve is missing.") from None
    return curve


def _curve(content: dict[str, Any], model: str, arm: str) -> SurvivalCurve:
    if model not in (fitted := content["curves"].get(arm, {})):
        raise InputError(unknown("fitted model", model, fitted))
    saved = fitted[model]
    form = dataclasses.replace(form_of(model), knots=tuple(saved["knots"]))
    theta = np.column_stack([saved["transformed"][term.name] for term in form.terms]).astype(float)
    members = saved.get("members") and np.array(list(bytes.fromhex(saved["members"])))
    population = content["population"] and Population.from_dict(content["population"])
    return SurvivalCurve(
        model, form, theta[:, None], check_time_unit(content["time_unit"]), population, members
    )

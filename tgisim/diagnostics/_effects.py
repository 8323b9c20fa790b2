"""Covariate effects on a scale that readers can compare."""

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError
from tgisim.diagnostics._results.estimates import Bootstrap, Forest
from tgisim.fitting import Fit, pose
from tgisim.models import Effect, Entry, Model

_COLUMNS = ["target", "covariate", "contrast", "measure", "estimate", "lower", "upper"]
_MEASURES = {"log-normal": "ratio", "logit-normal": "odds ratio", "normal": "difference"}


def covariate_effects(
    source: Fit | Bootstrap, *, percentiles: tuple[float, float] = (5, 95)
) -> Forest:
    """What each covariate does to its target, with 95% intervals, for a forest plot.

    A number's two `percentiles` are each set against its median, and a level against the reference.
    Intervals are a fit's Wald intervals, or a bootstrap's percentile intervals.
    """
    if len(percentiles) != 2 or not 0 <= percentiles[0] < 50 < percentiles[1] <= 100:
        raise InputError("Give two percentiles, one under 50 and one above, such as (5, 95).")
    fit = source if isinstance(source, Fit) else source.fit
    table = source.to_frame() if isinstance(source, Fit) else source.summary()
    limits = table.set_index("parameter").reindex(list(fit.model.values))[["lower", "upper"]]
    columns = {**dict(fit.individuals.items()), **pose(fit.model, fit.data).columns}
    rows = []
    for name, entry in fit.model.entries().items():
        if (effect := entry.source) is None:
            continue
        target, measure = name.partition(":")[0], _measure(fit.model, entry)
        values = np.array([entry.value.value, *limits.loc[name]])
        for label, x, reference in _contrasts(fit, effect, columns[effect.column], percentiles):
            with np.errstate(invalid="ignore"):
                change = _log_factor(effect, values, x) - _log_factor(effect, values, reference)
            change = change if measure == "difference" else np.exp(change)
            rows.append((target, effect.covariate, label, measure, change[0], *np.sort(change[1:])))
    return Forest(pd.DataFrame(rows, columns=_COLUMNS))


def _log_factor(effect: Effect, values: np.ndarray, x: float) -> np.ndarray:
    term = values * effect.regressor(np.float64(x), np)
    return np.log1p(term) if effect.form == "linear" else term


def _measure(model: Model, entry: Entry) -> str:
    for parameter in model.parameters.values():
        if any(effect is entry.source for effect in parameter.effects):
            return _MEASURES[str(parameter.distribution)]
    return "hazard ratio"


def _contrasts(
    fit: Fit, effect: Effect, column: np.ndarray, percentiles: tuple[float, float]
) -> list[tuple[str, float, float]]:
    """Each comparison in words, with the covariate's value and that of the reference."""
    levels = (
        fit.model.class_names
        if effect.covariate == "class"
        else fit.model.levels.get(effect.covariate)
    )
    if levels and (effect.level is not None or effect.covariate == "arm"):
        return [(f"{effect.level or ' or '.join(levels[1:])} against {levels[0]}", 1, 0)]
    distinct = np.unique(column)
    if len(distinct) == 2:
        return [(f"{distinct[1]:g} against {distinct[0]:g}", distinct[1], distinct[0])]
    middle, *ends = np.nanpercentile(column, [50, *percentiles])
    return [(f"{end:.3g} against {middle:.3g}", end, middle) for end in ends if end != middle]

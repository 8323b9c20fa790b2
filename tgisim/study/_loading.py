"""Study files: a model, a population, a design and scenarios in one TOML file."""

import math
import os
import re
import tomllib
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tgisim.base.errors import InputError, Problems, ResultWarning, unknown
from tgisim.campaign import MAX_SCENARIOS, Changes, grid, prepare_scenarios
from tgisim.data import check_time_unit
from tgisim.fitting import Fit, draw_parameters
from tgisim.io import read_draws, read_table, read_text, write_text
from tgisim.models import Model, Solver
from tgisim.simulation import draw_population
from tgisim.study import _schema as schema
from tgisim.study._data import DataTable, input_of, read_data
from tgisim.study._saved import load_fit
from tgisim.study._study import Study
from tgisim.study._table import validate
from tgisim.trial import Design

STUDY_FORMAT = 1
_MAX_BYTES = 2**20
_MAX_DEPTH = 30
# Fewer draws may all fall on one side of their centre by chance.
_ENOUGH_DRAWS = 20
# tomllib's time and memory grow with the square of a dotted key's length.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}""")
_BUNDLED = Path(__file__).parent / "bundled"


def bundled_studies() -> list[str]:
    """The names of the studies that come with tgisim."""
    return sorted(path.stem for path in _BUNDLED.glob("*.toml"))


def write_study(name: str, folder: str | os.PathLike[str] = ".") -> list[Path]:
    """Write out a bundled study and its pool, to be edited. No other file is overwritten."""
    if name not in bundled_studies():
        raise InputError(unknown("bundled study", name, bundled_studies()))
    source = _BUNDLED / f"{name}.toml"
    pool = _parse(source).get("population", {}).get("pool")
    texts = {
        Path(folder) / p.name: read_text(p) for p in [source, *([_BUNDLED / pool] if pool else [])]
    }
    if changed := [
        path for path, text in texts.items() if path.exists() and read_text(path) != text
    ]:
        raise InputError(
            *(
                f"{path} exists and has been changed. Move it, or choose another folder."
                for path in changed
            )
        )
    for path, text in texts.items():
        write_text(path, text)
    return list(texts)


def load_study(source: str | os.PathLike[str]) -> Study:
    """Load a study from a TOML file, a bundled name, or a fit's folder.

    A fit's folder gives that trial's own design. A study file never imports or runs code.
    """
    path = Path(source)
    if (path / "fit.json").is_file() or path.name == "fit.json":
        fitted = load_fit(path)
        return Study(
            title=path.name,
            model=fitted.model,
            design=Design.of_trial(fitted.data),
            data=fitted.data,
            solver=fitted.solver,
            notes=_notes_on(fitted),
        )
    if not path.is_file():
        if str(source) not in bundled_studies():
            raise InputError(
                f"{source} is not a study file or a fit's folder. "
                + unknown("bundled study", str(source), bundled_studies())
            )
        path = _BUNDLED / f"{source}.toml"
    return _study(_parse(path), path)


def _parse(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of 1 MiB for a study file.")
    text, too_deep = read_text(path), f"{path} nests tables or lists more than {_MAX_DEPTH} deep."
    if _LONG_KEY.search(text):
        raise InputError(too_deep)
    try:
        content = tomllib.loads(text)
    except RecursionError:
        raise InputError(too_deep) from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    for steps, leaf in _leaves(content, ()):
        if len(steps) > _MAX_DEPTH:
            raise InputError(f"{'.'.join(steps[:3])}: {too_deep}")
        if isinstance(leaf, int) and abs(leaf) >= 2**64:
            raise InputError(f"{'.'.join(steps)}: a whole number must fit in 64 bits.")
    if isinstance(content.get("format"), int) and content["format"] > STUDY_FORMAT:
        raise InputError(
            f"format: {path} is in format {content['format']}, from a later tgisim. Upgrade to read it."
        )
    return content


def _leaves(content: Any, steps: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value and the way to it, as far as just beyond the greatest depth allowed."""
    if len(steps) > _MAX_DEPTH or not isinstance(content, dict | list):
        yield steps, content
        return
    for key, item in content.items() if isinstance(content, dict) else enumerate(content, start=1):
        yield from _leaves(item, (*steps, str(key)))


def _study(content: dict[str, Any], path: Path) -> Study:
    problems, folder = Problems(), path.parent
    top, fitted, unit = schema.StudyTable(), None, "day"
    with problems.collect():
        top = validate(schema.StudyTable, content, "")
    if isinstance(content.get("fit"), str):
        with problems.collect("fit"):
            fitted = load_fit(folder / content["fit"])
    problems.require(
        ("model" in content) != ("fit" in content), "Give a [model] table, or fit = a fit's folder."
    )
    problems.require(
        "design" in content or not {"fit", "population"} <= content.keys(),
        "population: the fit's own design enrols its own patients. Add a [design] table.",
    )
    with problems.collect("time_unit"):
        unit = _time_unit(content, fitted)
    parts: dict[str, Any] = {}

    def part(name: str, table: Any, make: Any = lambda built: built, **extra: Any) -> None:
        if isinstance(content.get(name), dict):
            with problems.collect():
                built = validate(table, content[name], name).build(name, **extra)
                with problems.collect(name):
                    parts[name] = make(built)

    part("model", schema.ModelTable, time_unit=unit)
    part("solver", schema.SolverTable, lambda built: Solver(**built))
    part("data", DataTable, lambda built: read_data(built, folder, unit))
    part("population", schema.PopulationTable, lambda built: _population(built, folder))
    own = Design.of_trial(fitted.data) if fitted else None
    pool = parts.get("population", own.population if own else None)
    part("design", schema.DesignTable, population=pool)
    model = fitted.model if fitted else parts.get("model")
    design = parts.get("design", None if "design" in content else own)
    if model is not None:
        part("uncertainty", schema.UncertaintyTable, lambda x: _draws(x, folder, model, fitted))
    if model is not None and parts.get("uncertainty") is not None:
        with problems.collect("uncertainty"):
            model = _centred_on(model, parts["uncertainty"])
    named: dict[str, Changes] = {}
    with problems.collect("scenarios"):
        named = {name: _changes(table) for name, table in top.scenarios.items()}
    with problems.collect("grid"):
        scenarios = _crossed(named, _changes(top.grid)) if top.grid else named
    # A file with other faults still gets its scenarios checked, as far as its tables were built.
    if problems and model and design and ("population" in content) == ("population" in parts):
        with problems.collect():
            prepare_scenarios(model, design, named, None)
    problems.raise_if_any()
    assert model is not None
    return Study(
        title=top.title or path.stem,
        model=model,
        design=design,
        scenarios=scenarios,
        uncertainty=parts.get("uncertainty"),
        data=parts.get("data", fitted.data if fitted else None),
        solver=parts.get("solver", fitted.solver if fitted else Solver()),
        replicates=top.replicates,
        seed=top.seed,
        route=top.route,
        notes=(*top.notes, *_notes_on(fitted)),
    )


def _notes_on(fitted: Fit | None) -> tuple[str, ...]:
    return () if fitted is None or fitted.converged else ("The fit did not converge.",)


def _time_unit(content: dict[str, Any], fitted: Fit | None) -> str:
    """The file's one unit, which its model or its fit must share."""
    if "time_unit" not in content:
        if "fit" not in content:
            raise InputError('Give it at the top of the file: "day", "week", "month" or "year".')
        return fitted.data.time_unit if fitted else "day"
    unit, model = check_time_unit(content["time_unit"]), content.get("model")
    if fitted and fitted.data.time_unit != unit:
        raise InputError(f"The fit is in {fitted.data.time_unit}s.")
    if isinstance(model, dict) and check_time_unit(model.get("time_unit", unit)) != unit:
        raise InputError(f"The file is in {unit}s, but model.time_unit is not. Use one unit.")
    return unit


def _population(table: dict[str, Any], folder: Path) -> pd.DataFrame:
    if set(table) == {"pool"}:
        return read_table(input_of(table["pool"], folder))
    if "pool" in table or "covariates" not in table:
        raise InputError("Give a pool file alone, or covariates with their distributions.")
    pairs = schema.by_pair(table.get("correlations", {}))
    return draw_population(table["covariates"], correlations=pairs)


def _draws(
    table: dict[str, Any], folder: Path, model: Model, fitted: Fit | None
) -> pd.DataFrame | None:
    chosen = [name for name in ("draws", "standard_errors", "from_fit") if table.get(name)]
    if len(chosen) > 1 or (chosen == ["from_fit"] and fitted is None):
        raise InputError(
            "Give one of draws, standard_errors and from_fit; the last needs fit = a folder."
        )
    if chosen != ["draws"] and table.keys() & {"parameters", "keep"}:
        raise InputError("parameters and keep go with draws, a file.")
    if chosen == ["draws"]:
        return read_draws(folder / table["draws"], table.get("parameters"), keep=table.get("keep"))
    if chosen == ["standard_errors"]:
        return draw_parameters(model, table["standard_errors"])
    return fitted.draws() if fitted and chosen else None


def _centred_on(model: Model, draws: pd.DataFrame) -> Model:
    """The model with the draws' medians for the values that it leaves out."""
    model.check_names(draws.columns)
    values, entries, medians = model.values, model.entries(), {}
    for name in map(str, draws):
        lowest, median, highest = draws[name].quantile([0, 0.5, 1])
        outside = lowest < highest and not lowest <= values[name] <= highest
        if math.isnan(values[name]):
            medians[name] = float(median)
        elif len(draws) >= _ENOUGH_DRAWS and outside and not entries[name].value.fixed:
            warnings.warn(
                f"The model's {name} is {values[name]:.4g}, but its draws run from {lowest:.4g} to "
                f"{highest:.4g}. Check their unit and scale, or leave the value out.",
                ResultWarning,
                stacklevel=4,
            )
    return model.with_values(medians) if medians else model


def _changes(table: Mapping[str, Any]) -> dict[str, Any]:
    changes = dict(_paths(table))
    if changes.keys() & {"model", "design", "population"}:
        raise InputError(
            "A scenario changes parameters and parts of the design, by their own names."
        )
    return changes


def _crossed(scenarios: Mapping[str, Changes], axes: Mapping[str, Any]) -> dict[str, Changes]:
    """Each scenario at each point of a grid."""
    if not all(isinstance(each, list) for each in axes.values()):
        raise InputError("Give a list of values for each key.")
    points = grid(axes)
    if len(scenarios) * len(points) > MAX_SCENARIOS:
        raise InputError(f"With the scenarios it gives more than {MAX_SCENARIOS:,} combinations.")
    return {
        f"{name} {point}".strip(): {**changes, **more}
        for name, changes in (scenarios or {"": {}}).items()
        for point, more in points.items()
    }


def _paths(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _paths(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value

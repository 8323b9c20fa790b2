"""Study files: a model, a population, a design and scenarios in one TOML file."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tgisim.base.errors import InputError, Problems, unknown
from tgisim.campaign import Changes, grid, prepare_scenarios
from tgisim.data import check_time_unit
from tgisim.fitting import Fit, draw_parameters
from tgisim.io import read_draws, read_table, read_text, write_text
from tgisim.models import Model, Solver
from tgisim.simulation import draw_population
from tgisim.study import _schema as schema
from tgisim.study._data import DataTable, read_data
from tgisim.study._saved import load_fit
from tgisim.study._study import Study
from tgisim.study._table import validate
from tgisim.trial import Design

STUDY_FORMAT = 1
_MAX_BYTES = 2**20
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
        notes = () if fitted.converged else ("The fit did not converge.",)
        return Study(
            title=path.name,
            model=fitted.model,
            design=Design.of_trial(fitted.data),
            data=fitted.data,
            notes=notes,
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
    try:
        content = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    if isinstance(content.get("format"), int) and content["format"] > STUDY_FORMAT:
        raise InputError(
            f"{path} has format {content['format']}, from a later tgisim. Upgrade to read it."
        )
    return content


def _study(content: dict[str, Any], path: Path) -> Study:
    problems, folder = Problems(), path.parent
    top = schema.StudyTable()
    with problems.collect():
        top = validate(schema.StudyTable, content, "")
    parts: dict[str, Any] = {}

    def part(
        name: str, table: Any, make: Any = lambda built: built, base: Any = None, **extra: Any
    ) -> None:
        if isinstance(content.get(name), dict):
            with problems.collect():
                built = validate(table, {**(base or {}), **content[name]}, name).build(
                    name, **extra
                )
                with problems.collect(name):
                    parts[name] = make(built)

    fitted: Any = None
    unit: Any = content.get("time_unit")
    with problems.collect("fit"):
        fitted = load_fit(folder / content["fit"]) if isinstance(content.get("fit"), str) else None
    problems.require(
        ("model" in content) != ("fit" in content), "Give a [model] table, or fit = a fit's folder."
    )
    with problems.collect("time_unit"):
        if unit is None and "fit" not in content:
            raise InputError('Give it at the top of the file: "day", "week", "month" or "year".')
        unit = check_time_unit(unit or (fitted.data.time_unit if fitted else "day"))
        if fitted and fitted.data.time_unit != unit:
            raise InputError(f"The fit is in {fitted.data.time_unit}s.")
    unit = unit if unit in ("day", "week", "month", "year") else "day"
    part("model", schema.ModelTable, time_unit=unit)
    part("solver", schema.SolverTable, lambda built: Solver(**built))
    part("data", DataTable, lambda built: read_data(built, folder, unit))
    part("population", schema.PopulationTable, lambda built: _population(built, folder))
    own = Design.of_trial(fitted.data) if fitted else None
    part(
        "design",
        schema.DesignTable,
        population=parts.get("population", own.population if own else None),
    )
    model = fitted.model if fitted else parts.get("model")
    if model is not None:
        part(
            "uncertainty",
            schema.UncertaintyTable,
            lambda built: _draws(built, folder, model, fitted),
        )
    with problems.collect("grid"):
        scenarios = _scenarios(top.scenarios, top.grid)
    design = parts.get("design", None if "design" in content else own)
    # A file with other faults still gets its scenarios checked, as far as its tables were built.
    if (
        problems
        and model is not None
        and design is not None
        and ("population" in content) == ("population" in parts)
    ):
        with problems.collect():
            prepare_scenarios(model, design, _scenarios(top.scenarios, {}), None)
    problems.raise_if_any()
    assert model is not None
    return Study(
        title=top.title or path.stem,
        model=model,
        design=design,
        scenarios=scenarios,
        uncertainty=parts.get("uncertainty"),
        data=parts.get("data", fitted.data if fitted else None),
        solver=parts.get("solver", Solver()),
        replicates=top.replicates,
        seed=top.seed,
        route=top.route,
        notes=tuple(top.notes),
    )


def _population(table: dict[str, Any], folder: Path) -> pd.DataFrame:
    if ("pool" in table) == ("covariates" in table):
        raise InputError("Give a pool file, or covariates with their distributions.")
    if "pool" in table:
        return read_table(folder / table["pool"])
    pairs = {
        tuple(map(str.strip, key.split(","))): r for key, r in table.get("correlations", {}).items()
    }
    return draw_population(table["covariates"], correlations=pairs)  # type: ignore[arg-type]


def _draws(
    table: dict[str, Any], folder: Path, model: Model, fitted: Fit | None
) -> pd.DataFrame | None:
    chosen = [name for name in ("draws", "standard_errors", "from_fit") if table.get(name)]
    if len(chosen) > 1 or (chosen == ["from_fit"] and fitted is None):
        raise InputError(
            "Give one of draws, standard_errors and from_fit; the last needs fit = a folder."
        )
    if chosen == ["draws"]:
        return read_draws(folder / table["draws"], table.get("parameters"), keep=table.get("keep"))
    if chosen == ["standard_errors"]:
        return draw_parameters(model, table["standard_errors"])
    return fitted.draws() if fitted and chosen else None


def _scenarios(named: Mapping[str, Any], axes: Mapping[str, Any]) -> dict[str, Changes]:
    """The named scenarios, each crossed with the grid if there is one."""
    scenarios = {name: dict(_paths(changes)) for name, changes in named.items()}
    for changes in (*scenarios.values(), dict(_paths(axes))):
        if any(key in ("model", "design", "population") for key in changes):
            raise InputError(
                "A scenario changes parameters and parts of the design, by their own names."
            )
    if not axes:
        return scenarios  # type: ignore[return-value]
    values = dict(_paths(axes))
    if not all(isinstance(each, list) for each in values.values()):
        raise InputError("Give a list of values for each key.")
    return {
        f"{name} {point}".strip(): {**changes, **more}
        for name, changes in (scenarios or {"": {}}).items()
        for point, more in grid(values).items()
    }


def _paths(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _paths(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value

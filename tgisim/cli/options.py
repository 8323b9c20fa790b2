"""Options and steps that commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

Out = Annotated[Path, Option(help="The folder for the results.")]
NoReport = Annotated[bool, Option("--no-report", help="Do not write report.html.")]
TimeUnit = Annotated[str, Option(help="day, week, month or year.")]
Control = Annotated[str | None, Option(help="The control arm's label. With arms 0 and 1, it is 0.")]
Encoding = Annotated[
    str | None, Option(help="The files' encoding, unless UTF-8, UTF-16 or Windows-1252.")
]
Seed = Annotated[int | None, Option(help="The random seed.")]
Device = Annotated[str, Option(help="auto, cpu or gpu.")]
Precision = Annotated[str, Option(help="float32 or float64.")]
Threads = Annotated[int | None, Option(help="Threads on a CPU. By default, one for each core.")]
TableFormat = Annotated[str, Option("--format", help="csv or parquet.")]


def items(texts: Sequence[str] | None) -> list[str]:
    """The items of an option that may be repeated, or separated by commas outside brackets."""
    found, depth = [], 0
    for text in texts or ():
        found.append("")
        for character in text:
            depth += (character in "([") - (character in ")]")
            if character == "," and not depth:
                found.append("")
            else:
                found[-1] += character
    return [item.strip() for item in found if item.strip()]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in options.items() if value is not None}


def finish(result: Any, out: Path, no_report: bool, **report: Any) -> None:
    """Print a saved result, and write its report."""
    print(result)
    if no_report:
        # A report of an earlier run would no longer match the tables beside it.
        (out / "report.html").unlink(missing_ok=True)
    else:
        from tgisim.report import write_report

        write_report(result, out / "report.html", **report)
    print(f"Results are in {out}")

"""A figure of many small panels."""

from typing import Any

from tgisim.plots.style import Plot


def panels(
    count: int, columns: int = 4, size: tuple[float, float] = (2.7, 2.2), **options: Any
) -> tuple[Plot, list[Any]]:
    """So many axes, filled row by row."""
    columns = max(min(count, columns), 1)
    rows = max(-(-count // columns), 1)
    figure = Plot(max(size[0] * columns, 5.5), size[1] * rows + 0.6)
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).ravel())
    for spare in axes[count:]:
        spare.set_visible(False)
    return figure, axes[:count]

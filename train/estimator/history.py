"""What a fit has measured, epoch by epoch."""

import io
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy

from glueball.nd.files import replacing

_COLUMNS = 3


class History(Mapping[str, list[Any]]):
    """Each metric's values by its name, one for each of `epochs`. An epoch without validation has NaN for that."""

    def __init__(self) -> None:
        self.epochs: list[int] = []
        self.__glueball_rows__: list[dict[str, Any]] = []

    def __getitem__(self, name: str) -> list[Any]:
        if not any(name in row for row in self.__glueball_rows__):
            raise KeyError(f"the history has no {name!r}, only {list(self)}")
        return [row.get(name, math.nan) for row in self.__glueball_rows__]

    def __iter__(self) -> Iterator[str]:
        return iter({name: None for row in self.__glueball_rows__ for name in row})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<History of {len(self.epochs)} epoch(s): {', '.join(self)}>"

    def plot(self, filename: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib figure with a panel for each metric. It is saved as `filename`, or else is left to pyplot."""
        try:
            from matplotlib.figure import Figure
        except ImportError:
            raise ImportError("plotting needs matplotlib: in Glueball's folder, pip install '.[plot]'") from None
        if filename is None:
            from matplotlib import pyplot

            return self.__draw(pyplot.figure)
        figure = self.__draw(Figure)
        suffix = Path(filename).suffix[1:]
        with replacing(filename) as file:
            figure.savefig(file, format=suffix or None)
        return figure

    def _repr_png_(self) -> bytes | None:
        try:
            from matplotlib.figure import Figure
        except ImportError:
            return None
        picture = io.BytesIO()
        if self:
            self.__draw(Figure).savefig(picture, format="png")
        return picture.getvalue() or None

    def __draw(self, new_figure: Any) -> Any:
        titles = list(dict.fromkeys(name.partition(" ")[2] for name in self))
        if not titles:
            raise ValueError("there is nothing to plot, since no epoch has ended")
        columns, rows = min(len(titles), _COLUMNS), math.ceil(len(titles) / _COLUMNS)
        epochs = list(zip(self.epochs, self.__glueball_rows__, strict=True))
        figure = new_figure(figsize=(4.5 * columns, 3.2 * rows), layout="constrained")
        for position, title in enumerate(titles, 1):
            axes = figure.add_subplot(rows, columns, position, title=title, xlabel="epoch")
            for phase, colour in (("training", "C0"), ("validation", "C1")):
                name = f"{phase} {title}"
                points = {epoch: row[name] for epoch, row in epochs if name in row}
                if points:  # a metric may have a value, and so a line, for each class
                    values = [numpy.ravel(numpy.asarray(value, float)) for value in points.values()]
                    axes.plot(list(points), values, ".-", color=colour)[0].set_label(phase)
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
            axes.grid(alpha=0.3)
            axes.legend()
        return figure

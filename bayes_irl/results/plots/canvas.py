"""What all plots share: colours, sizes, text, and the way from panels to a figure."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from bayes_irl.data.wording import action_name, label

type Panel = Callable[[Axes], None]

# From Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, SKY, ORANGE, VERMILION, GREY = "#0072B2", "#A6D3F0", "#E69F00", "#D55E00", "#555555"
# In inches. A panel this narrow is still legible when a phone scales it down.
WIDTH, HEIGHT = 4.3, 3.2
STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "text.usetex": False,
    "text.parse_math": True,
    # The browser then draws the text, in any script that it has a font for.
    "svg.fonttype": "none",
    "svg.hashsalt": "bayes_irl",
}


def escaped(text: str) -> str:
    """Text that Matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")


def literal(value: object, most: int = 22) -> str:
    return escaped(label(value, most))


def action_title(value: object, most: int = 22) -> str:
    return literal(action_name(value, most), most + 10)


def legend(axes: Axes, columns: int = 2) -> None:
    """Between the title and the data, where it can hide nothing."""
    count = len(axes.get_legend_handles_labels()[0])
    drawn: Legend = axes.legend(
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=columns,
        borderaxespad=0.1,
        columnspacing=1,
        handlelength=1.3,
        labelspacing=0.25,
    )
    rows = -(-count // columns)
    axes.set_title(axes.get_title(), pad=10 + 1.25 * rows * drawn.prop.get_size_in_points())


def name_rows(axes: Axes, names: Sequence[object], title: str) -> None:
    """Label a row for each name, with the first at the top."""
    size = 9.5 if len(names) <= 10 else 8
    axes.set_yticks(np.arange(len(names)), [literal(name) for name in names], fontsize=size)
    axes.set(ylim=(len(names) - 0.4, -0.6), ylabel=title)
    axes.locator_params(axis="x", nbins=5)


def show(panels: Sequence[Panel]) -> Figure:
    """One pyplot figure, with the panels two to a row."""
    from matplotlib import pyplot

    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    with matplotlib.rc_context(STYLE):
        figure = pyplot.figure(figsize=(WIDTH * columns, HEIGHT * rows), layout="constrained")
        for position, panel in enumerate(panels, 1):
            panel(figure.add_subplot(rows, columns, position))
    return figure


def to_svg(panel: Panel) -> bytes:
    """One panel, whatever the user's own Matplotlib settings are."""
    from matplotlib import style

    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure((WIDTH, HEIGHT), layout="constrained")
        panel(figure.add_subplot())
        image = io.BytesIO()
        figure.savefig(image, format="svg", dpi=170, metadata={"Date": None, "Creator": None})
    return image.getvalue()

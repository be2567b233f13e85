"""Sections of sentences, figures and tables, and the one HTML file that holds them."""

import base64
import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version

import jinja2
import pandas as pd

from bayes_irl.data.argument_types import FilePath
from bayes_irl.data.checking import type_checked
from bayes_irl.data.wording import label, number
from bayes_irl.errors import InputError
from bayes_irl.results.files import write_atomically
from bayes_irl.results.plots.canvas import Panel, to_svg

PACKAGES = ("bayes-irl", "numpy", "scipy", "pandas", "jax", "numpyro", "arviz")
# Code in backticks, or else text. A quoted label is taken whole, so its own backticks stay.
MARKS = re.compile(r"`([^`]+)`|((?<!\w)'[^']*'(?!\w)|“[^”]*”|.)", re.DOTALL)


@type_checked
@dataclass(frozen=True)
class Figure:
    """Each panel is a function that fills one Matplotlib Axes. They are set two to a row."""

    panels: Sequence[Panel]
    caption: str


@type_checked
@dataclass(frozen=True)
class Table:
    """The index heads the rows, and floats get three digits. `prose` sets the cells flush left."""

    frame: pd.DataFrame
    caption: str
    prose: bool = False


@type_checked
@dataclass(frozen=True)
class Section:
    """All text is plain and is escaped, except that `backticks` in a warning mark code.

    Each of the `sentences` is a paragraph. The `findings` also stand in the list that opens the
    page, and the `warnings` in the box under it.
    """

    title: str
    sentences: Sequence[str] = ()
    figures: Sequence[Figure] = ()
    tables: Sequence[Table] = ()
    findings: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def __post_init__(self) -> None:
        # A bare string would be set as a paragraph for each letter.
        for name in ("sentences", "figures", "tables", "findings", "warnings"):
            if isinstance(getattr(self, name), str | Figure | Table):
                raise InputError(f"`{name}` must be a list. Put a single one in brackets.")


def checked_sections(given: object) -> list[Section]:
    sections: list = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(each, Section) for each in sections):
        raise InputError(f"`sections` must be a list of `{__name__}.Section`.")
    return sections


def write_page(path: FilePath, title: str, subtitle: str, sections: Sequence[Section]) -> None:
    """Write a page that runs no script and makes no request."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"image": _image, "cell": _cell, "label": label, "marked": MARKS.findall}
    page = environment.get_template("page.html.jinja").render(
        title=title,
        subtitle=subtitle,
        sections=sections,
        findings=[each for section in sections for each in section.findings],
        warnings=[each for section in sections for each in section.warnings],
    )
    write_atomically(path, page.encode(errors="replace"))


def settings_section(facts: dict[str, str], sentences: Sequence[str] = ()) -> Section:
    """The closing section: `facts`, and the versions that are installed."""
    versions = [f"Python {platform.python_version()}"]
    versions += [f"{name} {version(name)}" for name in PACKAGES]
    frame = pd.Series(facts | {"Versions": ", ".join(versions)}).rename_axis("setting")
    table = Table(frame.to_frame("value"), "What it takes to repeat this fit.", prose=True)
    return Section("Settings", sentences, tables=[table])


def _image(panel: Panel) -> str:
    # As an image, an SVG can run no script, and its ids cannot clash with another's.
    return "data:image/svg+xml;base64," + base64.b64encode(to_svg(panel)).decode()


def _cell(value: object) -> str:
    return number(value) if isinstance(value, float) else str(value)

"""A posterior as a notebook shows it."""

from html import escape

import pandas as pd

from bayes_irl.data.display import facts_html, without_mathematics
from bayes_irl.results.printing import MOST_ROWS


def lay_out_html(lines: dict[str, str], tables: dict[str, pd.DataFrame], trouble: list[str]) -> str:
    parts = [facts_html("Posterior over rewards", lines)]
    for title, table in tables.items():
        shown = table.rename_axis(None)
        html = shown.to_html(float_format="{:.4g}".format, max_rows=MOST_ROWS, border=0)
        parts.append(f"<b>{title}</b>{html}")
    items = "".join(f"<li>{escape(each)}</li>" for each in trouble)
    parts.append(f"<b>Trouble</b><ul>{items}</ul>" if trouble else "<p>Trouble: none found</p>")
    return without_mathematics("".join(parts))

"""Numbers and labels as they read in a sentence."""

from collections.abc import Iterable
from datetime import datetime

import numpy as np

from bayes_irl.data.display import counted


def label(value: object, most: int = 80) -> str:
    """A user's label on one line, shortened in the middle if it is longer than `most`."""
    if isinstance(value, tuple):
        text = f"({', '.join(map(label, value))})"
    elif isinstance(value, datetime):
        text = str(value).removesuffix(" 00:00:00")
    else:
        text = f"{value:.6g}" if isinstance(value, float) else str(value)
    text = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    half = most // 2
    return text if len(text) <= most else f"{text[:half]}…{text[len(text) - half + 1 :]}"


def quoted(value: object) -> str:
    return f"“{label(value)}”" if isinstance(value, str) else label(value)


def action_name(value: object, most: int = 80) -> str:
    """A number alone would not read as the name of an action."""
    return f"“{label(value, most)}”" if isinstance(value, str) else f"action {label(value, most)}"


def share_of(part: float, whole: float, noun: str) -> str:
    if part == whole > 1:
        return f"all {counted(whole, noun)}"
    return f"{part:,} of the {counted(whole, noun)}"


def joined(items: Iterable[str], most: int = 6) -> str:
    """As in "a, b and c", counting any past the `most`."""
    parts = list(items)
    if len(parts) > most:
        parts = [*parts[: most - 1], f"{len(parts) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def number(value: float, error: float | None = None) -> str:
    """To the place of the second digit of its `error`, or else to three digits."""
    if not np.isfinite(value):
        return "–"
    known = error is not None and np.isfinite(error) and error > 1e-9 * abs(value)
    size = error if known and error is not None else abs(value) / 10
    places = 1 - int(np.floor(np.log10(size))) if size > 0 else 0
    if places > 7 or abs(value) >= 1e9:
        return f"{value:.3g}".replace("-", "−")
    return f"{value:z,.{max(places, 0)}f}".replace("-", "−")


def span(lower: float, upper: float, error: float) -> str:
    return f"{number(lower, error)} to {number(upper, error)}"


def percent(share: float) -> str:
    """A share that is neither 0 nor 1 is never rounded to either."""
    if 0 < share < 0.005 or 0.995 <= share < 1:
        return "under 1%" if share < 0.5 else "over 99%"
    return f"{share:.0%}"

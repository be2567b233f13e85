"""An encoded log as a pandas frame again, under the user's labels."""

import numpy as np
import pandas as pd

from bayes_irl.data.log import Log

FRAME_COLUMNS = ("episode", "step", "action", "count", "terminated")


def frame_columns(log: Log) -> dict[str, str | list[str]]:
    state = _part_names(log.states, "state")
    next_state = [f"next_{name}" for name in state]
    columns = {
        "episode": ["episode"] * (log.episode is not None),
        "step": ["step"] * (log.step is not None),
        "state": state,
        "action": _part_names(log.actions, "action"),
        "next_state": next_state * bool(log.step is not None or (log.next_state >= 0).any()),
        "count": ["count"] * bool((log.count != 1).any()),
        "terminated": ["terminated"] * (log.terminated is not None),
    }
    return {key: v[0] if len(v) == 1 else v for key, v in columns.items() if v}


def log_frame(log: Log) -> pd.DataFrame:
    columns = frame_columns(log)
    data: dict[str, object] = {}
    if log.episodes is not None:
        data["episode"] = log.episode if log.episodes.nlevels > 1 else log.episodes[log.episode]
    if log.step is not None:
        data["step"] = log.step
    for key, labels in (
        ("state", log.states),
        ("action", log.actions),
        ("next_state", log.states),
    ):
        names = columns.get(key, [])
        for level, name in enumerate([names] if isinstance(names, str) else names):
            data[name] = _decode(labels.get_level_values(level), getattr(log, key))
    if "count" in columns:
        data["count"] = log.count
    if log.terminated is not None:
        data["terminated"] = log.terminated
    return pd.DataFrame(data)


def _part_names(labels: pd.Index, kind: str) -> list[str]:
    if labels.nlevels == 1:
        return [kind]
    names = [str(level if name is None else name) for level, name in enumerate(labels.names)]
    return [f"{kind}_{name}" if name.isdigit() or name in FRAME_COLUMNS else name for name in names]


def _decode(labels: pd.Index, codes: np.ndarray) -> pd.api.extensions.ExtensionArray:
    values = labels.array
    if labels.dtype.kind in "iub" and (codes < 0).any():
        values = pd.array(labels.to_numpy())
    return values.take(codes, allow_fill=True)

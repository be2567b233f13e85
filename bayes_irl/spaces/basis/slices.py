"""Lines and planes through a continuous state space."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import ArrayLike, Columns
from bayes_irl.data.arguments import real_array
from bayes_irl.data.labels import listing, show
from bayes_irl.data.table import find_column
from bayes_irl.data.wording import label, number
from bayes_irl.errors import InputError
from bayes_irl.spaces.basis.columns import Basis

LINE_POINTS, PLANE_POINTS = 81, 36
# A column with no more values than this is a code or a count, with nothing in between.
FEW_VALUES = 12
# The quantiles that an axis runs between, so that no stray value stretches it.
AXIS_ENDS = [0.002, 0.998]
# As many held columns as an axis has room to name.
MOST_HELD = 3


@dataclass(frozen=True, eq=False)
class Slicer:
    """Grids that suit a `sample` (n, d) of logged states. Columns are given by their position."""

    names: pd.Index
    sample: np.ndarray
    whole: Sequence[int]  # the columns that hold only whole numbers
    basis: Basis

    @cached_property
    def typical(self) -> np.ndarray:
        """The logged state nearest to the medians, which themselves may lie in a hole."""
        states, scaled = self.sample, self.basis.scaled
        distances = np.linalg.norm(scaled(states) - scaled(np.median(states, axis=0)), axis=1)
        return states[distances.argmin()]

    @cached_property
    def varying(self) -> list[int]:
        """The columns that vary, with codes and counts last."""
        sizes = np.array([len(np.unique(column)) for column in self.sample.T])
        order = np.argsort(sizes <= FEW_VALUES, kind="stable")
        return order[sizes[order] > 1].tolist() or [0]

    def columns(self, along: Columns | None, count: int) -> list[int]:
        """The positions of the `count` columns that the user named."""
        if along is None:
            if len(self.varying) < count:
                raise InputError("A map needs two state columns that vary. Use `plot_reward`.")
            return self.varying[:count]
        names = list(along) if isinstance(along, list | tuple | pd.Index) else [along]
        found = self._positions(names, "along")
        if not len(set(found)) == len(found) == count:
            raise InputError(
                f"`along` must name {'one' if count == 1 else 'two'} of {listing(self.names)}, but "
                f"it is {show(along)}."
            )
        return found

    def grid(
        self,
        columns: Sequence[int],
        at: Mapping | pd.Series | None = None,
        between: ArrayLike | None = None,
    ) -> np.ndarray:
        """States (n, d) over one or two columns, with the others held `at` the given values."""
        points = LINE_POINTS if len(columns) == 1 else PLANE_POINTS
        axes = [self._axis(column, points, between) for column in columns]
        grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(columns))
        states = np.tile(self._held(at), (len(grid), 1))
        states[:, columns] = grid
        return states

    def titles(self, columns: list[int], state: np.ndarray) -> list[str]:
        """For the axes. The first has a second line on where `state` holds the other columns."""
        parts = self.phrases(state, 12)
        held = [part for column, part in enumerate(parts) if column not in columns]
        if len(held) > MOST_HELD:
            held[MOST_HELD - 1 :] = [f"{len(held) - MOST_HELD + 1} more"]
        first, *others = (label(name, 40) for name in self.names[columns])
        return [first + f"\nat {', '.join(held)}" * bool(held), *others]

    def phrases(self, state: np.ndarray, most: int) -> list[str]:
        """Each column's name in at `most` so many letters, and its value rounded to its spread."""
        errors = self.sample.std(axis=0) / 3
        errors[[column for column in self.whole if state[column] % 1 == 0]] = 10
        parts = zip(self.names, state, errors, strict=True)
        return [f"{label(name, most)} {number(value, error)}" for name, value, error in parts]

    def _axis(self, column: int, points: int, between: ArrayLike | None) -> np.ndarray:
        if between is not None:
            ends = real_array(between, "between")
            if ends.shape != (2,) or not (np.isfinite(ends).all() and ends[0] < ends[1]):
                raise InputError(f"`between` must be a low and a high end, not {show(between)}.")
            return self._spread(column, ends[0], ends[1], points)
        values = self.sample[:, column]
        if len(distinct := np.unique(values)) <= FEW_VALUES:
            return distinct if len(distinct) > 1 else distinct + np.linspace(-1, 1, points)
        low, high = np.quantile(values, AXIS_ENDS, method="nearest")
        return self._spread(column, low, high, points)

    def _spread(self, column: int, low: float, high: float, points: int) -> np.ndarray:
        """Even points, but for a column of whole numbers, which has nothing in between."""
        if column in self.whole and high - low >= 2:
            return np.unique(np.linspace(np.ceil(low), np.floor(high), points).round())
        return np.linspace(low, high, points)

    def _held(self, at: Mapping | pd.Series | None) -> np.ndarray:
        state = self.typical.copy()
        if at is None:
            return state
        given = dict(at)
        if not all(isinstance(each, Real) and np.isfinite(float(each)) for each in given.values()):
            raise InputError(
                f"`at` must map state columns to finite numbers, as in "
                f"{{{show(self.names[-1])}: 0}}, but it is {show(at)}."
            )
        state[self._positions(list(given), "at")] = list(given.values())
        return state

    def _positions(self, names: list, argument: str) -> list[int]:
        known = list(self.names)
        found = [find_column(known, name, argument, f"`{argument}`: the state") for name in names]
        return [known.index(name) for name in found]

"""Lines and planes through a continuous state space, and the logged choices around them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.labels import as_index, listing, show
from bayes_irl.data.table import find_column
from bayes_irl.data.transitions import real_array
from bayes_irl.errors import InputError
from bayes_irl.results.continuous import ContinuousFit
from bayes_irl.results.wording import label, number
from bayes_irl.spaces.basis.log import ChoiceArrays, ContinuousLog
from bayes_irl.spaces.basis.space import ContinuousMDP

LINE_POINTS, PLANE_POINTS = 81, 36
# A column with no more values than this is a code or a count, with nothing in between.
FEW_VALUES = 12
SAMPLE_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Slicer:
    """Where to read a fit. Columns are given by their position."""

    fit: ContinuousFit
    demos: Demonstrations

    @cached_property
    def log(self) -> ContinuousLog:
        # Without the user's functions, which a loaded posterior may lack.
        return ContinuousLog.of(self.demos, ContinuousMDP(self.fit.mdp.actions, 0))

    @property
    def choices(self) -> ChoiceArrays:
        return self.log.choices

    @cached_property
    def sample(self) -> ChoiceArrays:
        return self.choices.thinned(SAMPLE_ROWS)

    @cached_property
    def typical(self) -> np.ndarray:
        """The logged state nearest to the medians, which themselves may lie in a hole."""
        states, scaled = self.sample.states, self.fit.result.basis.scaled
        distances = np.linalg.norm(scaled(states) - scaled(np.median(states, axis=0)), axis=1)
        return states[distances.argmin()]

    @cached_property
    def varying(self) -> list[int]:
        """The columns that vary, with codes and counts last."""
        sizes = np.array([len(np.unique(column)) for column in self.sample.states.T])
        order = np.argsort(sizes <= FEW_VALUES, kind="stable")
        return order[sizes[order] > 1].tolist() or [0]

    def columns(self, along: Any, count: int) -> list[int]:
        """The positions of the `count` columns that the user named."""
        known = self.fit.columns
        if along is None:
            if len(self.varying) < count:
                raise InputError("A map needs two state columns that vary. Use `plot_reward`.")
            return self.varying[:count]
        names = list(along) if isinstance(along, list | tuple | pd.Index) else [along]
        found = self._positions(names, "along")
        if not len(set(found)) == len(found) == count:
            raise InputError(
                f"`along` must name {'one' if count == 1 else 'two'} of {listing(known)}, but it "
                f"is {show(along)}."
            )
        return found

    def states(self, columns: Sequence[int], at: Any = None, between: Any = None) -> np.ndarray:
        """A grid (n, d) over one or two columns, with the others held `at` the given values."""
        points = LINE_POINTS if len(columns) == 1 else PLANE_POINTS
        axes = [self._axis(column, points, between) for column in columns]
        grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(columns))
        states = np.tile(self._held(at), (len(grid), 1))
        states[:, columns] = grid
        return states

    def is_outside(self, states: np.ndarray) -> np.ndarray:
        return self.fit.result.basis.gap(states) > 0

    def names(self, states: np.ndarray) -> pd.Index:
        """States as they read in a sentence."""
        return as_index(
            ", ".join(
                f"{label(name, 20)} {self.rounded(column, state[column])}"
                for column, name in enumerate(self.fit.columns)
            )
            for state in states
        )

    def rounded(self, column: int, value: float) -> str:
        """A value as text, to suit its column's spread."""
        if column in self.fit.whole_columns and value % 1 == 0:
            return number(value, 10)
        return number(value, self.sample.states[:, column].std() / 3)

    def default_states(self) -> np.ndarray:
        """Every state that the plots and the report read when they are given none."""
        grids = [self.states([column]) for column in self.varying]
        return np.vstack([*grids, self.states(self.varying[:2])])

    def _axis(self, column: int, points: int, between: Any) -> np.ndarray:
        if between is not None:
            ends = real_array(between, "between")
            if ends.shape != (2,) or not (np.isfinite(ends).all() and ends[0] < ends[1]):
                raise InputError(f"`between` must be a low and a high end, not {show(between)}.")
            return self._spread(column, ends[0], ends[1], points)
        values = self.sample.states[:, column]
        if len(distinct := np.unique(values)) <= FEW_VALUES:
            return distinct if len(distinct) > 1 else distinct + np.linspace(-1, 1, points)
        low, high = np.quantile(values, [0.002, 0.998], method="nearest")
        return self._spread(column, low, high, points)

    def _spread(self, column: int, low: float, high: float, points: int) -> np.ndarray:
        """Even points, but for a column of whole numbers, which has nothing in between."""
        if column in self.fit.whole_columns and high - low >= 2:
            return np.unique(np.linspace(np.ceil(low), np.floor(high), points).round())
        return np.linspace(low, high, points)

    def _held(self, at: Any) -> np.ndarray:
        state = self.typical.copy()
        if at is None:
            return state
        given = dict(at)
        if not all(isinstance(each, Real) and np.isfinite(float(each)) for each in given.values()):
            raise InputError(
                f"`at` must map state columns to finite numbers, as in "
                f"{{{show(self.fit.columns[-1])}: 0}}, but it is {show(at)}."
            )
        state[self._positions(list(given), "at")] = list(given.values())
        return state

    def _positions(self, names: list, argument: str) -> list[int]:
        known = list(self.fit.columns)
        found = [find_column(known, name, argument, f"`{argument}`: the state") for name in names]
        return [known.index(name) for name in found]

"""What stands in for a user's function in a file: its values at some states."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_irl.data.arguments import real_array
from bayes_irl.data.labels import show
from bayes_irl.errors import InputError
from bayes_irl.spaces.basis.functions import Outside, PowerFeature
from bayes_irl.spaces.basis.space import ContinuousMDP
from bayes_irl.spaces.space import StateFunction

_SIMULATED_STATES = 20


@dataclass(frozen=True, eq=False)
class Remembered:
    """Answers for a function that was not saved, at the `states` (n, d) and nowhere else."""

    states: np.ndarray
    values: np.ndarray
    what: str = ""
    argument: str = ""

    @cached_property
    def _rows(self) -> dict[tuple, int]:
        return {tuple(state): row for row, state in enumerate(self.states.tolist())}

    def __call__(self, states: np.ndarray) -> np.ndarray:
        try:
            return self.values[[self._rows[tuple(state)] for state in states.tolist()]]
        except KeyError:
            raise _missing(f"At these states this needs {self.what}", self.argument) from None


@dataclass(frozen=True)
class AbsentSimulator:
    """Takes a simulator's place, with the moves that it made from one seed, if they repeat."""

    moves: np.ndarray | None

    def __call__(self, *_: object) -> None:
        raise _missing("This needs the simulator", "simulator")


def _missing(need: str, argument: str) -> InputError:
    return InputError(
        f"{need}, a Python function, which a saved file cannot hold. Pass it again with "
        f"`load(path, {argument}=...)`."
    )


def remember(
    function: StateFunction, checked: StateFunction, logged: np.ndarray, drawn: np.ndarray
) -> StateFunction:
    """Plain data as it is, or else the values of `checked` at the logged and the drawn states."""
    if isinstance(function, PowerFeature | Outside | Remembered):
        return function
    states, values = logged, checked(logged)
    # A function that is defined only on the log must not cost the user the file.
    with suppress(Exception):
        values, states = np.concatenate([values, checked(drawn)]), np.vstack([logged, drawn])
    return Remembered(states, values)


def check_same(saved: StateFunction, given: StateFunction, states: np.ndarray, what: str) -> None:
    """Refuse a function that differs from the one that was fitted, by more than round-off."""
    states = saved.states if isinstance(saved, Remembered) else states
    _compare(np.asarray(saved(states), float), real_array(given(states), what), states, what)


def simulated_moves(mdp: ContinuousMDP, states: np.ndarray) -> np.ndarray | None:
    """Seeded moves (n, ...) from a few states, or None if the simulator has chance of its own."""
    simulator, states = mdp.simulator, states[:_SIMULATED_STATES]
    if isinstance(simulator, AbsentSimulator):
        return simulator.moves
    assert simulator is not None

    def run() -> np.ndarray:
        rng, parts = np.random.default_rng(0), []
        for action in mdp.actions:
            result = simulator(states.copy(), action, rng)
            parts += list(result) if isinstance(result, tuple) else [result]
        return real_array(np.column_stack(parts), "the result of simulator")

    moves = run()
    return moves if np.array_equal(moves, run()) else None


def check_simulator(moves: np.ndarray | None, mdp: ContinuousMDP, states: np.ndarray) -> None:
    if moves is not None:
        found = simulated_moves(mdp, states)
        _compare(moves, np.empty(0) if found is None else found, states, "`simulator`")


def _compare(saved: np.ndarray, found: np.ndarray, states: np.ndarray, what: str) -> None:
    fault = f"its results have shape {found.shape}, not {saved.shape}"
    if found.shape == saved.shape:
        differs = ~np.isclose(found, saved, 1e-6, 1e-9 * np.abs(saved).max(axis=0))
        if not differs.any():
            return
        place = tuple(np.argwhere(differs)[0])
        fault = (
            f"at the state {show(states[place[0]].tolist())} it gives {found[place]:.8g}, not "
            f"{saved[place]:.8g}"
        )
    raise InputError(
        f"{what} is not the function that was fitted: {fault}. Pass the original, or fit again."
    )

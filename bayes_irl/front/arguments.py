"""Checks of the arguments that several calls share."""

from numbers import Integral
from typing import Any

from bayes_irl.errors import InputError
from bayes_irl.problem.continuous import ContinuousMDP
from bayes_irl.problem.demonstrations import Demonstrations
from bayes_irl.problem.mdp import DecisionProblem

METHODS = ("closed_form", "nuts")


def require_demonstrations(demos: Any) -> Demonstrations:
    if not isinstance(demos, Demonstrations):
        raise InputError(
            f"`demos` must be Demonstrations, but it is a {type(demos).__name__}. "
            "Wrap a table with `Demonstrations(frame, state=..., action=...)`."
        )
    return demos


def require_mdp(mdp: Any) -> DecisionProblem:
    if isinstance(mdp, ContinuousMDP):
        raise InputError("This needs a finite MDP. A ContinuousMDP works with `fit`.")
    if not isinstance(mdp, DecisionProblem):
        raise InputError(
            f"`mdp` must be an MDP, but it is a {type(mdp).__name__}. Build one with `MDP(...)`, "
            "or from the log with `MDP.estimate(demos, discount)`."
        )
    return mdp


def require_count(value: Any, name: str, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")


def check_engine(method: str, draws: int, chains: int, seed: int) -> None:
    if method not in METHODS:
        raise InputError(f'`method` must be "closed_form" or "nuts", but it is {method!r}.')
    require_count(draws, "draws", 10)
    require_count(chains, "chains", 1)
    require_count(seed, "seed", 0)

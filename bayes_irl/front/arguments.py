"""Checks of the arguments that several calls share."""

from typing import Any

from bayes_irl.data.arguments import require_count
from bayes_irl.errors import InputError
from bayes_irl.spaces.basis.space import ContinuousMDP
from bayes_irl.spaces.tabular.space import TabularSpace

METHODS = ("closed_form", "nuts")


def require_mdp(mdp: Any) -> TabularSpace:
    if isinstance(mdp, ContinuousMDP):
        raise InputError(
            "This needs a finite MDP. A ContinuousMDP works with `fit`, `fit_policy` and "
            "`least_squares_reward`."
        )
    if not isinstance(mdp, TabularSpace):
        raise InputError(
            f"`mdp` must be an MDP, but it is a {type(mdp).__name__}. Build one with `MDP(...)`, "
            "or from the log with `MDP.estimate(demos, discount)`."
        )
    return mdp


def check_engine(method: str, draws: int, chains: int, seed: int) -> None:
    if method not in METHODS:
        raise InputError(f'`method` must be "closed_form" or "nuts", but it is {method!r}.')
    require_count(draws, "draws", 10)
    require_count(chains, "chains", 1)
    require_count(seed, "seed", 0)

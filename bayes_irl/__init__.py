"""Bayesian reward inference from logs of decisions."""

from bayes_irl import datasets
from bayes_irl.errors import FitWarning, InputError, SolveError
from bayes_irl.front.mdp import MDP
from bayes_irl.problem.demonstrations import Demonstrations
from bayes_irl.problem.features import indicator_features

__all__ = [
    "MDP",
    "Demonstrations",
    "FitWarning",
    "InputError",
    "SolveError",
    "datasets",
    "indicator_features",
]

"""Bayesian reward inference from logs of decisions."""

from bayes_irl import datasets
from bayes_irl.errors import FitWarning, InputError, SolveError
from bayes_irl.front.choices import fit_choices, fit_comparisons
from bayes_irl.front.mdp import MDP
from bayes_irl.front.pro_rl import pro_rl
from bayes_irl.front.readers import read_demonstrations
from bayes_irl.problem.demonstrations import Demonstrations
from bayes_irl.problem.features import indicator_features

__all__ = [
    "MDP",
    "Demonstrations",
    "FitWarning",
    "InputError",
    "SolveError",
    "datasets",
    "fit_choices",
    "fit_comparisons",
    "indicator_features",
    "read_demonstrations",
    "pro_rl",
]

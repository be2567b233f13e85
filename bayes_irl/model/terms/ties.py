"""How readily a comparison is called a tie."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_irl.data.features import DenseFeatures
from bayes_irl.model.priors import GaussianPrior
from bayes_irl.model.terms.term import ColumnTerm

# The prior sd of a tie's log odds against either of two equal segments.
TIE_WIDTH = 3.0


@dataclass(frozen=True, eq=False)
class Ties(ColumnTerm):
    """One coefficient, which is paid for the verdict "tie" and is no part of the reward."""


def tie_term(flags: np.ndarray) -> Ties:
    prior = GaussianPrior.independent(np.zeros(1), np.array([TIE_WIDTH]), 1.0)
    return Ties(
        "tie", (), DenseFeatures(pd.Index(["tie"]), flags[..., None]), prior, np.array([-1])
    )

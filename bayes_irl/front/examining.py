"""The part of `Posterior` that checks, plots and reports on a fit."""

from bayes_irl.results.fitted import Fitted


class Examining:
    _fitted: Fitted

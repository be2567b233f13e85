"""The part of `Posterior` that asks "what if?" and "can we do better?"."""

from bayes_irl.results.fitted import Fitted


class Deciding:
    _fitted: Fitted

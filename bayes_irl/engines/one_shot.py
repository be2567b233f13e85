"""Choices with no future and no residual, where a state's draws need only the coefficients'."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayes_irl.engines.closed_form.tabular.mixture import in_batches
from bayes_irl.engines.closed_form.tabular.model import TabularModel
from bayes_irl.linalg.quantiles import Marginals, StreamingMarginals
from bayes_irl.linalg.softmax import softmax
from bayes_irl.linalg.threads import STRETCH_ENTRIES, in_parallel
from bayes_irl.model.likelihoods import behaviour


@dataclass(frozen=True, eq=False)
class OneShotDraws:
    """At temperature 1. A few states take all their draws at once, which then stay in a cache."""

    model: TabularModel
    coefficients: np.ndarray  # (K, draws)
    lapses: np.ndarray  # (draws,)

    names = "policy", "reward", "potential"

    @staticmethod
    def suits(model: TabularModel) -> bool:
        has_future = model.process.discount > 0 or model.source.discount is not None
        return model.features_only and model.known_log_policy is None and not has_future

    def marginals(self, name: str, levels: np.ndarray) -> Marginals:
        def of_some(states: slice) -> Marginals:
            stream = StreamingMarginals(len(self.lapses), levels)
            stream.add(self._values(name, states, slice(None)))
            return stream.result()

        states, actions = self.model.counts.shape
        step = 1 + STRETCH_ENTRIES // (actions * len(self.lapses))
        stretches = (slice(start, start + step) for start in range(0, states, step))
        return Marginals.joined(in_parallel(of_some, stretches))

    def policies(self, states: np.ndarray) -> Iterator[np.ndarray]:
        """Batches (n, A, draws) at some `states`."""
        for draws in in_batches(self.model, np.arange(len(self.lapses))):
            yield self._values("policy", states, draws)

    def _values(
        self, name: str, states: slice | np.ndarray, draws: slice | np.ndarray
    ) -> np.ndarray:
        model, coefficients = self.model, self.coefficients[:, draws]
        available = model.process.available[states]
        logits = np.tensordot(model.centred[states], coefficients, 1)
        if name == "policy":
            return behaviour(softmax(logits, available)[0], available, self.lapses[draws])
        constants = model.constants[states] @ coefficients
        if name == "potential":
            return softmax(logits, available)[1] + constants
        return (logits + constants[:, None]) * available[..., None]

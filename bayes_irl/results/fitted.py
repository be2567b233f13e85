"""An engine's result together with the problem that it is about."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.engines.closed_form.tabular.least_squares import Projected
from bayes_irl.engines.closed_form.tabular.marginals import MarginalFinder
from bayes_irl.engines.closed_form.tabular.model import TabularModel
from bayes_irl.engines.closed_form.tabular.policy import FLOOR, PENALTY, tabular_policy
from bayes_irl.engines.nuts.samples import Result, Samples
from bayes_irl.linalg.quantiles import Marginals, StreamingMarginals
from bayes_irl.memory import require_memory
from bayes_irl.progress import progress_bar
from bayes_irl.spaces.tabular.space import TabularSpace

TERMS = pd.Index(["state", "action"], name="term")


@dataclass(frozen=True, eq=False)
class Fitted:
    """What the results layer works from. Its methods answer in the reward's own units."""

    problem: TabularSpace
    demos: Demonstrations | None  # None where the policy was given
    feature_names: pd.Index
    result: Result
    progress: bool = True
    _found: dict[tuple[str, float], Marginals] = field(default_factory=dict, repr=False)

    @property
    def model(self) -> TabularModel:
        return self.result.model

    @property
    def method(self) -> str:
        return "nuts" if isinstance(self.result, Samples) else "closed_form"

    @property
    def chains(self) -> int:
        return self.result.chains if isinstance(self.result, Samples) else 1

    @cached_property
    def finder(self) -> MarginalFinder:
        return MarginalFinder(self.result)

    def unit(self, name: str) -> float:
        """What a quantity at temperature 1 is multiplied by."""
        return 1.0 if name == "policy" else self.problem.temperature

    def prepare(self, names: list[str], probs: list[float]) -> None:
        """Find several quantities' bands at once, which shares one pass over the draws."""
        names = [name for name in names if any((name, prob) not in self._found for prob in probs)]
        if not names:
            return
        levels = np.array([(1 + sign * prob) / 2 for prob in probs for sign in (-1, 1)])
        streamed = {"policy", "reward", "least_squares_reward"}.intersection(names)
        held = 2 * (3 * StreamingMarginals.kept(self.result.n_draws, levels) + 32)
        require_memory(
            len(streamed) * self.model.counts.size * min(held, 2 * self.result.n_draws),
            "This summary",
            "Raise `prob`, or fit with fewer `draws`.",
        )
        with progress_bar("Summarising", self.result.n_draws, "draws", self.progress) as bar:
            found = self.finder.find(names, levels, bar.update)
        for name, (mean, sd, quantiles) in found.items():
            unit = self.unit(name)
            for index, prob in enumerate(probs):
                band = unit * quantiles[2 * index : 2 * index + 2]
                self._found[name, prob] = Marginals(unit * mean, unit * sd, band)

    def band(self, name: str, prob: float = 0.9) -> Marginals:
        """The mean, the sd, and as `quantiles` the two ends of the central band."""
        self.prepare([name], [prob])
        return self._found[name, prob]

    def reward_floor(self, prob: float = 0.9) -> np.ndarray:
        """The sd (S, A) that no data can remove. `prob` only picks a band that is already found."""
        # The floor and the sd can be estimated apart, and must not cross by their own errors.
        return np.minimum(self.unit("reward") * self.finder.floor, self.band("reward", prob).sd)

    @cached_property
    def mle_policy(self) -> np.ndarray:
        model = self.model
        if model.known_log_policy is not None:
            return np.exp(model.known_log_policy) * model.process.available
        return tabular_policy(model.counts, model.process.available, PENALTY, FLOOR)

    @cached_property
    def least_squares(self) -> Projected:
        """Algorithm 1 applied to the maximum-likelihood policy."""
        log_policy = np.log(np.where(self.problem.available, self.mle_policy, 1))
        return self.finder.projection(self.problem.temperature * log_policy)

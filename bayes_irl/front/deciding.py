"""The part of `Posterior` that asks "what if?" and "can we do better?"."""

from typing import Any

import numpy as np

from bayes_irl.data.argument_types import ByFeature, FeatureSet, Flags, Labels, PolicyLike, Values
from bayes_irl.data.arguments import require_count
from bayes_irl.data.checking import type_checked
from bayes_irl.decisions.improvement import default_regularization, improve
from bayes_irl.decisions.questions import Evaluation
from bayes_irl.errors import FitWarning, InputError, warn
from bayes_irl.front.changes import changed_problem, read_change
from bayes_irl.results.decisions import Counterfactual, Improvement, PolicyValue
from bayes_irl.results.fitted import Fitted
from bayes_irl.spaces.tabular.simulation import start_probabilities
from bayes_irl.spaces.tabular.space import TabularSpace

# Each draw costs several solves, so by default large problems use fewer.
SOLVED_PAIRS = 2_000_000
FEWEST_DEFAULT_DRAWS = 200
FEWEST_DRAWS = 19  # whose least and greatest are a 90% band


@type_checked
class Deciding:
    _fitted: Fitted

    def counterfactual(
        self,
        mdp: TabularSpace | None = None,
        reward_change: Values | None = None,
        *,
        coefficients: ByFeature | None = None,
        coefficient_change: ByFeature | None = None,
        discount: float | None = None,
        available: Flags | None = None,
        features: FeatureSet | None = None,
        new_reward: Values | None = None,
        initial: Labels | Values | None = None,
        draws: int | None = None,
    ) -> Counterfactual:
        """How the same decision maker would behave in a changed world. Changes can be combined.

        Args:
            mdp: The changed problem. It needs the fitted states and actions, and may have more.
            reward_change: Added to the reward: (S, A), (S,) or labelled, in the reward's units.
                What a labelled one leaves out is unchanged.
            coefficients: Features mapped to the values that their coefficients are set to.
            coefficient_change: Features mapped to what is added to their coefficients.
            discount: Another discount.
            available: Booleans (S, A), or labelled ones such as `{"left": False}`.
            features: New values for some of the fitted features, such as a price.
            new_reward: The reward of the pairs that `mdp` opens, which the fit cannot know.
            initial: Where episodes start: a state, or a weight for each. By default, as logged.
            draws: How many draws to solve. By default all, or fewer in a large problem.

        Returns:
            `.summary(name)` gives bands on the "policy", the long-run "state_rates" and
            "action_rates", and the "value", and on the "_change" in each. `.floor_share` is the
            share of their width that no data could remove.

        >>> import bayes_irl as birl
        >>> world = birl.datasets.gridworld(size=3)
        >>> posterior = birl.fit(world.demos, world.mdp, world.features, draws=100)
        >>> toll = posterior.counterfactual(reward_change={"stay": -1.0})
        >>> bool(toll.summary("action_rates_change").loc["stay", "upper"] < 0)
        True
        """
        fitted, n_draws = self._fitted, self._draws_to_solve(draws)
        change, words = read_change(
            fitted,
            changed_problem(fitted.problem, mdp, discount, available),
            self._start(initial),
            reward_change=reward_change,
            coefficients=coefficients,
            coefficient_change=coefficient_change,
            features=features,
            new_reward=new_reward,
        )
        return Counterfactual(fitted, change, words, n_draws)

    def value(
        self,
        policy: PolicyLike | None = None,
        *,
        initial: Labels | Values | None = None,
        draws: int | None = None,
    ) -> PolicyValue:
        """The discounted reward that a policy (S, A) earns. None is the logged behaviour.

        Choices do not show the reward's zero, so this level rests on the features and the prior.
        `compare_policies` does not. `initial` and `draws` are as in `counterfactual`.

        >>> import bayes_irl as birl
        >>> world = birl.datasets.gridworld(size=3)
        >>> posterior = birl.fit(world.demos, world.mdp, world.features, draws=100)
        >>> list(posterior.value(np.full((9, 5), 0.2)).summary().index)
        ['reward only', 'with entropy']
        """
        evaluation = Evaluation(self._policy(policy, "policy"), None, self._start(initial), False)
        return PolicyValue(self._fitted, evaluation, self._draws_to_solve(draws))

    def compare_policies(
        self,
        policy: PolicyLike,
        baseline: PolicyLike | None = None,
        *,
        initial: Labels | Values | None = None,
        draws: int | None = None,
    ) -> PolicyValue:
        """How much more `policy` earns than `baseline`. Each is (S, A), or None for the log's.

        `initial` and `draws` are as in `counterfactual`.

        >>> import bayes_irl as birl
        >>> world = birl.datasets.gridworld(size=3)
        >>> posterior = birl.fit(world.demos, world.mdp, world.features, draws=100)
        >>> aimless = posterior.compare_policies(np.full((9, 5), 0.2))
        >>> float(aimless.summary().loc["reward only", "prob_positive"])
        0.0
        """
        policies = self._policy(policy, "policy"), self._policy(baseline, "baseline")
        evaluation = Evaluation(*policies, self._start(initial), True)
        return PolicyValue(self._fitted, evaluation, self._draws_to_solve(draws))

    def improve_policy(
        self,
        *,
        regularization: float | None = None,
        max_ratio: float | None = None,
        entropy: bool = False,
        initial: Labels | Values | None = None,
        draws: int | None = None,
    ) -> Improvement:
        """A policy that earns more of the inferred reward and keeps near the log, by PRO-RL.

        Args:
            regularization: The price of departing from the log, in units of reward a step. The
                default is the temperature over the root of the choices per logged state.
            max_ratio: A cap, above 1, on the new policy's occupancy over that of the log.
            entropy: Whether `.gain` counts the entropy bonus. With it the logged behaviour is
                optimal, so the gain is never positive. `.summary()` gives both gains.
            initial, draws: As in `counterfactual`.

        Returns:
            `.policy` (S, A), the `.gain` over the logged behaviour with its band,
            `.probability_better` and `.coverage`.

        >>> import bayes_irl as birl
        >>> world = birl.datasets.gridworld(size=3)
        >>> better = birl.fit(world.demos, world.mdp, world.features, draws=100).improve_policy()
        >>> better.policy.shape, better.probability_better
        ((9, 5), 1.0)
        """
        fitted, n_draws = self._fitted, self._draws_to_solve(draws)
        problem, counts, start = fitted.problem, fitted.model.counts, self._start(initial)
        if not counts.any():
            raise InputError(
                "`improve_policy` keeps to what a log covers, and this posterior has no log. Use "
                "`fit`, or judge a policy of your own with `compare_policies`."
            )
        if not counts[start > 0].any():
            raise InputError("The log shows no choice in any `initial` state. Give a logged one.")
        if regularization is None:
            regularization = default_regularization(counts, problem.temperature)
        solution, behaviour = improve(fitted.result, problem, start, regularization, max_ratio)
        better = Improvement(
            fitted,
            solution,
            behaviour,
            start,
            n_draws,
            entropy=bool(entropy),
            regularization=regularization,
            max_ratio=max_ratio,
        )
        for trouble in better.trouble:
            warn(trouble, FitWarning)
        return better

    def _start(self, initial: Any) -> np.ndarray:
        """By default the episodes' first states, or failing that the logged ones, or all alike."""
        problem, demos = self._fitted.problem, self._fitted.demos
        if initial is None and demos is not None:
            first = demos.initial_counts(problem)
            is_usable = first is not None and first[~problem.is_terminal].any()
            initial = (first if is_usable else self._fitted.model.visits) * ~problem.is_terminal
        return start_probabilities(problem, initial)

    def _policy(self, policy: Any, name: str) -> np.ndarray | None:
        return None if policy is None else self._fitted.problem.policy_array(policy, name)

    def _draws_to_solve(self, draws: int | None) -> int:
        most = self._fitted.result.n_draws
        if draws is None:
            affordable = SOLVED_PAIRS // self._fitted.model.counts.size
            return min(most, max(affordable, FEWEST_DEFAULT_DRAWS))
        require_count(draws, "draws", FEWEST_DRAWS)
        if draws > most:
            raise InputError(f"`draws` is {draws:,}, but the fit has {most:,}. Fit with more.")
        return int(draws)

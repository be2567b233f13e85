"""The methods of `Posterior` that ask what would happen, and what to do."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

import pandas as pd

from bayes_irl.data.argument_types import (
    ByFeature,
    ByLabel,
    Environment,
    FeatureSet,
    FilePath,
    Flags,
    Frame,
    Initial,
    Label,
    Labels,
    PolicyOrFunction,
    Several,
    Values,
)
from bayes_irl.data.checking import type_checked
from bayes_irl.decisions.questions import Change, Relocation
from bayes_irl.decisions.studies import Scene
from bayes_irl.engines.fit import Fit
from bayes_irl.errors import InputError
from bayes_irl.front import deciding, traffic
from bayes_irl.front.changes import read_change, read_relocation, read_venue
from bayes_irl.model.terms.random_effects import RandomEffects
from bayes_irl.results.decisions import Counterfactual, Improvement, PolicyValue, Transfer
from bayes_irl.results.flows import Flows
from bayes_irl.results.plans import PlannedPolicy
from bayes_irl.spaces.basis.space import ContinuousMDP
from bayes_irl.spaces.tabular.space import TabularSpace

if TYPE_CHECKING:
    from bayes_irl.io.wrapper import LearntReward


@type_checked
class DecisionMethods:
    _fit: Fit

    def counterfactual(
        self,
        mdp: TabularSpace | ContinuousMDP | None = None,
        reward_change: Values | Callable | None = None,
        *,
        coefficients: ByFeature | None = None,
        coefficient_change: ByFeature | None = None,
        discount: float | None = None,
        available: Flags | Callable | None = None,
        features: FeatureSet | None = None,
        new_reward: Values | Callable | None = None,
        initial: Initial = None,
        draws: int | None = None,
    ) -> Counterfactual:
        """How the same decision maker would behave in a changed world. Changes can be combined.

        Where people differ, each answers in their own way, and the results are means over them.
        Each state keeps its residual, so for a new place, even of the same size, use `transfer`.

        With continuous states, each (S, A) below is a function of the states or a dict by action,
        `initial` is a list of states, and an `mdp` without a simulator keeps the fitted dynamics.

        Args:
            mdp: The changed problem. It needs the fitted states and actions, and may have more.
            reward_change: Added to the reward: (S, A), (S,) or labelled, in the reward's units.
                What a labelled one leaves out is unchanged.
            coefficients: Features mapped to the values that their coefficients are set to.
            coefficient_change: Features mapped to what is added to their coefficients.
            discount: Another discount. Without it a learnt one is kept, whatever `mdp` has.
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
        fit = self._fit

        def ask(scene: Scene) -> Change:
            return read_change(
                fit,
                read_venue(fit, scene, discount, available),
                scene.start,
                reward_change=reward_change,
                coefficients=coefficients,
                coefficient_change=coefficient_change,
                features=features,
                new_reward=new_reward,
            )

        stage = deciding.staged(fit, initial, mdp, discount)
        study = stage.study(ask, deciding.draws_to_solve(stage.scene.rewards, draws))
        return deciding.announced(Counterfactual(fit, study))

    def transfer(
        self,
        mdp: TabularSpace | ContinuousMDP,
        features: FeatureSet | None = None,
        *,
        terms: Sequence[RandomEffects] = (),
        weights: Values | Callable | None = None,
        discount: float | None = None,
        initial: Initial = None,
        draws: int | None = None,
    ) -> Transfer:
        """How the same decision maker would behave in a new place, of any size.

        Each draw keeps its coefficients, its lapse and any learnt discount. What the features miss
        in the new place is unknown, so each draws a fresh residual, at its own scales.

        Args:
            mdp: The new place. Its labels need not be the fitted ones.
            features: The values there of all the fitted features.
            terms: The fit's further terms, if it has any. Their effects are drawn afresh.
            weights: The residual's weights there, if the fit's has any.
            discount, draws: As in `counterfactual`.
            initial: Where episodes start: a state, or a weight for each. By default, anywhere.
                Continuous ones are a list of states, by default the log's first ones.

        Returns:
            `.summary(name)` gives bands on the "policy", the "reward", the long-run "state_rates"
            and "action_rates", and the "value".

        >>> import bayes_irl as birl
        >>> old, new = birl.datasets.gridworld(size=3), birl.datasets.gridworld(size=4, seed=1)
        >>> posterior = birl.fit(old.demos, old.mdp, old.features, draws=100)
        >>> posterior.transfer(new.mdp, new.features).draws("policy").shape
        (100, 16, 5)
        """
        fit = self._fit.in_task(self._fit.task_names[0]) if len(self._fit.task_names) else self._fit

        def ask(scene: Scene) -> Relocation:
            venue = read_venue(fit, scene, discount)
            return read_relocation(fit, venue, scene, mdp, features, terms, weights)

        stage = deciding.staged(fit, initial, mdp, discount, is_transfer=True)
        rewards, problem, *_ = stage.scene
        size = (problem.horizon or 1) * problem.available.size
        study = stage.study(ask, deciding.draws_to_solve(rewards, draws, other_pairs=size))
        return deciding.announced(Transfer(fit, study))

    def flows(
        self,
        demand: Frame | FilePath | None = None,
        *,
        closed: Labels | None = None,
        toll: ByLabel | None = None,
        unit: Label | None = None,
        draws: int | None = None,
    ) -> Flows:
        """The traffic on each link of a network, and how a closure or a toll would change it.

        Args:
            demand: A table with the links `origin` and `destination`, and any number of `trips`.
                By default, the fitted trips.
            closed: Links that no trip may enter. One that starts there can still leave.
            toll: Links, or turns as (link, next link), mapped to what entering them costs.
            unit: The feature in which the toll is counted, such as minutes. By default, reward.
            draws: How many draws to solve. By default 400, or as few as 50 on a large network.

        >>> import bayes_irl as birl
        >>> town = birl.datasets.town(size=4)
        >>> posterior = birl.fit_routes(town.trips, town.turns, town.features, residual=None)
        >>> tolled = posterior.flows(toll={4: 2.0}, unit="minutes", draws=20)
        >>> bool(tolled.summary("flows_change").loc[4, "upper"] < 0)
        True
        """
        return traffic.flows(self._fit, demand, closed, toll, unit, draws)

    def routes(
        self,
        origin: Label,
        destination: Label,
        count: int = 5,
        *,
        closed: Labels | None = None,
        toll: ByLabel | None = None,
        unit: Label | None = None,
        prob: float = 0.9,
        draws: int | None = None,
    ) -> pd.DataFrame:
        """The likeliest routes without loops between two links of a network.

        Each row has a route's probability with its band, and its `links`. The other keywords are
        those of `flows`.
        """
        ends = origin, destination
        return traffic.routes(self._fit, ends, count, closed, toll, unit, prob, draws)

    def value(
        self,
        policy: PolicyOrFunction | None = None,
        *,
        initial: Initial = None,
        draws: int | None = None,
    ) -> PolicyValue:
        """The discounted reward that a policy (S, A) earns. None is the logged behaviour.

        That has its lapses, while a policy that you give is followed exactly. Over continuous
        states it is a function from states (n, d) to (n, A).
        Where people differ it is the mean over them, and None is each person's own policy.
        Choices do not show the reward's zero, so this level rests on the features and the prior.
        `compare_policies` does not. `initial` and `draws` are as in `counterfactual`.

        >>> import bayes_irl as birl
        >>> world = birl.datasets.gridworld(size=3)
        >>> posterior = birl.fit(world.demos, world.mdp, world.features, draws=100)
        >>> list(posterior.value([[0.2] * 5] * 9).summary().index)
        ['reward only', 'with entropy']
        """
        return deciding.evaluated(self._fit, policy, None, initial, draws, compared=False)

    def compare_policies(
        self,
        policy: PolicyOrFunction,
        baseline: PolicyOrFunction | None = None,
        *,
        initial: Initial = None,
        draws: int | None = None,
    ) -> PolicyValue:
        """How much more `policy` earns than `baseline`. Each is (S, A), or None for the log's.

        `initial` and `draws` are as in `counterfactual`.

        >>> import bayes_irl as birl
        >>> world = birl.datasets.gridworld(size=3)
        >>> posterior = birl.fit(world.demos, world.mdp, world.features, draws=100)
        >>> aimless = posterior.compare_policies([[0.2] * 5] * 9)
        >>> float(aimless.summary().loc["reward only", "prob_positive"])
        0.0
        """
        return deciding.evaluated(self._fit, policy, baseline, initial, draws, compared=True)

    def improve_policy(
        self,
        *,
        regularization: float | None = None,
        max_ratio: float | None = None,
        entropy: bool = False,
        initial: Initial = None,
        draws: int | None = None,
    ) -> Improvement:
        """A policy that earns more of the inferred reward and keeps near the log, by PRO-RL.

        Args:
            regularization: The price of departing from the log, in units of reward a step. The
                default is the temperature over the root of the choices per logged state.
            max_ratio: A cap, above 1, on the new policy's occupancy over that of the log.
            entropy: Whether `.gain` counts the entropy bonus. With it the logged behaviour is
                optimal but for its lapses. `.summary()` gives both gains.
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
        return deciding.improved(self._fit, regularization, max_ratio, entropy, initial, draws)

    def plan(
        self,
        risk: float | None = None,
        *,
        initial: Initial = None,
        draws: int | None = None,
    ) -> PlannedPolicy:
        """The policy that earns the most of the posterior mean reward, with no entropy bonus.

        Unlike `improve_policy`, it may go where the log never did.

        Args:
            risk: A share, such as 0.1. The plan then has the highest mean gain over the logged
                behaviour in that worst share of the draws. Half of the draws make it, and the
                others judge it.
            initial, draws: As in `counterfactual`.

        Returns:
            `.policy` (S, A), `.act(state, rng)`, the `.gain` over the logged behaviour with its
            band, `.probability_better`, and `.worst()`, the mean gain in the worst share.

        >>> import bayes_irl as birl
        >>> world = birl.datasets.gridworld(size=3)
        >>> careful = birl.fit(world.demos, world.mdp, world.features, draws=100).plan(risk=0.1)
        >>> careful.worst() > 0, careful.act((0, 0)) in world.mdp.actions
        (True, True)
        """
        return deciding.planned(self._fit, risk, initial, draws)

    def wrap(
        self,
        env: Environment,
        reward: Literal["mean", "draw"] = "mean",
        *,
        shaped: bool = False,
        state: Callable | None = None,
        actions: Several | None = None,
    ) -> "LearntReward":
        """A Gymnasium environment that pays the learnt reward in place of its own.

        Train on it at the MDP's discount. `info["env_reward"]` keeps the environment's own reward.
        Under a horizon an episode ends at the deadline, where it is paid any final value.

        Args:
            env: It needs `Discrete` actions.
            reward: "mean" for the posterior's, or "draw" for a new draw at each `reset`.
            shaped: Pay it shaped into an advantage, which has the same best policies and is
                bounded above. Use it if the agent can leave the region that the log covers.
            state: A function from an observation to the fitted state, if the two differ.
            actions: The fitted label of each of the environment's actions, if not its number.
        """
        from bayes_irl.io.wrapper import wrapped

        if len(self._fit.task_names):
            raise InputError("Say which task the environment is: `posterior.task(name).wrap(env)`.")
        return wrapped(env, self._fit, reward == "draw", shaped, state, actions)

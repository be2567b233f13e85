"""The arguments of `value`, `compare_policies`, `improve_policy` and `plan`, acted on."""

import math
from functools import partial
from typing import cast

import numpy as np

from bayes_irl.data.argument_types import Initial, Labels, PolicyLike, PolicyOrFunction, Values
from bayes_irl.data.arguments import require_count
from bayes_irl.data.labels import listing
from bayes_irl.decisions.improvement import default_regularization, improve
from bayes_irl.decisions.meshes import MeshStage
from bayes_irl.decisions.places import Locale
from bayes_irl.decisions.planning import EveryOther, plan
from bayes_irl.decisions.questions import Evaluation
from bayes_irl.decisions.studies import Scene, Stage, Study
from bayes_irl.engines.basis_fit import BasisFit
from bayes_irl.engines.fit import Fit
from bayes_irl.engines.rewards import DrawnRewards
from bayes_irl.errors import FitWarning, InputError, warn
from bayes_irl.results.decisions import Improvement, PolicyValue
from bayes_irl.results.outcomes import Outcomes
from bayes_irl.results.plans import PlannedPolicy, check_risk
from bayes_irl.spaces.basis.space import ContinuousMDP
from bayes_irl.spaces.space import Space, require_endless
from bayes_irl.spaces.tabular.simulation import start_probabilities
from bayes_irl.spaces.tabular.space import TabularSpace
from bayes_irl.spaces.tabular.steps import logged_entries, step_policy, unrolled

# Each draw costs several solves, so by default large problems use fewer.
SOLVED_PAIRS = 2_000_000
FEWEST_DEFAULT_DRAWS = 200
# A population's draw costs that for each of several people.
FEWEST_POPULATION_DRAWS, MOST_POPULATION_DRAWS = 100, 400
FEWEST_DRAWS = 19  # whose least and greatest are a 90% band


def staged(
    fit: Fit,
    initial: Initial,
    mdp: Space | None = None,
    discount: float | None = None,
    is_transfer: bool = False,
) -> Stage:
    """Where to put questions about the fitted problem, or about `mdp` at any other `discount`."""
    if mdp is not None and mdp.is_smooth != fit.space.is_smooth:
        kind = (
            "continuous, so `mdp` must be a ContinuousMDP"
            if fit.space.is_smooth
            else "listed, so `mdp` must be an MDP"
        )
        raise InputError(f"The fitted states are {kind} too.")
    if fit.space.is_smooth:
        space = cast(ContinuousMDP, mdp or fit.space)
        space = space if discount is None else space.replace(discount=discount)
        return MeshStage(Locale.of(cast(BasisFit, fit), space, initial, is_transfer))
    rewards, given = fit.rewards(), cast(Labels | Values | None, initial)
    problem = cast(TabularSpace, mdp or rewards.problem)
    return Stage(
        Scene(rewards, problem, opening(problem, given) if is_transfer else start(fit, given))
    )


def announced[Kind: Outcomes](outcomes: Kind) -> Kind:
    for trouble in outcomes.trouble:
        warn(trouble, FitWarning)
    return outcomes


def evaluated(
    fit: Fit,
    policy: PolicyOrFunction | None,
    baseline: PolicyOrFunction | None,
    initial: Initial,
    draws: int | None,
    compared: bool,
) -> PolicyValue:
    stage, ask = staged(fit, initial), partial(_evaluation, policy, baseline, compared)
    n_draws = draws_to_solve(stage.scene.rewards, draws, ask(stage.scene).is_linear)
    return announced(PolicyValue(fit, stage.study(ask, n_draws)))


def _evaluation(
    policy: PolicyOrFunction | None, baseline: PolicyOrFunction | None, compared: bool, scene: Scene
) -> Evaluation:
    own, other = (
        None if each is None else _ending_policy(scene.problem, cast(PolicyLike, each), name)
        for each, name in ((policy, "policy"), (baseline, "baseline"))
    )
    return Evaluation(own, other, scene.start, compared)


def _judged(
    stage: Stage, table: np.ndarray, n_draws: int, second_half: bool = False
) -> Study[Evaluation]:
    """A new policy over the scene's states, against the logged behaviour."""
    policy = stage.policy(table)

    def ask(scene: Scene) -> Evaluation:
        own = (
            scene.problem.policy_array(cast(PolicyLike, policy), "policy")
            if callable(policy)
            else table
        )
        return Evaluation(own, None, scene.start, True)

    return stage.study(ask, n_draws, second_half)


def _ending_policy(problem: TabularSpace, given: PolicyLike, name: str) -> np.ndarray:
    if problem.horizon is not None:
        return unrolled(problem, step_policy(problem, given, name))
    policy = problem.policy_array(given, name)
    if problem.discount == 1 and len(trapped := problem.never_ending(policy > 0)):
        raise InputError(
            f"At a discount of 1, `{name}` has no finite value, because it never ends the episode "
            f"from the states {listing(trapped)}. Give it a way out of each."
        )
    return policy


def improved(
    fit: Fit,
    regularization: float | None,
    max_ratio: float | None,
    entropy: bool,
    initial: Initial,
    draws: int | None,
) -> Improvement:
    require_endless(fit.space, "`improve_policy`")
    stage = staged(fit, initial)
    rewards, _, first, *_ = stage.scene
    n_draws, counts = draws_to_solve(rewards, draws), rewards.counts
    if not counts.any():
        raise InputError(
            "`improve_policy` keeps to what a log covers, and this posterior has no log. Use "
            "`fit`, or judge a policy of your own with `compare_policies`."
        )
    if not counts[first > 0].any():
        raise InputError("The log shows no choice in any `initial` state. Give a logged one.")
    if regularization is None:
        regularization = default_regularization(counts, fit.space.temperature)
    found = improve(rewards, first, regularization, max_ratio)
    better = Improvement(
        fit,
        _judged(stage, found.solution.policy, n_draws),
        stage,
        found,
        entropy=bool(entropy),
        regularization=regularization,
        max_ratio=max_ratio,
    )
    return announced(better)


def planned(fit: Fit, risk: float | None, initial: Initial, draws: int | None) -> PlannedPolicy:
    stage = staged(fit, initial)
    rewards, _, first, *_ = stage.scene
    n_draws = draws_to_solve(rewards, draws)
    if risk is not None:
        check_risk(risk, "risk")
        needed = 2 * max(math.ceil(1 / risk), FEWEST_DRAWS)
        if draws is None:
            # Each half gets as many as any other question would.
            n_draws = min(max(2 * n_draws, needed), rewards.n_draws)
        if n_draws < needed:
            raise InputError(
                f"A `risk` of {risk:g} takes at least {needed:,} draws, half to make the plan and "
                f"half to judge it, but there are {n_draws:,}. Raise `draws`."
            )
        rewards, n_draws = EveryOther(rewards, 0), n_draws // 2
    found = plan(rewards, first, risk, n_draws)
    study = _judged(stage, found.policy, n_draws, second_half=risk is not None)
    return announced(PlannedPolicy(fit, study, stage, found, risk))


def start(fit: Fit, initial: Labels | Values | None) -> np.ndarray:
    """By default the episodes' first states, or failing that the logged ones, or all alike."""
    rewards = fit.rewards()
    problem, live = rewards.problem, ~rewards.problem.is_terminal
    if initial is None and problem.horizon is not None and fit.demos is not None:
        return logged_entries(problem, fit.demos)
    if initial is None and fit.demos is not None:
        first = fit.demos.initial_counts(problem)
        is_usable = first is not None and first[live].any()
        initial = (first if is_usable else rewards.counts.sum(axis=1)) * live
    return opening(problem, initial)


def opening(problem: TabularSpace, initial: Labels | Values | None) -> np.ndarray:
    """The chance of starting in each state, or under a horizon in each at each step."""
    later = ((problem.horizon or 1) - 1) * problem.n_states
    return np.pad(start_probabilities(problem, initial), (0, later))


def draws_to_solve(
    rewards: DrawnRewards, draws: int | None, is_linear: bool = False, other_pairs: int = 0
) -> int:
    """Unless the question `is_linear` in the reward, each draw is solved for several people.

    `other_pairs` is the size of any other problem that is solved too.
    """
    most = rewards.n_draws
    if draws is None:
        affordable = SOLVED_PAIRS // max(rewards.cost, other_pairs)
        if is_linear or rewards.cubature is None:
            return min(most, max(affordable, FEWEST_DEFAULT_DRAWS))
        affordable = max(affordable // rewards.cubature.n_points, FEWEST_POPULATION_DRAWS)
        return min(most, affordable, MOST_POPULATION_DRAWS)
    return checked_draws(draws, most)


def checked_draws(draws: int, most: int) -> int:
    require_count(draws, "draws", FEWEST_DRAWS)
    if draws > most:
        raise InputError(f"`draws` is {draws:,}, but the fit has {most:,}. Fit with more.")
    return int(draws)

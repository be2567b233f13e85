"""From a log, or a known policy, to a posterior over rewards."""

from collections.abc import Sequence
from dataclasses import replace

from bayes_irl.data.argument_types import (
    CoefficientPrior,
    Distribution,
    FeatureSet,
    PolicyOrFunction,
    States,
)
from bayes_irl.data.checking import type_checked
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.preferences import Preferences
from bayes_irl.engines.basis_fit import BasisFit
from bayes_irl.engines.compared_fit import ComparedFit
from bayes_irl.engines.fit import Fit
from bayes_irl.engines.layered_fit import LayeredFit
from bayes_irl.engines.league_fit import LeagueFit
from bayes_irl.engines.settings import Method, Settings
from bayes_irl.engines.tabular_fit import TabularFit
from bayes_irl.engines.tabular_two_step import listed_log_policy
from bayes_irl.engines.tasks_fit import TasksFit
from bayes_irl.errors import FitWarning, InputError, warn
from bayes_irl.front.posterior import Posterior
from bayes_irl.front.preferences import compared_task, with_verdicts
from bayes_irl.model.chances import GivenLapse
from bayes_irl.model.likelihoods import Choices, KnownPolicy
from bayes_irl.model.model import Model, ModelTask
from bayes_irl.model.terms.noise import Residual
from bayes_irl.model.terms.people import GivenPeople, People
from bayes_irl.model.terms.random_effects import RandomEffects
from bayes_irl.spaces.basis.known import GivenPolicy
from bayes_irl.spaces.basis.space import ContinuousMDP
from bayes_irl.spaces.routes.space import RouteSpace
from bayes_irl.spaces.space import Space, require_endless
from bayes_irl.spaces.tabular.comparisons import ComparedSpace
from bayes_irl.spaces.tabular.formula_features import formula_features
from bayes_irl.spaces.tabular.space import TabularSpace
from bayes_irl.spaces.tabular.tasks import TaskSpace

LEARNT = Residual()


@type_checked
def fit(
    demos: Demonstrations | None,
    mdp: TabularSpace | ContinuousMDP | RouteSpace,
    features: FeatureSet | None = None,
    *,
    formula: str | None = None,
    preferences: Preferences | None = None,
    method: Method = "closed_form",
    residual: Residual | None = LEARNT,
    people: GivenPeople = "auto",
    lapse: GivenLapse = "auto",
    discount_prior: Distribution | None = None,
    terms: Sequence[RandomEffects] = (),
    coefficient_prior: CoefficientPrior | None = None,
    potential_prior: Distribution | None = None,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 0,
    progress: bool = True,
) -> Posterior:
    """The posterior over the reward behind a log of choices.

    Args:
        demos: The log. With `preferences` it may be None.
        mdp: The dynamics, discount and temperature.
        features: Names mapped to features, each (S, A), (S,) or labelled; or a table of them.
            With a `ContinuousMDP` each is a function from states (n, d) to (n, A) or (n,).
        formula: Makes the features from the columns of `features`, and from "state" and "action",
            as in "cost + wear:C(action)". It needs a finite `mdp`.
        preferences: Comparisons between stretches of behaviour in a finite `mdp`.
        method: "closed_form", or "nuts" to sample the same model.
        residual: The reward that the features leave unexplained. None says that there is none.
        people: How people's coefficients differ, as a `People`. None says that they do not.
            "auto" learns a spread wherever it could move a band, unless `residual` is None.
        lapse: The chance that a choice is made uniformly at random: a number, or a NumPyro prior.
            "auto" learns it wherever it could move a band, unless `residual` is None.
        discount_prior: A NumPyro distribution, such as `Beta(18, 2)`. With it the discount is
            learnt, and the one in `mdp` is not used.
        terms: Further parts of the reward, of your own making.
        coefficient_prior: A NumPyro distribution in the reward's units, or a dict of them by
            feature. The closed form needs a Gaussian. None takes a weak default.
        potential_prior: A NumPyro Gaussian over the states. None is too wide to matter.
        draws: How many draws to make, for each of the `chains` under NUTS.
        chains: How many chains NUTS runs.
        seed: One seed gives one result.
        progress: Whether long work shows a progress bar.

    Any trouble is raised as a `FitWarning`, printed with the result and kept in `.trouble`.

    >>> import bayes_irl as birl
    >>> world = birl.datasets.gridworld(size=6)
    >>> table = birl.fit(world.demos, world.mdp, world.features).summary("coefficients")
    >>> bool(table.loc["mud", "upper"] < 0 < table.loc["orchard", "lower"])
    True
    """
    settings = Settings.checked(method, draws, chains, seed, progress)
    if formula is not None:
        if not isinstance(mdp, TabularSpace):
            raise InputError("`formula` needs a finite MDP. Give the features themselves.")
        features = formula_features(mdp, features, formula)
    if preferences is not None:
        if not isinstance(mdp, TabularSpace):
            raise InputError("`preferences` needs a finite MDP. Bin the states with `bins`.")
        task, features, terms = compared_task(demos, mdp, features, terms, preferences)
    elif demos is None:
        raise InputError("fit: `demos` must be Demonstrations, unless there are `preferences`.")
    else:
        task = ModelTask(mdp, Choices(demos))
        if isinstance(mdp, RouteSpace):
            residual, people, lapse = _for_routes(demos, residual, people, lapse)
    priors = coefficient_prior, potential_prior
    model = Model.build(task, features, residual, *priors, terms, people, lapse, discount_prior)
    if preferences is not None:
        model = with_verdicts(model, preferences, demos is not None)
    return fitted(LeagueFit.with_schedule(model), settings)


@type_checked
def condition_on_policy(
    policy: PolicyOrFunction,
    mdp: TabularSpace | ContinuousMDP,
    features: FeatureSet | None = None,
    *,
    states: Demonstrations | States | None = None,
    method: Method = "closed_form",
    residual: Residual | None = LEARNT,
    terms: Sequence[RandomEffects] = (),
    coefficient_prior: CoefficientPrior | None = None,
    potential_prior: Distribution | None = None,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 0,
    progress: bool = True,
) -> Posterior:
    """The posterior over the reward, given a policy (S, A) that is known exactly.

    With `Residual(state=0, action=1)` it is the Gaussian posterior of the IRL paper's section 5.
    The keywords are those of `fit`. Given a *fitted* policy its bands are too narrow, since they
    leave out that policy's own error: use `fit` on the log instead.

    With a `ContinuousMDP`, `policy` is a function from states (n, d) to (n, A), and `states` are as
    in `least_squares_reward`.

    >>> import bayes_irl as birl
    >>> world = birl.datasets.gridworld(size=4)
    >>> paper = birl.Residual(state=0, action=1)
    >>> reward = birl.condition_on_policy(world.policy, world.mdp, residual=paper).summary("reward")
    >>> bool((reward["sd"] - reward["sd_floor"]).abs().max() < 1e-8)
    True
    """
    settings = Settings.checked(method, draws, chains, seed, progress)
    require_endless(mdp, "`condition_on_policy`")
    if isinstance(mdp, ContinuousMDP):
        log_policy, visits, log = GivenPolicy.of(policy, mdp, states)
        task = ModelTask(mdp, KnownPolicy(log_policy(log.choices.states), visits))
    else:
        task = ModelTask(mdp, KnownPolicy(listed_log_policy(policy, mdp, states)))
    model = Model.build(task, features, residual, coefficient_prior, potential_prior, terms)
    return fitted(model, settings)


def _for_routes(
    trips: Demonstrations, residual: Residual | None, people: GivenPeople, lapse: GivenLapse
) -> tuple[Residual | None, GivenPeople, GivenLapse]:
    """A trip is too short to be a person of its own, so people differ only if they are named."""
    if lapse not in ("auto", 0, None):
        raise InputError("Route choice has no lapses. Leave `lapse` out.")
    if residual is not None:
        if residual.anchor is not None or residual.smooth not in (None, 0):
            raise InputError("The residual of a network takes no `anchor`, and no `smooth` term.")
        residual = replace(residual, smooth=0)
    if people == "auto":
        people = People() if trips.to_log().person is not None and trips.n_people > 1 else None
    return residual, people, 0


def fit_class(space: Space) -> type[Fit]:
    """The kind of fit whose linear algebra suits a space."""
    if isinstance(space, ComparedSpace):
        return ComparedFit
    if space.layers is not None:
        return TasksFit if isinstance(space, TaskSpace) else LayeredFit
    return BasisFit if isinstance(space, ContinuousMDP) else TabularFit


def announced(result: Fit) -> Posterior:
    """The posterior, with a warning of each trouble."""
    posterior = Posterior(result.face)
    for trouble in posterior.trouble:
        warn(trouble, FitWarning)
    return posterior


def fitted(model: Model, settings: Settings) -> Posterior:
    """By the engine that suits the model's space."""
    if settings.method == "closed_form" and not model.coefficients.is_gaussian:
        raise InputError(
            "The closed form needs a Normal or MultivariateNormal `coefficient_prior`, but it is "
            f'{model.coefficients.prior.description}. Use `method="nuts"`, which takes any.'
        )
    kind = LeagueFit if LeagueFit.suits(model, settings) else fit_class(model.task.space)
    return announced(kind.run(model, settings))

"""From a log, or a known policy, to a posterior over rewards."""

from typing import Any

import numpy as np

from bayes_irl.data.argument_types import ArrayLike, Distribution, FeatureSet, PolicyLike
from bayes_irl.data.checking import type_checked
from bayes_irl.data.demonstrations import Demonstrations, require_demonstrations
from bayes_irl.data.features import Features, align_features
from bayes_irl.engines.closed_form.tabular.model import TabularModel, resolve_priors
from bayes_irl.engines.run import run_engine
from bayes_irl.errors import FitWarning, InputError, warn
from bayes_irl.front.arguments import check_engine, require_mdp
from bayes_irl.front.continuous_fit import fit_continuous
from bayes_irl.front.policy import log_of_policy
from bayes_irl.front.posterior import Posterior
from bayes_irl.model.priors import Residual
from bayes_irl.results.fitted import Fitted
from bayes_irl.spaces.basis.space import ContinuousMDP
from bayes_irl.spaces.tabular.process import Process
from bayes_irl.spaces.tabular.space import TabularSpace

LEARNT = Residual()


@type_checked
def fit(
    demos: Demonstrations,
    mdp: TabularSpace | ContinuousMDP,
    features: FeatureSet | None = None,
    *,
    method: str = "closed_form",
    residual: Residual | None = LEARNT,
    coefficient_prior: Distribution | None = None,
    potential_prior: Distribution | None = None,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 0,
    progress: bool = True,
) -> Posterior:
    """The posterior over the reward behind a log of choices.

    Args:
        demos: The log.
        mdp: The dynamics, discount and temperature.
        features: Names mapped to features, each (S, A), (S,) or labelled; or a table of them.
            With a `ContinuousMDP` each is a function from states (n, d) to (n, A) or (n,).
        method: "closed_form", or "nuts" to sample the same model.
        residual: The reward that the features leave unexplained. None says that there is none.
        coefficient_prior, potential_prior: NumPyro Gaussians in the reward's units, over the
            features and the states. None takes a weak default.
        draws: How many draws to make, for each of the `chains` under NUTS.
        seed: One seed gives one result.
        progress: Whether long work shows a progress bar.

    Any trouble is raised as a `FitWarning`, printed with the result and kept in `.trouble`.

    >>> import bayes_irl as birl
    >>> world = birl.datasets.gridworld(size=6)
    >>> table = birl.fit(world.demos, world.mdp, world.features).summary("coefficients")
    >>> bool(table.loc["mud", "upper"] < 0 < table.loc["orchard", "lower"])
    True
    """
    check_engine(method, draws, chains, seed)
    if isinstance(mdp, ContinuousMDP):
        settings = (residual, coefficient_prior, potential_prior, draws, chains, seed, progress)
        return announced(fit_continuous(demos, mdp, features, method, *settings))
    counts = require_demonstrations(demos).counts(require_mdp(mdp))
    aligned = align_features(features, mdp)
    model = build_model(mdp, aligned, counts, residual, coefficient_prior, potential_prior)
    result = run_engine(model, mdp.temperature, method, draws, chains, seed, progress)
    return announced(Posterior(Fitted(mdp, demos, aligned.names, result, progress)))


@type_checked
def condition_on_policy(
    policy: PolicyLike,
    mdp: TabularSpace,
    features: FeatureSet | None = None,
    *,
    method: str = "closed_form",
    residual: Residual | None = LEARNT,
    coefficient_prior: Distribution | None = None,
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

    >>> import bayes_irl as birl
    >>> world = birl.datasets.gridworld(size=4)
    >>> paper = birl.Residual(state=0, action=1)
    >>> reward = birl.condition_on_policy(world.policy, world.mdp, residual=paper).summary("reward")
    >>> bool(np.allclose(reward["sd"], reward["sd_floor"]))
    True
    """
    check_engine(method, draws, chains, seed)
    log_policy = log_of_policy(policy, require_mdp(mdp))
    aligned, counts = align_features(features, mdp), np.zeros(log_policy.shape)
    model = build_model(
        mdp, aligned, counts, residual, coefficient_prior, potential_prior, log_policy
    )
    if method == "nuts" and model.features_only:
        raise InputError(
            "A known policy with no residual leaves nothing to sample. Use the closed form."
        )
    result = run_engine(model, mdp.temperature, method, draws, chains, seed, progress)
    return announced(Posterior(Fitted(mdp, None, aligned.names, result, progress)))


@type_checked
def numpyro_model(
    demos: Demonstrations,
    mdp: TabularSpace,
    features: FeatureSet | None = None,
    *,
    residual: Residual | None = LEARNT,
    coefficient_prior: Distribution | None = None,
    potential_prior: Distribution | None = None,
    coefficients: ArrayLike | None = None,
) -> None:
    """The model behind `fit`, to run under any NumPyro inference or to call from your own model.

    It samples "coefficients" (K,) and any categories' "category_spread", unless you pass your own
    `coefficients`, and the residual's "state_scale", "action_scale", "state_noise" and
    "action_noise". It records "reward", "policy", "potential" and "residual_scale", and its
    likelihood is the factor "choices". Run it inside `jax.enable_x64(True)`.

    >>> import bayes_irl as birl, jax
    >>> from numpyro import handlers
    >>> world = birl.datasets.gridworld(size=3)
    >>> with jax.enable_x64(True):
    ...     seeded = handlers.seed(birl.numpyro_model, 0)
    ...     trace = handlers.trace(seeded).get_trace(world.demos, world.mdp, world.features)
    >>> trace["policy"]["value"].shape
    (9, 5)
    """
    import jax

    from bayes_irl.engines.numpyro_model import Inputs, choice_model, dynamics_fit

    if not jax.config.jax_enable_x64:
        raise InputError(
            "`numpyro_model` needs 64-bit numbers, and JAX is set to 32. Run your inference inside "
            "`with jax.enable_x64(True):`, or call `numpyro.enable_x64()` first."
        )
    counts = require_demonstrations(demos).counts(require_mdp(mdp))
    aligned = align_features(features, mdp)
    model = build_model(mdp, aligned, counts, residual, coefficient_prior, potential_prior)
    choice_model(Inputs.of(model, mdp.temperature, dynamics_fit(model)), coefficients)


def build_model(
    mdp: TabularSpace,
    features: Features,
    counts: np.ndarray,
    residual: Residual | None,
    coefficient_prior: Any,
    potential_prior: Any,
    known_log_policy: np.ndarray | None = None,
) -> TabularModel:
    priors = resolve_priors(mdp, features, residual, coefficient_prior, potential_prior)
    uncertainty = mdp.uncertainty if mdp.discount > 0 else None
    # A constant moves the potential, so under a prior on that it is no longer idle.
    centring = potential_prior is None
    process = Process.of(mdp)
    return TabularModel(
        process,
        features.values,
        counts,
        priors,
        uncertainty,
        known_log_policy,
        centring,
        features.variable,
    )


def announced(posterior: Posterior) -> Posterior:
    """Warn the caller of the public function of each trouble."""
    for trouble in posterior.trouble:
        warn(trouble, FitWarning)
    return posterior

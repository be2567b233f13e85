"""The model as a part of a user's own NumPyro model, and that model's draws as a posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, cast

import numpy as np

from bayes_irl.data.argument_types import (
    ArrayLike,
    CoefficientPrior,
    Distribution,
    FeatureSet,
    Sampler,
)
from bayes_irl.data.checking import type_checked
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.labels import listing
from bayes_irl.engines.recent import MOST_KEPT
from bayes_irl.engines.settings import Settings
from bayes_irl.engines.sites import Chains
from bayes_irl.errors import InputError
from bayes_irl.front.fit import LEARNT, announced, fit_class
from bayes_irl.front.posterior import Posterior
from bayes_irl.model.chances import Chance, GivenLapse, read_lapse
from bayes_irl.model.likelihoods import Choices
from bayes_irl.model.model import FINGERPRINT, Model, ModelTask
from bayes_irl.model.priors import RootPrior
from bayes_irl.model.terms.noise import Residual
from bayes_irl.model.terms.random_effects import RandomEffects
from bayes_irl.spaces.basis.space import ContinuousMDP
from bayes_irl.spaces.space import Space, require_endless
from bayes_irl.spaces.tabular.space import TabularSpace

if TYPE_CHECKING:
    from bayes_irl.model.numpyro_model import Inputs

# What `from_numpyro` must share with `numpyro_model`, in a fingerprint's order.
SHARED = (
    *("demos", "mdp", "discount", "features", "residual", "terms", "potential_prior"),
    *("lapse", "discount_prior"),
)
# The levels of a learnt chance's prior that a fingerprint holds.
LEVELS = np.array([0.1, 0.5, 0.9])


@type_checked
def numpyro_model(
    demos: Demonstrations,
    mdp: TabularSpace | ContinuousMDP,
    features: FeatureSet | None = None,
    *,
    residual: Residual | None = LEARNT,
    lapse: GivenLapse = None,
    discount_prior: Distribution | None = None,
    terms: Sequence[RandomEffects] = (),
    coefficient_prior: CoefficientPrior | None = None,
    potential_prior: Distribution | None = None,
    coefficients: ArrayLike | None = None,
) -> None:
    """The model behind `fit`, to run under any NumPyro inference or to call from your own model.

    It samples "coefficients" (K,) and any categories' spreads, unless you pass your own
    `coefficients`, and the residual's "state_scale", "action_scale", "state_noise" and
    "action_noise". It records "reward", "policy", "potential" and "residual_scale", and a
    "fingerprint" of its arguments. Its likelihood is the factor "choices". Run it inside
    `jax.enable_x64(True)`. All people share one reward, as under `fit(..., people=None)`.

    Unlike `fit`, it has no lapse and no smooth term by default, and leaves out none that you ask
    for. `Residual(smooth=...)` adds the sites "smooth_scale", "smooth_length" and "smooth_noise".
    A `lapse` that is "auto" or a prior adds "lapse", and a `discount_prior` adds "discount". The
    recorded "policy" is the one that is meant, without the lapses.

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
    import numpyro

    from bayes_irl.model.numpyro_model import reward_model

    if not jax.config.jax_enable_x64:
        raise InputError(
            "`numpyro_model` needs 64-bit numbers, and JAX is set to 32. Run your inference inside "
            "`with jax.enable_x64(True):`, or call `numpyro.enable_x64()` first."
        )
    priors = coefficient_prior, potential_prior
    model = _model(
        ModelTask(mdp, Choices(demos)), features, residual, lapse, discount_prior, terms, *priors
    )
    count = len(model.coefficients)
    if coefficients is not None and (shape := jax.numpy.asarray(coefficients).shape) != (count,):
        raise InputError(f"`coefficients` has shape {shape}, but there are {count} features.")
    numpyro.deterministic(FINGERPRINT, _fingerprint(model))
    reward_model(_inputs(model), coefficients)  # type: ignore[arg-type]


@type_checked
def from_numpyro(
    draws: Sampler | Mapping,
    demos: Demonstrations,
    mdp: TabularSpace | ContinuousMDP,
    features: FeatureSet | None = None,
    *,
    residual: Residual | None = LEARNT,
    lapse: GivenLapse = None,
    discount_prior: Distribution | None = None,
    terms: Sequence[RandomEffects] = (),
    potential_prior: Distribution | None = None,
    prefix: str = "",
    progress: bool = True,
) -> Posterior:
    """The posterior that a model of your own found, where that model calls `numpyro_model`.

    Args:
        draws: A NumPyro `MCMC` that has run, or a dict of sites with the draws first.
        demos: The log, as `numpyro_model` was given it. So are the next seven.
        mdp: The dynamics, discount and temperature.
        features: The features.
        residual: The reward that the features leave unexplained. It has a smooth term only if
            its `smooth` is given.
        lapse: The chance that a choice is made uniformly at random. Unlike in `fit`, there is
            none by default.
        discount_prior: The prior on a learnt discount.
        terms: Further parts of the reward.
        potential_prior: The prior on the potential.
        prefix: What a `handlers.scope` put before the sites' names, such as "north/".
        progress: Whether long work shows a progress bar.

    Summaries, contrasts and counterfactuals come from your draws. Anything that refits knows
    nothing of your extension, and uses the default prior on the coefficients.
    """
    task = ModelTask(mdp, Choices(demos))
    model = _model(task, features, residual, lapse, discount_prior, terms, None, potential_prior)
    default = model.coefficients.prior
    own = RootPrior(default.mean, default.root, "from your own model")
    first = replace(model.coefficients, prior=own, is_gaussian=False)
    model = replace(model, terms=(first, *model.terms[1:]))
    chains = _chains(draws, prefix, _recorded(model) | {FINGERPRINT: (len(SHARED),)})
    # The draws may have been kept in 32 bits.
    same = np.isclose(chains.sites[FINGERPRINT], _fingerprint(model), rtol=1e-6, atol=1e-7).all(
        axis=0
    )
    if others := [f"`{name}`" for name, fine in zip(SHARED, same, strict=True) if not fine]:
        raise InputError(
            f"`draws` were made with different {', '.join(others)}. Pass what `numpyro_model` "
            "was given, with features in the same order."
        )
    count, length = chains.statistics["diverging"].shape
    settings = Settings.checked("nuts", length, count, 0, progress)
    return announced(fit_class(mdp).run(model, settings, chains))


def _model(
    task: ModelTask,
    features: FeatureSet | None,
    residual: Residual | None,
    lapse: GivenLapse,
    discount_prior: Distribution | None,
    terms: Sequence[RandomEffects],
    coefficient_prior: CoefficientPrior | None,
    potential_prior: Distribution | None,
) -> Model:
    """Nothing in it is left to an engine, so that the log cannot change which sites there are."""
    require_endless(task.space, "`numpyro_model`")
    if residual is not None and residual.smooth is None:
        residual = replace(residual, smooth=0.0)
    priors = coefficient_prior, potential_prior
    model = Model.build(task, features, residual, *priors, terms, discount_prior=discount_prior)
    if model.discount is not None:
        space = _at_discount(task.space, model.task.space.discount)
        model = replace(model, tasks=(replace(task, space=space),))
    slips = read_lapse(lapse)
    return replace(model, lapse=slips and replace(slips, is_optional=False))


@lru_cache(MOST_KEPT)
def _at_discount(space: Space, discount: float) -> Space:
    """The same object in each run of the user's model, since a kept fit knows its space by that."""
    return space.replace(discount=discount)


def _fingerprint(model: Model) -> np.ndarray:
    """A number for each of `SHARED`. Unlike a hash, round-off hardly moves it."""
    space, demos = model.task.space, cast(Demonstrations, model.task.likelihood.demos)
    log, moves, features = space.arrays(model.coefficients.features, demos)
    # Scales are in the reward's units, so that another temperature counts against `mdp` alone.
    scales = [-1 if each.fixed is None else each.fixed * space.temperature for each in model.scales]
    columns = [space.arrays(term.features, demos)[2].ravel() for term in model.columns[1:]]
    own, anchor = 2 + (model.smooth is not None), model.noise[1].anchor
    mdp, terms = np.r_[space.temperature, moves], np.concatenate([scales[own:], *columns])
    residual = [0 if anchor is None else 1 + anchor, *scales[:own]]
    discount = 0 if model.discount else space.discount
    priors = model.potential_prior is None, _outline(model.lapse), _outline(model.discount)
    parts = log, mdp, discount, features, residual, terms, *priors
    values = (np.arcsinh(np.ravel(part), dtype=float) for part in parts)
    return np.array([each @ np.cos(np.arange(len(each)) ** 1.5) for each in values])


def _outline(chance: Chance | None) -> np.ndarray | float:
    return 0.0 if chance is None else chance.fixed or chance.logit_quantile(LEVELS)


def _recorded(model: Model) -> dict[str, tuple[int, ...]]:
    """The shape of each site that the model records."""
    import jax
    from numpyro import handlers

    from bayes_irl.model.numpyro_model import recorded, reward_model

    def run(inputs: "Inputs") -> dict[str, jax.Array]:
        return recorded(handlers.trace(handlers.seed(reward_model, 0)).get_trace(inputs))

    with jax.enable_x64(True):
        return {name: each.shape for name, each in jax.eval_shape(run, _inputs(model)).items()}


def _chains(draws: Sampler | Mapping, prefix: str, shapes: dict[str, tuple[int, ...]]) -> Chains:
    found = draws if isinstance(draws, Mapping) else draws.get_samples(True)
    statistics = {} if isinstance(draws, Mapping) else draws.get_extra_fields(True)
    if missing := [prefix + name for name in shapes if prefix + name not in found]:
        raise InputError(
            f"`draws` lacks the sites {listing(missing)}, which `numpyro_model` records. It has "
            f"{listing(found)}. Do not hide them, and name any scope in `prefix`."
        )
    # A dict is one chain.
    drawn = {name: np.asarray(found[prefix + name]) for name in shapes}
    drawn = {name: each[None] if found is draws else each for name, each in drawn.items()}
    size = drawn[FINGERPRINT].shape[:2]
    for name, shape in shapes.items():
        if (values := drawn[name]).shape != (*size, *shape) or not np.isfinite(values).all():
            raise InputError(
                f"`draws`: a chain of {prefix + name!r} must be finite numbers of shape "
                f"{size[1:] + shape}, and its shape is {values.shape[1:]}. Pass one chain after "
                "another in a dict, and what `numpyro_model` was given."
            )
    diverging = np.asarray(statistics.get("diverging", np.zeros(size, bool)))
    sites = {name: np.concatenate(list(each)).astype(float) for name, each in drawn.items()}
    return Chains(sites, {"diverging": diverging})


def _inputs(model: Model) -> "Inputs":
    import jax

    # They may take a fit, which must run now even if the user's model is being compiled.
    with jax.ensure_compile_time_eval():
        return fit_class(model.task.space).numpyro_inputs(model)

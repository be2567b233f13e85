"""Either engine, on a model over listed states."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.engines.closed_form.people.outcome import needs_people, with_people
from bayes_irl.engines.closed_form.people.panel import Panel
from bayes_irl.engines.closed_form.tabular.approximate import fit_closed_form, fit_in_stages
from bayes_irl.engines.closed_form.tabular.mixture import Mixture
from bayes_irl.engines.closed_form.tabular.model import Draws, TabularModel
from bayes_irl.engines.closed_form.tabular.pooled import TabularPooled
from bayes_irl.engines.closed_form.tabular.widening import smooth_of
from bayes_irl.engines.nuts.samples import Result, Samples, kept_room
from bayes_irl.engines.population import Population
from bayes_irl.engines.prior_draws import draw_terms, paying_cycles
from bayes_irl.engines.recent import remembered
from bayes_irl.engines.settings import Settings
from bayes_irl.engines.sites import Chains
from bayes_irl.errors import InputError
from bayes_irl.linalg.threads import one_blas_thread
from bayes_irl.memory import keep_freed_memory, require_memory
from bayes_irl.model.model import Model
from bayes_irl.progress import progress_bar
from bayes_irl.spaces.tabular.bellman import solve_bellman

if TYPE_CHECKING:
    from bayes_irl.model.numpyro_model import Inputs

MOST_FEATURES = 2_000
# Up to here, no product with the features is large enough to gain from BLAS's threads.
MOST_NARROW_FEATURES = 50


def run_tabular(
    source: Model, settings: Settings, given: Chains | None = None
) -> tuple[Result, Population | None]:
    """`given` draws of the model's sites take the place of NUTS's."""
    model = TabularModel.of(source)
    _check_room(model, settings)
    keep_freed_memory()
    is_dense = model.process.method == "dense" or model.n_features > MOST_NARROW_FEATURES
    with (
        nullcontext() if is_dense else one_blas_thread(),
        progress_bar("Fitting", None, "rounds", settings.progress) as bar,
    ):
        fit = partial(fit_in_stages, draws=settings.draws, seed=settings.seed, tick=bar.update)
        stages, outcome = fit(model), None
        if needs_people(source):
            first = TabularPooled(stages, _panel(model), fit)
            outcome = with_people(first, source, settings, bar.update)
            mixture = outcome.pooled.corrected(outcome.correction)
        else:
            mixture = stages.whole()
    if settings.method == "closed_form":
        return mixture, None if outcome is None else outcome.population
    if given is not None:
        return Samples.of(mixture, given, settings.chains, restored=True), None

    import jax

    from bayes_irl.engines.nuts.inputs import tabular_inputs
    from bayes_irl.engines.nuts.people_sampler import sample_people
    from bayes_irl.engines.nuts.sparse_setup import sparse_whitening

    with jax.enable_x64(True):
        inputs = tabular_inputs(mixture.model, mixture, restored=False)
        whitening = sparse_whitening(mixture, inputs)
        chains, population = sample_people(
            inputs, whitening, outcome, source, settings, mixture.tables
        )
    return Samples.of(mixture, chains, settings.chains, restored=False), population


def _panel(model: TabularModel) -> Panel:
    space, demos = model.space, cast(Demonstrations, model.source.task.likelihood.demos)
    pair, _ = demos.check_choices(space.states, space.actions, space.available)
    return Panel.of(demos.to_log(), np.arange(len(pair)), pair, space.available.shape)


def tabular_model_inputs(source: Model) -> Inputs:
    """What `reward_model` takes, for a user's own inference."""
    from bayes_irl.engines.nuts.inputs import tabular_inputs

    model = TabularModel.of(source)
    if source.lapse is not None:
        # Each draw's own takes the place of a learnt one.
        model = model.moved(lapse=source.lapse.fixed or 0.5)
    if model.uncertainty is None and source.smooth is None:
        return tabular_inputs(model, None, restored=True)
    closed_form = _sketch(source)
    model = model.moved(smooth=closed_form.model.smooth, discount=closed_form.model.discount)
    return tabular_inputs(model, closed_form, restored=True)


@remembered
def _sketch(source: Model) -> Mixture:
    """The closed form's Gaussians, with no use for its draws."""
    return fit_closed_form(TabularModel.of(source), draws=0, seed=0)


def draw_prior(mixture: Mixture, draws: int, seed: int, progress: bool) -> Draws:
    """Rewards from the NumPyro model's terms, and the behaviour that each would cause.

    The prior on the potential must be too wide to matter. SciPy solves each reward, since it copes
    with the extreme ones that a weak prior draws.
    """
    import jax

    from bayes_irl.engines.nuts.inputs import tabular_terms

    model, source = mixture.model, mixture.model.source
    if source.smooth is not None and model.smooth is None:
        # Only the log showed the term to be idle.
        model = model.moved(smooth=smooth_of(mixture.heaviest.linearised(model)))
    with jax.enable_x64(True):
        terms = tabular_terms(model)
    coefficients, scales, reward, chances = draw_terms(source, terms, draws, seed)
    reward *= model.process.available[..., None]
    log_policy, potential = np.empty(reward.shape), np.empty((len(reward), draws))
    with progress_bar("Drawing", draws, "draws", progress) as bar:
        for index in range(draws):
            if "discount" in chances:
                model = model.moved(discount=float(chances["discount"][index]))
            with paying_cycles():
                solution = solve_bellman(model.process, reward[..., index])
            log_policy[..., index], potential[:, index] = solution.log_policy, solution.value
            bar.update()
    return Draws(coefficients, scales, reward, log_policy, potential, **chances)


def _check_room(model: TabularModel, settings: Settings) -> None:
    pairs, states, features = model.counts.size, model.process.n_states, model.n_features
    if features > MOST_FEATURES:
        raise InputError(
            f"There are {features:,} features, past the limit of {MOST_FEATURES:,}. Use fewer: the "
            "residual already gives each state and each pair a term of its own."
        )
    require_memory(pairs * (200 + 13 * features), "This fit", "Use fewer states or `features`.")
    require_memory(4 * settings.draws * (features + 4), "This fit", "Lower `draws`.")
    if settings.method != "nuts":
        return
    if model.known_log_policy is not None and model.features_only:
        raise InputError(
            "A known policy with no residual leaves nothing to sample. Use the closed form."
        )
    # Where the states mix globally, the whitening's factors fill in.
    is_filled = model.process.method != "sparse" and not model.features_only
    kept = [pairs, states] + [pairs] * (model.uncertainty is not None)
    require_memory(
        sum(kept_room(settings.n_draws * each) for each in kept) + 30 * states**2 * is_filled,
        "NUTS, which keeps every draw,",
        'Lower `draws` or `chains`, or use `method="closed_form"`.',
    )

"""Either engine, on a model in the latent vector."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from bayes_irl.engines.closed_form.layered.approximate import Approximation
from bayes_irl.engines.closed_form.layered.draws import Diagnosis, Drawn, draw
from bayes_irl.engines.closed_form.layered.lapses import Lapses
from bayes_irl.engines.closed_form.layered.latent import Latent
from bayes_irl.engines.closed_form.layered.pooled import LayeredPooled, Recipes
from bayes_irl.engines.closed_form.layered.problem import LayeredProblem
from bayes_irl.engines.closed_form.layered.sharpness import Sharpness
from bayes_irl.engines.closed_form.people.outcome import needs_people, with_people
from bayes_irl.engines.closed_form.people.panel import Panel
from bayes_irl.engines.population import Population
from bayes_irl.engines.settings import Settings
from bayes_irl.errors import InputError
from bayes_irl.memory import require_memory
from bayes_irl.progress import progress_bar
from bayes_irl.spaces.survey import ChoiceRows, Survey
from bayes_irl.spaces.tabular.space import TabularSpace, require_known_dynamics

# NUTS factorises the latent vector's precision at every step.
MOST_SAMPLED = 1_500


class LayeredResult(NamedTuple):
    drawn: Drawn
    diagnosis: Diagnosis
    population: Population | None
    recipes: Recipes | None
    sampler_statistics: dict[str, np.ndarray]


def run_layered(latent: Latent, survey: Survey, settings: Settings) -> LayeredResult:
    model, outcome, recipes = latent.model, None, None
    _check(latent, settings)
    rows = _where_chosen(survey.sample())
    lapse = 0.0 if model.lapse is None else model.lapse.fixed or 0.0
    problem = LayeredProblem(latent, rows.states, rows.counts, settings.seed, lapse)
    with progress_bar("Fitting", None, "rounds", settings.progress) as bar:
        plain = Approximation.afresh(problem, bar.update)
        sharpness = model.sharpness and Sharpness.of(plain, bar.update)
        lapses = Lapses.of(sharpness.central if sharpness else plain, bar.update)
        if sharpness and lapses.central is not sharpness.central:
            sharpness = Sharpness.of(lapses.central, bar.update)
            lapses = lapses.around(sharpness.central, bar.update)
        if survey.demos is not None and needs_people(model):
            log = survey.demos.to_log()
            panel = Panel.of(log, np.flatnonzero(log.is_choice), rows.pair, rows.counts.shape)
            pooled = LayeredPooled(lapses.central, panel, bar.update, len(lapses.rates) > 0)
            outcome = with_people(pooled, model, settings, bar.update)
            lapses = lapses.around(outcome.pooled.fit, bar.update)
        if sharpness:
            drawn, diagnosis = sharpness.draw(lapses, settings.n_draws, bar.update)
        else:
            drawn, diagnosis = draw(lapses, settings.n_draws)
    population = None if outcome is None else outcome.population
    if outcome is not None and (correction := outcome.correction) is not None:
        drawn.parts[:] += correction.rewards @ correction.at(np.arange(settings.n_draws))
        diagnosis = replace(
            diagnosis,
            mode=diagnosis.mode + correction.coefficients[:, 0],
            log_evidence=diagnosis.log_evidence + correction.log_evidence,
        )
        recipes = None if population is None else outcome.pooled.recipes
    if settings.method == "closed_form":
        return LayeredResult(drawn, diagnosis, population, recipes, {})

    from bayes_irl.engines.nuts.layered_sampler import sample_layered

    drawn, population, statistics = sample_layered(lapses, drawn, outcome, settings)
    return LayeredResult(drawn, diagnosis, population, recipes, statistics)


def _where_chosen(rows: ChoiceRows) -> ChoiceRows:
    """With only the situations that hold a choice."""
    kept, state = np.unique(rows.state, return_inverse=True)
    pair = state * rows.states.available.shape[1] + rows.action
    return rows._replace(states=rows.states.take(kept), pair=pair)


def _check(latent: Latent, settings: Settings) -> None:
    model = latent.model
    given = {"discount_prior": model.discount, "potential_prior": model.potential_prior}
    for name in (name for name, each in given.items() if each is not None):
        raise InputError(
            f"`{name}` needs a log of choices in one endless MDP, and nothing else. Leave it out."
        )
    if (space := model.task.space).horizon is not None:
        require_known_dynamics(cast(TabularSpace, space), "A fit with a `horizon`")
    size = 3 * settings.n_draws * latent.n_parts
    require_memory(size, "This fit, which keeps every draw of the residual,", "Lower `draws`.")
    if settings.method == "nuts" and len(latent) > min(MOST_SAMPLED, latent.layers.most_joint):
        raise InputError(
            f"This model has {len(latent):,} unknowns, which is too many for NUTS. Use "
            '`method="closed_form"`, or `residual=None`.'
        )

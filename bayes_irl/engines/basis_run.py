"""Either engine, on a model over continuous states."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.engines.closed_form.basis import mode
from bayes_irl.engines.closed_form.basis.chances import Chances
from bayes_irl.engines.closed_form.basis.draws import ContinuousDraws, finish_draws
from bayes_irl.engines.closed_form.basis.mixture import Sample
from bayes_irl.engines.closed_form.basis.mode import Peak
from bayes_irl.engines.closed_form.basis.model import on_basis
from bayes_irl.engines.closed_form.basis.policy import SoftmaxPolicy, fit_softmax
from bayes_irl.engines.closed_form.basis.pooled import BasisPooled, corrected
from bayes_irl.engines.closed_form.basis.scales import ScaleSampler
from bayes_irl.engines.closed_form.basis.selection import choose_basis
from bayes_irl.engines.closed_form.people.outcome import Outcome, needs_people, with_people
from bayes_irl.engines.closed_form.people.panel import Panel
from bayes_irl.engines.population import Population
from bayes_irl.engines.recent import remembered
from bayes_irl.engines.settings import Settings
from bayes_irl.engines.sites import Chains
from bayes_irl.memory import require_memory
from bayes_irl.model.model import CHANCES, Model
from bayes_irl.progress import progress_bar
from bayes_irl.spaces.basis.design import Tick
from bayes_irl.spaces.basis.log import ContinuousLog, chosen_by
from bayes_irl.spaces.basis.space import ContinuousMDP

if TYPE_CHECKING:
    from bayes_irl.model.numpyro_model import Inputs

# People are fitted again, once, if allowing for them moves a chance by this much.
PEOPLE_PASSES, SETTLED = 2, 0.02


def run_basis(
    model: Model, log: ContinuousLog, settings: Settings, given: Chains | None = None
) -> tuple[ContinuousDraws, Population | None]:
    """`log` is the model's own. `given` draws of its sites take the place of NUTS's."""
    rng = np.random.default_rng(settings.seed)
    with progress_bar("Fitting", None, "passes", settings.progress) as bar:
        peak, mle = _find_peak(model, log, settings.n_draws, bar.update)
        chances, outcome, population, correction = Chances.learn(peak, model), None, None, None
        if needs_people(model):
            chances, outcome = _with_people(
                chances, model, _panel(model, log), settings, bar.update
            )
            _, population, correction = outcome
        peak, left_out = chances.peak, chances.left_out(settings.n_draws, rng)
        evidence = chances.log_evidence + (correction.log_evidence if correction else 0)
        if correction:
            peak = peak.shifted(correction.coefficients[:, 0])
        if settings.method == "closed_form":
            sample = chances.draw(settings.draws, rng)
            sample = corrected(sample, correction) if correction else sample
            return finish_draws(peak, sample, mle, model, left_out, evidence, rng), population
    chains, population = (given, None) if given else _sample(model, chances, outcome, settings)
    parts = chains.coefficients, *(chains.sites[name] for name in ("reward", "error", "q"))
    coefficients, reward, error, q, scales = (
        x / model.temperature for x in (*parts, chains.scales)
    )
    own = {name: chains.sites[name] for name in chances.paths}
    sample = Sample(coefficients, reward, error, q, scales, own)
    drawn = finish_draws(peak, sample, mle, model, left_out, evidence, rng, chains.statistics)
    return drawn, population


def _with_people(
    chances: Chances, model: Model, panel: Panel, settings: Settings, tick: Callable[[], object]
) -> tuple[Chances, Outcome]:
    """Unlike people pass for lapses, so the chances are learnt again once they are allowed for."""
    start = chances.central
    for _ in range(PEOPLE_PASSES):
        outcome = with_people(BasisPooled(start, panel), model, settings, tick)
        if outcome.population is None:
            return chances if start is chances.central else Chances.learn(start, model), outcome
        found = Chances.learn(outcome.pooled.peak, model)
        old, new = start.linear.model, found.central.linear.model
        if all(abs(old.chance(name) - new.chance(name)) < SETTLED for name in CHANCES):
            break
        start = found.central.refit(replace(new, likelihood=replace(new.likelihood, offset=None)))
    return found, outcome


def _panel(model: Model, log: ContinuousLog) -> Panel:
    demos, choices = cast(Demonstrations, model.task.likelihood.demos), log.choices
    shape = len(choices.actions), choices.n_actions
    return Panel.of(
        demos.to_log(), log.rows, np.arange(shape[0]) * shape[1] + choices.actions, shape
    )


def basis_model_inputs(model: Model) -> Inputs:
    """What `reward_model` takes, for a user's own inference."""
    from bayes_irl.engines.nuts.basis_inputs import basis_inputs

    return basis_inputs(model, sketch(model))


@remembered
def sketch(model: Model) -> Chances:
    demos, mdp = model.task.likelihood.visits, cast(ContinuousMDP, model.task.space)
    assert demos is not None
    log = ContinuousLog.of(demos, mdp)
    return Chances.learn(_find_peak(model, log, 0, lambda count: None)[0], model)


def _find_peak(
    model: Model, log: ContinuousLog, n_draws: int, tick: Tick
) -> tuple[Peak, SoftmaxPolicy]:
    """The posterior's mode, and the maximum-likelihood policy that the search starts from."""
    # The networks, simulated moves and quadrature points define the posterior, so they are the
    # same under every seed. That only picks the draws.
    rng = np.random.default_rng(0)
    choices, known = log.choices, model.task.likelihood.log_policy
    if known is not None:
        choices = choices._replace(actions=chosen_by(np.exp(known), rng))
    plain, guess = choose_basis(choices, cast(ContinuousMDP, model.task.space).basis, rng, tick)
    arrays = on_basis(model, log, plain, rng)
    design = arrays.design
    require_memory(20 * n_draws * design.size, "This fit", "Lower `draws`.")
    mle = fit_softmax(plain, rng, known=known, start=guess)
    logits = mle.logits.reshape(design.n_actions, -1)
    padded = np.pad(logits, [(0, 0), (0, design.basis.size - mle.basis.size)])
    start = np.r_[np.zeros(design.n_features), padded.ravel()]
    del plain, guess  # or their columns would be held beside the design's
    return mode.find_peak(arrays, start, ScaleSampler(arrays.priors, rng)), mle


def _sample(
    model: Model, chances: Chances, outcome: Outcome | None, settings: Settings
) -> tuple[Chains, Population | None]:
    import jax

    from bayes_irl.engines.nuts.basis_inputs import basis_inputs
    from bayes_irl.engines.nuts.dense_whitening import DenseWhitening
    from bayes_irl.engines.nuts.people_sampler import sample_people

    design = chances.central.linear.model.design
    require_memory(
        3 * len(design.choices.states) * design.places.shape[1],
        "NUTS, which holds the basis at every logged state,",
        'Use `method="closed_form"`.',
    )
    with jax.enable_x64(True):
        inputs = basis_inputs(model, chances)
        whitening = DenseWhitening.of(chances.central, inputs)
        tables = {name: path.table for name, path in chances.paths.items()}
        return sample_people(inputs, whitening, outcome, model, settings, tables)

"""`fit` for continuous states."""

from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.engines.closed_form.basis.draws import fit_model
from bayes_irl.engines.closed_form.basis.mode import BasisModel, Peak, Sample
from bayes_irl.engines.closed_form.basis.model import (
    all_moves,
    can_end,
    estimate_dynamics,
    resolve_priors,
    weight_function,
)
from bayes_irl.engines.closed_form.basis.policy import fit_softmax
from bayes_irl.engines.closed_form.basis.selection import SAMPLE_ROWS, choose_basis
from bayes_irl.engines.closed_form.tabular.model import checked_residual
from bayes_irl.front.continuous import ContinuousPosterior
from bayes_irl.memory import require_memory
from bayes_irl.model.priors import Residual
from bayes_irl.progress import progress_bar
from bayes_irl.results.continuous import ContinuousFit
from bayes_irl.results.continuous_refits import Recipe
from bayes_irl.results.continuous_trouble import log_trouble
from bayes_irl.results.printing import describe_engine, describe_scales
from bayes_irl.spaces.basis.design import Design
from bayes_irl.spaces.basis.log import ContinuousLog
from bayes_irl.spaces.basis.space import ContinuousMDP

_SHOWN_STATES = 200


def fit_continuous(
    demos: Demonstrations,
    mdp: ContinuousMDP,
    features: Any,
    method: str,
    residual: Residual | None,
    coefficient_prior: Any,
    potential_prior: Any,
    draws: int,
    chains: int,
    seed: int,
    progress: bool,
) -> ContinuousPosterior:
    log, rng = ContinuousLog.of(demos, mdp), np.random.default_rng(seed)
    names, function = mdp.feature_function(features)
    residual = checked_residual(residual, len(names))
    weights = weight_function(residual.weights, mdp)
    total = draws * (chains if method == "nuts" else 1)
    with progress_bar("Fitting", None, "passes", progress) as bar:
        basis = choose_basis(log.choices, mdp.basis, rng, bar.update)
        sample = log.choices.thinned(SAMPLE_ROWS).states
        moves = all_moves(log, mdp, rng)
        levelled = potential_prior is None and not can_end(moves)
        design = Design(
            log.choices, basis.with_features(function, sample), function, bar.update, levelled
        )
        require_memory(20 * total * design.size, "This fit", "Lower `draws`.")
        priors = resolve_priors(design, mdp, moves, residual, coefficient_prior, potential_prior)
        model = BasisModel(design, estimate_dynamics(log, mdp, moves, design, rng), priors)
        mle = fit_softmax(Design(log.choices, basis, tick=bar.update), rng)
        sampler = partial(_sample, chains, draws, seed, bar) if method == "nuts" else None
        result = fit_model(model, mle, weights, draws, rng, sampler)

    scales = describe_scales(*priors.scales)
    settings = {
        "Coefficient prior": priors.coefficients.description,
        "Potential prior": priors.potential_description,
        "Residual scales": scales if result.residual_scale.any() else "none",
        "Method": describe_engine(method, chains, draws, seed),
    }
    states, actions, counts, *_ = log.choices
    shown = np.unique(log.choices.thinned(_SHOWN_STATES).states, axis=0)
    action_counts = np.bincount(actions, counts, mdp.n_actions)
    trouble, whole = log_trouble(log, mdp, basis), np.flatnonzero((states % 1 == 0).all(axis=0))
    fit = ContinuousFit(
        mdp, log.columns, shown, action_counts, names, function, result, trouble, whole.tolist()
    )
    recipe = Recipe(residual, coefficient_prior, potential_prior, priors, draws, seed, progress)
    return ContinuousPosterior(fit, demos, features, residual.weights, settings, recipe)


def _sample(
    chains: int, draws: int, seed: int, fitting: tqdm, peak: Peak
) -> tuple[Sample, dict[str, np.ndarray]]:
    from bayes_irl.engines.nuts.basis import sample_nuts
    from bayes_irl.engines.nuts.chains import WARMUP

    design = peak.linear.model.design
    require_memory(
        3 * len(design.choices.states) * design.places.shape[1],
        "NUTS, which holds the basis at every logged state,",
        'Use `method="closed_form"`.',
    )
    progress = not fitting.disable
    fitting.close()
    with progress_bar("Sampling", WARMUP + draws, "draws", progress) as bar:
        return sample_nuts(peak, chains, draws, seed, bar.update)

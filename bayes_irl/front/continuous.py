"""`fit` and its `Posterior`, for continuous states."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd
from tqdm import tqdm

from bayes_irl.errors import InputError
from bayes_irl.front.continuous_policy import (
    ContinuousPolicy,
    ContinuousReward,
    continuous_least_squares,
)
from bayes_irl.front.posterior import Posterior
from bayes_irl.inference.continuous.closed_form import Model, Peak, Sample
from bayes_irl.inference.continuous.design import Design
from bayes_irl.inference.continuous.fitted import fit_model
from bayes_irl.inference.continuous.model import estimate_dynamics, resolve_priors, weight_function
from bayes_irl.inference.continuous.policy import choose_basis, fit_softmax
from bayes_irl.inference.model import checked_residual
from bayes_irl.inference.priors import Residual
from bayes_irl.numerics.memory import require_memory
from bayes_irl.numerics.progress import progress_bar
from bayes_irl.problem.continuous import ContinuousMDP
from bayes_irl.problem.continuous_log import ContinuousLog, thin
from bayes_irl.problem.demonstrations import Demonstrations
from bayes_irl.problem.labels import listing
from bayes_irl.results.continuous import ContinuousFit
from bayes_irl.results.printing import lay_out

if TYPE_CHECKING:
    import xarray as xr

_SHOWN_STATES = 200


class ContinuousPosterior(Posterior):
    """The posterior from `fit` with a `ContinuousMDP`. It can be read at any states.

    >>> import bayes_irl as birl
    >>> rng = np.random.default_rng(0)
    >>> price = rng.uniform(0, 4, 500)
    >>> frame = pd.DataFrame({"price": price, "action": rng.logistic(size=500) < 2 - price})
    >>> mdp = birl.ContinuousMDP([False, True], discount=0)
    >>> posterior = birl.fit(birl.Demonstrations(frame, state="price"), mdp)
    >>> posterior.summary("policy", states=[0.5, 3.5])["mean"].round(1).tolist()
    [0.2, 0.8, 0.8, 0.2]
    """

    def __init__(
        self,
        fit: ContinuousFit,
        demos: Demonstrations,
        features: Mapping | None,
        weights: Any,
        settings: dict[str, str],
    ) -> None:
        self._fit, self._demos, self._settings = fit, demos, settings
        self._features, self._weights = dict(features or {}), weights

    @property
    def _fitted(self) -> NoReturn:  # type: ignore[override]
        raise InputError("This needs a finite MDP: it is not available for continuous states.")

    @property
    def mdp(self) -> ContinuousMDP:  # type: ignore[override]
        return self._fit.mdp

    @property
    def demos(self) -> Demonstrations:
        return self._demos

    @property
    def features(self) -> dict:  # type: ignore[override]
        return self._features

    @property
    def method(self) -> str:
        return "nuts" if self._fit.result.statistics else "closed_form"

    @cached_property
    def trouble(self) -> list[str]:
        return self._fit.trouble()

    @property
    def mle_policy(self) -> ContinuousPolicy:  # type: ignore[override]
        """The penalised maximum-likelihood policy, a function from states to probabilities."""
        fit = self._fit
        return ContinuousPolicy(fit.result.mle, self._demos, fit.columns, fit.mdp.actions)

    @cached_property
    def least_squares(self) -> ContinuousReward:  # type: ignore[override]
        """Algorithm 1's point estimate from `mle_policy`."""
        return continuous_least_squares(self.mle_policy, self.mdp, self._features, self._weights, 0)

    def summary(
        self, name: str = "coefficients", prob: float = 0.9, *, states: Any = None
    ) -> pd.DataFrame:
        """As `Posterior.summary`, at `states`: an array (n, d) or a table with the state columns.

        Without `states` it takes up to 200 of the logged ones. `name` may also be
        "least_squares_coefficients": those of the features in the least-squares reward.
        """
        return self._fit.summary(name, prob, states)

    @cached_property
    def draws(self) -> "xr.DataTree":
        """The draws as ArviZ data, at up to 200 of the logged states."""
        return self._fit.tree(None)

    def draws_at(self, states: Any) -> "xr.DataTree":
        """The draws as ArviZ data, at `states`: an array (n, d) or a table."""
        return self._fit.tree(states)

    def score(self, demos: Demonstrations) -> float:
        """The mean log predictive probability of the choices in `demos`. Higher is better."""
        log = ContinuousLog.of(demos, self.mdp)
        states, actions, counts, *_ = log.choices
        if len(log.columns) > 1 or len(self._fit.columns) > 1:
            states = self._fit.states(pd.DataFrame(states, columns=log.columns))
        blocks = self._fit.blocks(len(states))
        policy = np.vstack([self._fit.values("policy", states[b]).mean(axis=2) for b in blocks])
        return float(np.average(np.log(policy[np.arange(len(states)), actions]), weights=counts))

    def __repr__(self) -> str:
        fit, demos, mdp = self._fit, self._demos, self.mdp
        episodes = f" in {demos.n_episodes:,} episodes" if demos.n_episodes else ""
        facts = {
            "Data": f"{demos.n_choices:,} choices{episodes}, at {listing(fit.columns)}",
            "Problem": mdp.describe(),
            "Basis": fit.describe_basis(),
        }
        tables = {}
        if len(fit.feature_names):
            tables["Coefficients, with 90% bands"] = self.summary("coefficients")
        if fit.result.residual_scale.any():
            title = "Residual scales: the reward that the features leave unexplained"
            tables[title] = self.summary("residual_scale")
        return lay_out(facts | self._settings, tables, self.trouble)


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
        design = Design(log.choices, basis, function, bar.update)
        require_memory(20 * total * design.size, "This fit", "Lower `draws`.")
        priors = resolve_priors(design, mdp, residual, coefficient_prior, potential_prior)
        model = Model(design, estimate_dynamics(log, mdp, basis, rng), priors)
        mle = fit_softmax(Design(log.choices, basis, tick=bar.update), rng)
        sampler = partial(_sample, chains, draws, seed, bar) if method == "nuts" else None
        result = fit_model(model, mle, weights, draws, rng, sampler)

    state, action = priors.scales
    scales = f"state {state.description}, action {action.description}"
    engine = f"NUTS, {chains} chains of" if method == "nuts" else "closed form,"
    settings = {
        "Coefficient prior": priors.coefficients.description,
        "Potential prior": priors.potential_description,
        "Residual scales": scales if result.residual_scale.any() else "none",
        "Method": f"{engine} {draws:,} draws, seed {seed}",
    }
    states, actions, counts, *_ = log.choices
    shown = np.unique(states[thin(len(states), _SHOWN_STATES)], axis=0)
    action_counts = np.bincount(actions, counts, mdp.n_actions)
    fit = ContinuousFit(mdp, log.columns, shown, action_counts, names, function, result)
    return ContinuousPosterior(fit, demos, features, residual.weights, settings)


def _sample(
    chains: int, draws: int, seed: int, fitting: tqdm, peak: Peak
) -> tuple[Sample, dict[str, np.ndarray]]:
    from bayes_irl.inference.chains import WARMUP
    from bayes_irl.inference.continuous.nuts import sample_nuts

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

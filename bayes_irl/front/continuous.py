"""`fit` and its `Posterior`, for continuous states."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from os import PathLike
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
from bayes_irl.front.examining import TITLE
from bayes_irl.front.posterior import Posterior
from bayes_irl.front.slicing import Slicing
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
from bayes_irl.results.files import checked_path, write_csv
from bayes_irl.results.printing import describe_engine, describe_scales, headline_tables

if TYPE_CHECKING:
    import xarray as xr

    from bayes_irl.results.report.page import Section

_SHOWN_STATES = 200


class ContinuousPosterior(Slicing, Posterior):  # type: ignore[misc]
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
        raise InputError(
            "This needs a finite MDP: it is not available for continuous states. Work from "
            "`draws_at` and `compare_scores`, or fit binned states (`bins`) with `MDP.estimate`."
        )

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
        return float(self.compare_scores(demos).loc["posterior", "score"])

    def compare_scores(self, demos: Demonstrations) -> pd.DataFrame:
        """`score` on held-out `demos`, beside that of the MLE policy and of uniform choice."""
        log = ContinuousLog.of(demos, self.mdp)
        choices = log.choices
        if len(log.columns) > 1 or len(self._fit.columns) > 1:
            states = self._fit.states(pd.DataFrame(choices.states, columns=log.columns))
            choices = choices._replace(states=states)
        return self._fit.score(choices).table()

    def export(
        self,
        path: str | PathLike,
        name: str = "coefficients",
        prob: float = 0.9,
        *,
        states: Any = None,
    ) -> None:
        """Write a `summary` as CSV. A label that looks like a formula gets a leading apostrophe."""
        write_csv(self.summary(name, prob, states=states), path)

    def report(  # type: ignore[override]
        self,
        path: str | PathLike,
        *,
        title: str = TITLE,
        sections: Sequence["Section"] = (),
    ) -> None:
        """Write the findings, slices and maps, and any `sections` of yours, as one HTML file."""
        from bayes_irl.results.report.continuous import write_report
        from bayes_irl.results.report.page import checked_sections

        checked_path(path)
        sections = checked_sections(sections)
        point = self.least_squares.coefficients if self._features else np.empty(0)
        write_report(path, self._slicer, point, self._facts(), self.trouble, title, sections)

    def save(self, path: str | PathLike) -> None:
        """Write everything, the log included, to one netCDF file that `load` reads back.

        Of your Python functions it holds only the values at the default states: see `load`.
        """
        from bayes_irl.front.continuous_storage import Parts, save_continuous

        checked_path(path)
        parts = Parts(self._fit, self._demos, self._features, self._settings, self.least_squares)
        save_continuous(parts, path)

    def _facts(self) -> dict[str, str]:
        facts = {
            "Data": f"{self._demos.describe()}, at {listing(self._fit.columns)}",
            "Problem": self.mdp.describe(),
            "Basis": self._fit.describe_basis(),
        }
        return facts | self._settings

    def _tables(self) -> dict[str, pd.DataFrame]:
        return headline_tables(self.summary, bool(self._features), self._fit.has_residual)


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

    scales = describe_scales(*priors.scales)
    settings = {
        "Coefficient prior": priors.coefficients.description,
        "Potential prior": priors.potential_description,
        "Residual scales": scales if result.residual_scale.any() else "none",
        "Method": describe_engine(method, chains, draws, seed),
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

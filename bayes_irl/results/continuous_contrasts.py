"""Contrasts over continuous states, from the draws."""

from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl.data.labels import listing, show
from bayes_irl.errors import InputError
from bayes_irl.model.priors import GaussianPrior
from bayes_irl.results import contrasts
from bayes_irl.results.continuous import ContinuousFit
from bayes_irl.results.contrasts import MOSTLY_PRIOR, Band, Contrasts, Verdict


class ContinuousContrasts(Contrasts):
    """`prior` is the coefficients', where it is known, and `correlated` describes it otherwise."""

    def __init__(self, fit: ContinuousFit, prior: GaussianPrior | None, correlated: bool) -> None:
        super().__init__(fit.feature_names)
        result = fit.result
        self.fit, self._lacks_correlations = fit, prior is None and correlated
        self._prior_root = (
            np.diag(np.sqrt(result.coefficients.var(axis=0) / result.prior_share))
            if prior is None
            else prior.covariance_root()
        )

    def coefficient_draws(self) -> np.ndarray:
        return self.fit.values("coefficients", self.fit.shown)

    def coefficient_verdict(self, weights: np.ndarray) -> Verdict:
        if self._lacks_correlations and np.count_nonzero(weights) > 1:
            return Verdict(
                "unknown", "A saved file lacks the prior's correlations. Fit again for a verdict."
            )
        # The contrast's variance, split over combinations that prior and posterior both keep apart.
        kept, directions = self._kept_variance
        parts = kept * (weights @ self._prior_root @ directions) ** 2
        if parts[kept > MOSTLY_PRIOR].sum() > MOSTLY_PRIOR * parts.sum():
            return Verdict(
                "prior", "Its band comes mostly from what the data say less about than the prior."
            )
        return contrasts.ONE_SIDED if weights[self._never_varied].any() else contrasts.PINNED

    def state_key(self, state: Any) -> tuple[float, ...]:
        columns = self.fit.columns
        if isinstance(state, Mapping | pd.Series) and all(name in state for name in columns):
            state = [state[name] for name in columns]
        values = np.ravel(state)
        is_real = all(isinstance(each, Real | np.bool) for each in values)
        if not (is_real and len(values) == len(columns) and np.isfinite(values.tolist()).all()):
            raise InputError(
                f"A state needs a finite number for each of {listing(columns)}, not {show(state)}."
            )
        return tuple(map(float, values))

    def over_pairs(self, weights: Any, of: str, prob: float) -> tuple[Band, Verdict]:
        fit, (states, table) = self.fit, self._pair_weights(weights)

        def summed(name: str) -> np.ndarray:
            blocks = fit.blocks(len(states))
            parts = [np.tensordot(table[b], fit.values(name, states[b]), 2) for b in blocks]
            return np.sum(parts, axis=0)

        band = contrasts.band_of_draws(summed(of), prob)
        if of == "policy":
            return band, self._if_inside(states, contrasts.SEEN)
        band["sd_floor"] = min(float(summed("floor").std(ddof=1)), band["sd"])
        if not fit.has_residual:
            return band, self.explained_verdict(fit.features(states), table)
        # With any look ahead, some potential's shaping changes any sum over a few states.
        if fit.mdp.discount or np.abs(table.sum(axis=1)).max() > 1e-9 * np.abs(table).max():
            return band, contrasts.SHAPED
        return band, self._if_inside(states, contrasts.UNSHAPED)

    @cached_property
    def _kept_variance(self) -> tuple[np.ndarray, np.ndarray]:
        """The share of the prior's variance that each direction keeps, where the prior is white."""
        white = np.linalg.solve(self._prior_root, self.fit.result.coefficients.T)
        return np.linalg.eigh(np.atleast_2d(np.cov(white)))

    @cached_property
    def _never_varied(self) -> np.ndarray:
        """(K,) the features that only an action which was never chosen would have changed."""
        values = self.fit.features(self.fit.shown)
        chosen = values[:, self.fit.action_counts > 0]
        return (np.ptp(chosen, axis=(0, 1)) == 0) & (np.ptp(values, axis=(0, 1)) > 0)

    def _pair_weights(self, weights: Any) -> tuple[np.ndarray, np.ndarray]:
        """The distinct states (n, d) that have a weight, and the weights (n, A)."""
        mdp = self.fit.mdp
        labels, actions, values = contrasts.read_pairs(weights, mdp.actions)
        states, rows = np.unique(list(map(self.state_key, labels)), axis=0, return_inverse=True)
        if (ended := mdp.is_terminal(states)).any():
            raise InputError(
                f"The state {show(states[ended][0].tolist())} is terminal, so nothing is chosen or "
                "earned there. Leave it out."
            )
        table = np.zeros((len(states), mdp.n_actions))
        np.add.at(table, (rows, actions), values)
        used = contrasts.checked_weights(table, "weights").any(axis=1)
        return states[used], table[used]

    def _if_inside(self, states: np.ndarray, verdict: Verdict) -> Verdict:
        if not (outside := self.fit.result.basis.gap(states) > 0).any():
            return verdict
        state = show(states[outside][0].tolist())
        note = f"The state {state} lies outside the logged region, so the band is only a guess."
        return Verdict("prior", note)

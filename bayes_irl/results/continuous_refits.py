"""A fit over continuous states, made afresh with something changed. Refits use the closed form."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.engines.closed_form.basis.gaussian import BasisPriors
from bayes_irl.errors import InputError
from bayes_irl.model.priors import GaussianPrior, Residual, ScalePrior, gaussian_prior
from bayes_irl.results.continuous import ContinuousFit
from bayes_irl.results.refits import FEW_DRAWS, stretched
from bayes_irl.results.scores import HeldOut, has_episodes, over_folds
from bayes_irl.spaces.basis.space import ContinuousMDP


@dataclass(frozen=True)
class Recipe:
    """What `fit` was given besides the log, the problem and the features."""

    residual: Residual
    coefficient_prior: Any
    potential_prior: Any
    priors: BasisPriors  # the three above, with the defaults filled in from the whole log
    draws: int
    seed: int
    progress: bool


@dataclass(frozen=True, eq=False)
class Refits:
    """A fit that has not been run yet. `engine` runs it."""

    engine: Callable[[Demonstrations, ContinuousMDP, Recipe], ContinuousFit]
    demos: Demonstrations
    mdp: ContinuousMDP
    recipe: Recipe

    def run(self) -> ContinuousFit:
        return self.engine(self.demos, self.mdp, self.recipe)

    def cross_validate(self, folds: int, seed: int) -> HeldOut:
        """Each fold learns its own basis, dynamics and default priors."""
        recipe, by_episode = replace(self.recipe, draws=FEW_DRAWS), has_episodes(self.demos)

        def score(training: Demonstrations, test: Demonstrations) -> HeldOut:
            try:
                fit = self.engine(training, self.mdp, recipe)
            except InputError as error:
                raise InputError(
                    f"With one of {folds} folds held out, the rest cannot be fitted. {error}"
                ) from error
            return fit.score_log(test, by_episode)

        return over_folds(self.demos.folds(folds, seed), score, recipe.progress)

    def with_discount(self, discount: float) -> "Refits":
        old = self.mdp
        same: dict[str, Any] = {"terminal": old.terminal, "basis": old.basis}
        mdp = ContinuousMDP(old.actions, discount, old.temperature, old.simulator, **same)
        return replace(self, mdp=mdp)

    def with_scales(self, scale: Any) -> "Refits":
        return self._with(residual=replace(self.recipe.residual, state=scale, action=scale))

    def with_wider_prior(self, which: str, factor: float) -> "Refits":
        """Stretch the prior on the "coefficients", the "potential" or the residual's "scales"."""
        recipe, unit = self.recipe, self.mdp.temperature
        if which == "scales":
            state, action = (_scale(stretched(each, factor), unit) for each in recipe.priors.scales)
            return self._with(residual=replace(recipe.residual, state=state, action=action))
        if which == "coefficients":
            return self._with(coefficient_prior=_wider(recipe.priors.coefficients, factor, unit))
        prior = gaussian_prior(recipe.potential_prior, 1, unit, "potential_prior")
        return self._with(potential_prior=_wider(prior, factor, unit))

    def _with(self, **changes: Any) -> "Refits":
        return replace(self, recipe=replace(self.recipe, **changes))


def _wider(prior: GaussianPrior, factor: float, temperature: float) -> Any:
    """A stretched prior as a user would give it to `fit`."""
    import jax
    from numpyro.distributions import MultivariateNormal

    root = factor * temperature * np.tril(prior.covariance_root())
    with jax.enable_x64(True):
        return MultivariateNormal(temperature * prior.mean, scale_tril=root)


def _scale(prior: ScalePrior, temperature: float) -> Any:
    """A scale's prior as a user would give it to `Residual`."""
    if prior.fixed is not None:
        return temperature * prior.fixed
    from numpyro.distributions import Distribution, constraints

    class Tabulated(Distribution):
        support = constraints.positive

        def log_prob(self, value: Any, intermediates: Any = None) -> Any:
            return prior.log_prob(value / temperature) - np.log(temperature)

    return Tabulated()

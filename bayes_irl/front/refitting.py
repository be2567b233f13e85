"""The part of `ContinuousPosterior` that fits it again, to test it."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import Numbers
from bayes_irl.data.arguments import require_count
from bayes_irl.data.checking import type_checked
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.errors import InputError
from bayes_irl.front.examining import Examining
from bayes_irl.results.continuous import ContinuousFit
from bayes_irl.results.continuous_refits import Recipe, Refits
from bayes_irl.results.scores import caveats
from bayes_irl.results.sensitivity import WIDTHS, Sensitivity, continuous_sensitivity
from bayes_irl.results.summaries import check_request
from bayes_irl.spaces.basis.space import ContinuousMDP

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@type_checked
class Refitting:
    """Each refit is a whole new `fit` in closed form. A loaded posterior cannot make one."""

    _fit: ContinuousFit
    _demos: Demonstrations
    _features: dict
    _recipe: Recipe | None

    def cross_validate(self, folds: int = 5, seed: int = 0) -> pd.DataFrame:
        """The table of `compare_scores`, with each fold of episodes predicted from the others.

        A fold's moves are held out with its choices: the basis and the dynamics are learnt anew.
        """
        require_count(seed, "seed", 0)
        table = self._refits.cross_validate(folds, seed).table()
        table.attrs["notes"] = caveats(self._fit.method)
        return table

    def sensitivity(
        self, discounts: Numbers | None = None, prior_widths: Numbers = WIDTHS, prob: float = 0.9
    ) -> Sensitivity:
        """As `Posterior.sensitivity`, with a held-out score in place of the log evidence.

        Each setting takes a fit to the log and one to each half of it. The reward's shift is
        taken over the default states of `summary`.
        """
        return continuous_sensitivity(self._fit, self._refits, discounts, prior_widths, prob)

    def plot_engines(self, other: Examining | None = None, prob: float = 0.9) -> "Figure":
        """The closed form against NUTS. Without `other`, a NUTS fit is refitted in closed form."""
        from bayes_irl.results.plots import canvas, comparisons

        check_request("reward", prob)
        mine = self._fit
        if other is None:
            theirs = self._refits.run() if mine.method == "nuts" else mine
        elif isinstance(other, Refitting) and _are_alike(mine, other._fit):
            theirs = other._fit
        else:
            raise InputError("`other` must be a fit to the same log, actions and features.")
        return canvas.show(comparisons.engine_panels(mine, theirs, prob))

    @cached_property
    def _refits(self) -> Refits:
        if self._recipe is None:
            raise InputError(
                "This needs a new fit, but a saved file holds neither the priors nor the "
                "residual's weights. Call it on `fit(posterior.demos, posterior.mdp, "
                "posterior.features, ...)` with the keywords of the first fit, after passing any "
                "Python functions back to `load`."
            )
        return Refits(self._run, self._demos, self._fit.mdp, self._recipe)

    def _run(self, demos: Demonstrations, mdp: ContinuousMDP, recipe: Recipe) -> ContinuousFit:
        from bayes_irl.front.continuous_fit import fit_continuous

        posterior = fit_continuous(
            demos,
            mdp,
            self._features,
            "closed_form",
            recipe.residual,
            recipe.coefficient_prior,
            recipe.potential_prior,
            recipe.draws,
            chains=1,
            seed=recipe.seed,
            progress=False,
        )
        return posterior._fit


def _are_alike(one: ContinuousFit, other: ContinuousFit) -> bool:
    return (
        np.array_equal(one.shown, other.shown)
        and one.mdp.actions.equals(other.mdp.actions)
        and np.array_equal(one.features(one.shown), other.features(one.shown))
    )

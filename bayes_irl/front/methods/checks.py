"""The methods of `Posterior` that test the model and score its predictions."""

import pandas as pd

from bayes_irl.data.argument_types import FilePath, Frame, Numbers
from bayes_irl.data.arguments import require_count
from bayes_irl.data.checking import type_checked
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.preferences import Preferences
from bayes_irl.errors import InputError
from bayes_irl.front import forecasting, traffic
from bayes_irl.front.methods.forecasts import ForecastMethods
from bayes_irl.results import scores
from bayes_irl.results.checks import Checks
from bayes_irl.results.sensitivity import WIDTHS, Sensitivity, find_sensitivity
from bayes_irl.results.verdicts import Verdicts


@type_checked
class CheckMethods(ForecastMethods):
    _checks: Checks

    def check(self) -> pd.DataFrame:
        """Tests of the model's assumptions: each one's `result`, and its `finding` in words.

        The rows are "features" (is one missing?), "frequencies" (does the model reproduce each
        state's choices, or each region's if states are continuous?) and, for a log with steps,
        "repeats" (do choices depend on more than the state?). One-shot choices and thin logs add
        "shares" (of the alternatives) and "calibration" (along each feature). A log of several
        people or episodes adds "people" (do they differ in ways that the model lacks?).

        A `result` is "passed", "flagged", or "not testable" where the log gives the check no
        power. `passed` is False only for a flag.
        """
        return self._checks.table()

    def score(
        self, demos: Demonstrations | Preferences | Frame | FilePath, *, new_people: bool = False
    ) -> float:
        """The mean log predictive probability of the choices in `demos`. Higher is better.

        Where people differ, those in `demos` are new ones: each counts with the probability of all
        their choices together, averaged over the population. Routes take a table of trips.

        `fit_choices` and `fit_comparisons` take a table in the fitted one's form. Its people are
        known or new as in `predict`.

        For `Preferences` it is per comparison, as a person with the mean coefficients would judge.
        """
        if isinstance(demos, Preferences):
            return Verdicts(self._fit, demos).score()
        return float(self.compare_scores(demos, new_people=new_people).loc["posterior", "score"])

    def compare_scores(
        self, demos: Demonstrations | Frame | FilePath, *, new_people: bool = False
    ) -> pd.DataFrame:
        """`score` on held-out `demos`, beside that of the MLE policy and of uniform choice.

        Scores are in nats per choice. `difference` is from the posterior's, and the standard
        errors treat people as independent, or else episodes, or else choices. The MLE policy knows
        nothing of a table's new occasions, so there it is left out.
        """
        if isinstance(demos, Demonstrations):
            forecasting.require_fitted_occasions(self._fit, demos)
        elif self._fit.model.form is not None:
            return forecasting.scores(self._forecaster, demos, new_people)
        return scores.score_log(self._fit, traffic.as_log(self._fit, demos)).table()

    def cross_validate(self, folds: int = 5, seed: int = 0) -> pd.DataFrame:
        """The table of `compare_scores`, with each fold of people predicted from the others.

        Each fold is refitted in closed form, under the same priors and with people modelled as
        in this fit. With continuous states it learns its own basis and dynamics. A finite MDP's
        estimated dynamics are shared by the folds; `attrs["notes"]` says so where it applies.
        """
        require_count(seed, "seed", 0)
        fit = self._fit.whole
        table = scores.cross_validate(fit, fit.model, folds, seed).table()
        table.attrs["notes"] = scores.caveats(fit)
        return table

    def log_evidence(self) -> float:
        """The log probability of the logged choices under the prior, by Laplace's approximation.

        Of two fits to one log, the difference is the log Bayes factor. It depends on the priors'
        widths, and is rough where `trouble` calls the posterior far from Gaussian.
        """
        if reason := self._fit.why_no_evidence(self._fit.model):
            raise InputError(
                f"The evidence is not available, because {reason}. Given a log, compare fits "
                "with `cross_validate` instead."
            )
        return self._fit.log_evidence()

    def sensitivity(
        self, discounts: Numbers | None = None, prior_widths: Numbers = WIDTHS, prob: float = 0.9
    ) -> Sensitivity:
        """Refit at other `discounts`, and with each prior stretched by each of `prior_widths`.

        The result's `settings` holds each refit's log evidence and how far the estimates moved,
        and `coefficients` their bands. `discounts` defaults to 0.5, 0.9 and 0.99. Where there is
        no evidence, and with continuous states, a held-out score takes its place. The priors of a
        learnt lapse and a learnt discount are among those stretched.
        """
        return find_sensitivity(self._fit.whole, discounts, prior_widths, prob)

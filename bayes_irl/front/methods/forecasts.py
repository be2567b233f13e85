"""The methods of `Posterior` that predict new choices and comparisons."""

from functools import cached_property

import pandas as pd

from bayes_irl.data.argument_types import FilePath, Frame, Label, Labels
from bayes_irl.data.arguments import require_count
from bayes_irl.data.checking import type_checked
from bayes_irl.data.preferences import Preferences
from bayes_irl.data.table import InputTable
from bayes_irl.decisions.forecasts import Forecaster
from bayes_irl.engines.fit import Fit
from bayes_irl.errors import InputError
from bayes_irl.front import forecasting
from bayes_irl.results.verdicts import Verdicts


@type_checked
class ForecastMethods:
    _fit: Fit

    def predict(
        self, table: Frame | FilePath | None = None, prob: float = 0.9, *, new_people: bool = False
    ) -> pd.DataFrame:
        """After `fit_choices`: the probability of each row of a `table`, with its band.

        The table has the fitted one's form, and needs no `chosen`. None is the fitted one. After
        `fit_comparisons` it lists pairs, and the probability is that the first item wins.

        Someone whom the fit knows by name is predicted from their own choices, and anyone else as
        the population's average. Pass `new_people=True` if the table numbers its people afresh.

        >>> import bayes_irl as birl
        >>> games = pd.DataFrame([("bea", "al")] * 32 + [("al", "bea")] * 8, columns=["a", "b"])
        >>> birl.fit_comparisons(games, "a", "b").predict(games[:1])["mean"].round(1).item()
        0.8
        """
        return forecasting.predict(self._forecaster, table, prob, new_people)

    def shares(
        self,
        table: Frame | FilePath | None = None,
        prob: float = 0.9,
        *,
        versus: Frame | FilePath | None = None,
        new_people: bool = False,
    ) -> pd.DataFrame:
        """After `fit_choices`: each alternative's share of the choices in a `table`, with its band.

        Occasions count by their sampling weights, and by how many choose. With a second table in
        `versus`, it is the change from that one. The rest is as in `predict`.
        """
        return forecasting.shares(self._forecaster, table, versus, prob, new_people)

    def elasticities(
        self,
        feature: Label,
        table: Frame | FilePath | None = None,
        prob: float = 0.9,
        *,
        new_people: bool = False,
    ) -> pd.DataFrame:
        """After `fit_choices`: own and cross elasticities of the `shares`, with bands.

        The row (share, changed) is the percentage by which the first alternative's share moves for
        each 1% that the column `feature` rises in the second's rows. It acts through every term of
        a formula. The rest is as in `predict`.
        """
        return forecasting.elasticities(self._forecaster, feature, table, prob, new_people)

    def willingness_to_pay(
        self, price: Label, features: Labels | None = None, prob: float = 0.9
    ) -> pd.DataFrame:
        """What one unit of each of the `features` is worth in units of `price`, as in `ratio`.

        It is negative for what people would pay to avoid. Where a formula bends the price or lets
        it interact, its mean slope over the fitted rows is used. Where people differ, it is for a
        person with the mean coefficients.
        """
        return forecasting.willingness_to_pay(self._fit, price, features, prob)

    def rank_comparisons(
        self, preferences: Preferences, candidates: Frame | None = None, count: int = 10
    ) -> pd.DataFrame:
        """The `count` comparisons that would teach the most about the reward, best first.

        Args:
            preferences: Holds the segments, and needs no comparisons.
            candidates: A table whose columns `first` and `second` name segments. By default every
                pair, or a random 5,000 if there are more.
            count: Each is chosen for what it adds to those before it, so ask them all at once.

        Returns:
            `first` and `second`; `gain`, the share of the variance of the reward (less its mean)
            that the verdict is expected to remove; `bits`, its information if it were asked alone;
            and `prob_first`, the chance that the first wins.
        """
        require_count(count, "count", 1)
        table = None if candidates is None else InputTable(candidates, "the candidates")
        if table is not None and not len(table):
            raise InputError("`candidates` has no rows. Leave it out to rank every pair.")
        pairs = None if table is None else preferences.read_pairs(table, "first", "second")
        return Verdicts(self._fit, preferences).ranking(pairs, count)

    @cached_property
    def _forecaster(self) -> Forecaster:
        return Forecaster(self._fit)

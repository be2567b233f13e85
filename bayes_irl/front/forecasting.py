"""The arguments of `predict`, `shares` and their like, checked and acted on."""

from typing import cast

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import FilePath, Frame, Label, Labels
from bayes_irl.data.choice_table import ChoiceForm
from bayes_irl.data.coding import FeatureCoding
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.labels import product_index
from bayes_irl.data.offers import Offers, TableForm
from bayes_irl.data.table import InputTable
from bayes_irl.decisions.forecasts import Forecaster
from bayes_irl.engines.fit import Fit
from bayes_irl.errors import InputError
from bayes_irl.io.tables import FileOptions, frame_or_file
from bayes_irl.results import contrasts, forecasts
from bayes_irl.results.summaries import check_prob
from bayes_irl.spaces.survey import positions

type GivenTable = Frame | FilePath | None


def predict(
    forecaster: Forecaster, table: GivenTable, prob: float, new_people: bool
) -> pd.DataFrame:
    check_prob(prob)
    fit = forecaster.fit
    offers = _offers(fit, table, "predict")
    return forecasts.predictions(forecaster, offers, new_people, prob)


def shares(
    forecaster: Forecaster, table: GivenTable, versus: GivenTable, prob: float, new_people: bool
) -> pd.DataFrame:
    check_prob(prob)
    _choice_form(fit := forecaster.fit, "`shares`")
    before = None if versus is None else _offers(fit, versus, "shares")
    offers = _offers(fit, table, "shares")
    return forecasts.shares(forecaster, offers, before, new_people, prob)


def elasticities(
    forecaster: Forecaster, feature: Label, table: GivenTable, prob: float, new_people: bool
) -> pd.DataFrame:
    check_prob(prob)
    form = _choice_form(fit := forecaster.fit, "`elasticities`")
    offers = _offers(fit, table, "elasticities")
    slopes, changed = form.slopes(offers, feature, "feature", True), form.inside(offers).any(axis=0)
    return forecasts.elasticities(forecaster, offers, slopes, changed, new_people, prob)


def scores(forecaster: Forecaster, table: Frame | FilePath, new_people: bool) -> pd.DataFrame:
    return forecasts.held_out(forecaster, _offers(forecaster.fit, table, "score", True), new_people)


def willingness_to_pay(
    fit: Fit, price: Label, features: Labels | None, prob: float
) -> pd.DataFrame:
    """The price's worth is the utility's slope in it, averaged over the fitted rows."""
    names, source = fit.feature_names, fit.model.feature_source
    coding = source.coding if isinstance(source, ChoiceForm) else source
    if isinstance(coding, FeatureCoding) and coding.formula is not None:
        slopes = coding.slopes(coding.values, coding.place_of(price, "price"))
        money = np.pad(slopes.mean(axis=0), (0, len(names) - slopes.shape[1]))
    else:
        money = 1.0 * np.isin(range(len(names)), positions([price], names, "feature", "price"))
    wanted = np.flatnonzero(money == 0)
    if features is not None:
        wanted = positions(features, names, "feature", "features")
    if not len(wanted):
        raise InputError("The fit has no feature but the price, so there is nothing to pay for.")
    rows = [contrasts.ratio(fit, np.eye(len(names))[each], -money, prob) for each in wanted]
    return pd.DataFrame(rows).set_axis(names[wanted].rename("feature"))


def require_fitted_occasions(fit: Fit, demos: Demonstrations) -> None:
    """A log has no features, so other occasions under the same numbers would get the wrong ones."""
    if not isinstance(fit.model.form, ChoiceForm):
        return
    assert fit.demos is not None
    states = fit.survey.at()
    try:
        given, fitted = (
            np.bincount(rows.pair, rows.times, states.available.size)
            for rows in map(fit.survey.choices, (demos, fit.demos))
        )
        is_fitted = bool((given <= fitted * (1 + 1e-9)).all())
    except InputError:
        is_fitted = False
    if not is_fitted:
        raise InputError(
            "`demos` holds choices that were not fitted, and a log does not say what was on offer. "
            "Pass the table of those occasions, in the fitted table's form."
        )


def _form(fit: Fit, what: str) -> TableForm:
    if (form := fit.model.form) is None:
        raise InputError(
            f"{what} needs a posterior from `fit_choices` or `fit_comparisons` of version 0.3 or "
            'later. Otherwise use `summary("policy")`, `counterfactual` or `transfer`.'
        )
    return form


def _choice_form(fit: Fit, what: str) -> ChoiceForm:
    if not isinstance(form := _form(fit, what), ChoiceForm):
        raise InputError(f"{what} needs a posterior from `fit_choices`. Use `predict` on pairs.")
    return form


def _offers(fit: Fit, table: GivenTable, what: str, with_choices: bool = False) -> Offers:
    form = _form(fit, f"`{what}`")
    if table is None:
        return _fitted_offers(fit, form)
    frame = frame_or_file(table, form.named, FileOptions(None, form.decimal, form.encoding))
    offers = form.offers(InputTable(frame, "the new table"), with_choices)
    return offers if fit.population is None else offers.dense()


def _fitted_offers(fit: Fit, form: TableForm) -> Offers:
    """Its rows are labelled by occasion and alternative."""
    if not isinstance(form, ChoiceForm):
        raise InputError("`table` must list the pairs, under the fitted table's column names.")
    states, rows, actions = fit.survey.at(), fit.survey.sample(), fit.space.actions
    features = fit.survey.columns(fit.model.coefficients.features, states)
    people = cast(Demonstrations, fit.demos).to_log().people
    person, pairs = np.full(len(features), -1), np.flatnonzero(states.available)
    if people is not None:
        person[rows.state] = rows.person
    occasions = fit.survey.labels(states)
    if occasions.nlevels == 1:
        occasions = occasions.rename("occasion")
    index = product_index([occasions, actions.to_flat_index().rename("alternative")])[pairs]
    # These counts hold any sampling weights already.
    sized = rows.counts, rows.counts.sum(axis=1), np.ones(len(features))
    inputs = cast(FeatureCoding, form.coding).values
    who = people and people.labels, person
    return Offers(actions, states.available, features, *sized, *who, index, pairs, inputs)

"""The report's section on how people differ."""

import numpy as np
import pandas as pd

from bayes_irl.data.display import counted
from bayes_irl.data.wording import joined, label, number, percent, quoted, span
from bayes_irl.engines.fit import Fit
from bayes_irl.engines.population import Population
from bayes_irl.results.people import covariate_meaning
from bayes_irl.results.plots.comparisons import clearest_first
from bayes_irl.results.plots.people import MOST_FEATURES, STRANGERS, people_panels
from bayes_irl.results.report.coefficients import MOST_NAMED, MOST_ROWS, band_columns
from bayes_irl.results.report.page import Figure, Section, Table
from bayes_irl.results.summaries import summarise

# A spread's band never includes 0. One that lies this many sds above it is not the prior's tail.
CLEAR = 3.0
# Of the people: fewer than this on the other side of 0 may be only the Gaussian's tail.
MINORITY = 0.1


def people(fit: Fit) -> Section | None:
    """Without a population, the settings say what was assumed."""
    if (population := fit.population) is None:
        return None
    if population.n_types == 1 and not len(population.varying):
        finding = f"One type predicts held-out people best, so all {_who(fit)} share one reward."
        return Section("People", [finding], findings=[finding])
    spreads, has_types = summarise(fit, "spread"), population.n_types > 1
    sentences = [
        f"The coefficients may differ among the {_who(fit)}. The spread of one is its standard "
        "deviation over the population that they were drawn from."
    ]
    findings = [_on_types(fit)] if has_types else []
    findings += _on_spreads(spreads) + _on_signs(population)
    tables = [_types_table(fit, population)] if has_types else []
    tables.append(Table(band_columns(spreads), "The spread of each coefficient."))
    if "correlation" in fit.rows:
        table, count = summarise(fit, "correlation"), len(population.varying)
        pairs = table[np.triu(np.ones((count, count), bool), 1).ravel()]
        tables.append(_flat(pairs, "features", "The correlations of the coefficients."))
    if "covariate_effects" in fit.rows:
        table = summarise(fit, "covariate_effects")
        heading = ", ".join(map(str, table.index.names))
        caption = f"The covariates: {covariate_meaning(fit)}."
        tables.append(_flat(table[table["sd"] > 0], heading, caption))
    captions = ["Types are numbered from the largest share down."] * has_types
    if len(population.varying):
        captions.append(
            "A density is drawn around the estimated mean, whose own band lies under it. Each "
            "person's estimate is pulled towards that mean, the more so the less their choices "
            "tell. So the estimates lie closer together than the population does."
        )
    if len(spreads) > MOST_FEATURES:
        captions.append(f"These are the {MOST_FEATURES} features that differ most clearly.")
    figure = Figure(people_panels(fit), " ".join(captions))
    return Section("People", [*sentences, " ".join(findings)], [figure], tables, findings)


def _who(fit: Fit) -> str:
    assert fit.demos is not None
    if fit.demos.to_log().person is None:
        return f"{counted(fit.demos.n_people, 'episode')} (each counts as a person)"
    return f"{fit.demos.n_people:,} people"


def _on_types(fit: Fit) -> str:
    shares = fit.band("type_shares").mean
    return f"Fitted as {len(shares)} types, the people split into {joined(map(percent, shares))}."


def _on_spreads(spreads: pd.DataFrame) -> list[str]:
    clarity = spreads["mean"] / spreads["sd"]
    clear = spreads.iloc[np.argsort(-clarity.to_numpy(), kind="stable")[: np.sum(clarity > CLEAR)]]
    if not len(clear):
        return ["The log does not clearly show that people differ. The bands allow that they may."]
    named = [
        f"{number(row.mean, 3 * row.sd)} for {quoted(row.Index)} "
        f"({'90% band ' * (not place)}{span(row.lower, row.upper, 3 * row.sd)})"
        for place, row in enumerate(clear.itertuples())
    ]
    return [
        "People differ. Among them, the coefficient's standard deviation is "
        f"{joined(named, MOST_NAMED)}."
    ]


def _on_signs(population: Population) -> list[str]:
    """The mean's sign need not be everybody's."""
    rng = np.random.default_rng([population.seed, 41])
    means, sds = population.strangers(STRANGERS, rng)
    positive = np.mean(means + sds[:, None] * rng.standard_normal(means.shape) > 0, axis=1)
    is_split = np.quantile(np.minimum(positive, 1 - positive), 0.05, axis=0) > MINORITY
    named = [
        f"for {quoted(name)} in about {percent(share)} of people"
        for name, share in zip(
            population.features[is_split], positive.mean(axis=0)[is_split], strict=True
        )
    ]
    sentence = f"In the fit even the sign differs: it is positive {joined(named, MOST_NAMED)}."
    return [sentence] * bool(named)


def _types_table(fit: Fit, population: Population) -> Table:
    shares = summarise(fit, "type_shares").itertuples()
    cells = [f"{each.mean:.0%} ({each.lower:.0%} to {each.upper:.0%})" for each in shares]
    own = band_columns(summarise(fit, "type_coefficients"))
    by_type = (own["mean"] + " (" + own["90% band"] + ")").to_numpy().reshape(len(cells), -1)
    rows = pd.Index(["share of the people", *map(label, population.features)], name="")
    names = [f"type {each + 1}" for each in range(len(cells))]
    frame = pd.DataFrame(np.vstack([cells, by_type.T]), rows, names)
    return Table(frame, "Each type's share and coefficients, with 90% bands.")


def _flat(table: pd.DataFrame, heading: str, caption: str) -> Table:
    """The clearest rows of a summary over two axes."""
    order = clearest_first(table)
    if len(table) > MOST_ROWS:
        caption += f" These are the {MOST_ROWS} clearest of {len(table):,}."
    shown = band_columns(table.iloc[np.sort(order[:MOST_ROWS])])
    names = [", ".join(map(label, each)) for each in shown.index]
    return Table(shown.set_axis(pd.Index(names, name=heading)), caption)

"""The printed form of a posterior."""

import textwrap
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from bayes_irl.data.display import counted
from bayes_irl.model.priors import ScalePrior
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.summaries import summarise

WIDTH = 100
MOST_ROWS = 30
# The logarithm of a smaller count is mostly that of the smoothing.
FEWEST_CHOICES = 5
COEFFICIENTS = "Coefficients, with 90% bands"
SCALES = "Residual scales: the reward that the features leave unexplained"


def facts(fitted: Fitted) -> dict[str, str]:
    """The data's size, the problem, the priors and the engine, a line for each."""
    problem, priors, result = fitted.problem, fitted.model.priors, fitted.result
    states, data = counted(problem.n_states, "state"), "an exactly known policy"
    if fitted.demos is not None:
        visited = np.count_nonzero(fitted.model.visits)
        data = f"{fitted.demos.describe()}, from {visited:,} of {states}"
    draws = result.n_draws // fitted.chains
    return {
        "Data": data,
        "Problem": (
            f"{states}, {counted(problem.n_actions, 'action')}, discount "
            f"{problem.discount:.10g}, temperature {problem.temperature:g}, "
            f"{'known' if problem.uncertainty is None else 'estimated'} dynamics"
        ),
        "Coefficient prior": priors.coefficients.description,
        "Potential prior": priors.potential.description,
        "Residual scales": describe_scales(*priors.scales) if priors.has_residual else "none",
        "Method": describe_engine(fitted.method, fitted.chains, draws, result.approximation.seed),
    }


def describe_scales(state: ScalePrior, action: ScalePrior) -> str:
    return f"state {state.description}, action {action.description}"


def describe_engine(method: str, chains: int, draws: int, seed: int) -> str:
    engine = f"NUTS, {counted(chains, 'chain')} of" if method == "nuts" else "closed form,"
    return f"{engine} {draws:,} draws, seed {seed}"


def headline_tables(
    summary: Callable[[str], pd.DataFrame], has_features: bool, has_residual: bool
) -> dict[str, pd.DataFrame]:
    """The summaries that a posterior shows unasked, under their titles."""
    parts = (COEFFICIENTS, "coefficients", has_features), (SCALES, "residual_scale", has_residual)
    return {title: summary(name) for title, name, present in parts if present}


def sound_least_squares(fitted: Fitted) -> np.ndarray | None:
    """Algorithm 1's coefficients, or None where thin data would only draw them towards 0.

    They rest on the log frequency of every action in every state, so each must be well counted.
    """
    available = fitted.problem.available
    counts = fitted.model.counts[available & (available.sum(axis=1, keepdims=True) > 1)]
    if fitted.demos is not None and (counts < FEWEST_CHOICES).any():
        return None
    return fitted.least_squares.coefficients


def finite_tables(fitted: Fitted) -> dict[str, pd.DataFrame]:
    """The headline tables, with any sound least-squares estimate beside the coefficients."""
    model, summary = fitted.model, partial(summarise, fitted, prob=0.9)
    tables = headline_tables(summary, model.n_features > 0, model.priors.has_residual)
    if model.n_features and (point := sound_least_squares(fitted)) is not None:
        tables[COEFFICIENTS].insert(5, "least_squares", point)
    return tables


def lay_out(lines: dict[str, str], tables: dict[str, pd.DataFrame], trouble: list[str]) -> str:
    """Facts, then tables under their titles, then the trouble and what to call next."""
    margin = max(map(len, lines)) + 2
    listed = [f"  {name + ':':<{margin}}{text}" for name, text in lines.items()]
    parts = ["\n".join(["Posterior over rewards", *listed])]
    for title, table in tables.items():
        shown = table.rename_axis(None).to_string(
            float_format="{:.4g}".format,
            formatters={"r_hat": "{:.3f}".format, "ess_bulk": "{:.0f}".format},
            max_rows=MOST_ROWS,
        )
        parts.append(f"{title}\n{textwrap.indent(shown, '  ')}")
    items = [
        textwrap.fill(each, WIDTH, initial_indent="  - ", subsequent_indent="    ")
        for each in trouble
    ]
    parts.append("\n".join(["Trouble", *items]) if trouble else "Trouble: none found")
    parts.append('Next: .summary("reward"), .summary("policy"), .draws, .report("report.html")')
    return "\n\n".join(parts)

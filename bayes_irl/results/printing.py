"""The printed form of a posterior."""

import textwrap

import numpy as np
import pandas as pd

from bayes_irl.results.fitted import Fitted
from bayes_irl.results.summaries import summarise

WIDTH = 100
MOST_ROWS = 30


def facts(fitted: Fitted) -> dict[str, str]:
    """The data's size, the problem, the priors and the engine, a line for each."""
    problem, model, demos = fitted.problem, fitted.model, fitted.demos
    data = "an exactly known policy"
    if demos is not None:
        episodes = (
            f" in {count:,} episode{'s' * (count > 1)}" if (count := demos.n_episodes) else ""
        )
        data = (
            f"{demos.n_choices:,} choices{episodes}, from {np.count_nonzero(model.visits):,} of "
            f"{problem.n_states:,} states"
        )
    state, action = model.priors.scales
    residual = f"state {state.description}, action {action.description}"
    draws = fitted.result.n_draws // fitted.chains
    engine = f"NUTS, {fitted.chains} chains of" if fitted.method == "nuts" else "closed form,"
    return {
        "Data": data,
        "Problem": (
            f"{problem.n_states:,} states, {problem.n_actions:,} actions, discount "
            f"{problem.discount:.10g}, temperature {problem.temperature:g}, "
            f"{'known' if problem.uncertainty is None else 'estimated'} dynamics"
        ),
        "Coefficient prior": model.priors.coefficients.description,
        "Potential prior": model.priors.potential.description,
        "Residual scales": residual if model.priors.has_residual else "none",
        "Method": f"{engine} {draws:,} draws, seed {fitted.result.approximation.seed}",
    }


def describe(fitted: Fitted, trouble: list[str]) -> str:
    tables = {}
    if fitted.model.n_features:
        coefficients = summarise(fitted, "coefficients", 0.9)
        coefficients.insert(5, "least_squares", fitted.least_squares.coefficients)
        tables["Coefficients, with 90% bands"] = coefficients
    if fitted.model.priors.has_residual:
        title = "Residual scales: the reward that the features leave unexplained"
        tables[title] = summarise(fitted, "residual_scale", 0.9)
    return lay_out(facts(fitted), tables, trouble)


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

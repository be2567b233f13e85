"""Tables of means and bands, under the user's labels."""

from numbers import Real

import numpy as np
import pandas as pd

from bayes_irl.data.labels import listing
from bayes_irl.engines.closed_form.tabular.marginals import QUANTITIES
from bayes_irl.engines.nuts.samples import Samples
from bayes_irl.errors import InputError
from bayes_irl.linalg.quantiles import Marginals
from bayes_irl.results.convergence import chain_diagnostics
from bayes_irl.results.fitted import TERMS, Fitted


def check_request(name: str, prob: float, names: tuple[str, ...] = QUANTITIES) -> None:
    if name not in names:
        raise InputError(f"There is no summary called {name!r}. Choose from {listing(names)}.")
    if not (isinstance(prob, Real) and 0 < prob < 1):
        raise InputError(f"`prob` must lie between 0 and 1, such as 0.9, but it is {prob!r}.")


def state_index(states: pd.Index) -> pd.Index:
    """The states, named. One of several parts keeps a level for each part."""
    return states if states.nlevels > 1 else states.rename("state")


def pair_index(states: pd.Index, actions: pd.Index) -> pd.MultiIndex:
    """Every (state, action), in the order of the states and then the actions."""
    rows = state_index(states).repeat(len(actions))
    chosen = actions.to_flat_index()[np.tile(np.arange(len(actions)), len(states))]
    levels = [rows.get_level_values(level) for level in range(rows.nlevels)]
    return pd.MultiIndex.from_arrays([*levels, chosen], names=[*rows.names, "action"])


def band_table(band: Marginals, index: pd.Index, **more: np.ndarray) -> pd.DataFrame:
    """The columns `mean`, `sd`, `lower` and `upper`, and any more."""
    columns = {"mean": band.mean, "sd": band.sd, "lower": band.quantiles[0]}
    columns |= {"upper": band.quantiles[1]} | more
    return pd.DataFrame({name: np.ravel(values) for name, values in columns.items()}, index)


def summarise(fitted: Fitted, name: str, prob: float) -> pd.DataFrame:
    check_request(name, prob)
    problem, result = fitted.problem, fitted.result
    band, more = fitted.band(name, prob), {}
    if name == "coefficients":
        index = fitted.feature_names.rename("feature")
        more["mode"] = problem.temperature * result.approximation.mode
    elif name == "residual_scale":
        index = TERMS
    elif name == "potential":
        index = state_index(problem.states)
    else:
        index = pair_index(problem.states, problem.actions)
    if name == "reward":
        more["sd_floor"] = fitted.reward_floor(prob)
    if name == "policy":
        more["mle"] = fitted.mle_policy
    if isinstance(result, Samples):
        more |= chain_diagnostics(fitted.finder.values(name, result.stored), result.chains)
    return band_table(band, index, **more)

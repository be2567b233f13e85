import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import bayes_irl as birl


@pytest.mark.parametrize("person", [None, "person"])
def test_bands_are_those_of_the_coefficients_draws(person):
    rng = np.random.default_rng(3)
    values = rng.normal(size=(300, 3, 2)) + [0, 50]
    tastes = np.repeat(rng.normal([1, -1], 0.7, (30, 2)), 10, axis=0)
    offered = np.arange(3) <= rng.integers(1, 3, (300, 1))
    worth = np.einsum("sak,sk->sa", values, tastes) + rng.gumbel(size=offered.shape)
    occasion, alternative = np.nonzero(offered)
    table = pd.DataFrame(values[offered], columns=["x", "y"]).assign(
        occasion=occasion,
        alternative=alternative,
        person=occasion // 10,
        chosen=np.where(offered, worth, -np.inf).argmax(axis=1)[occasion] == alternative,
    )
    posterior = birl.fit_choices(table, features=["x", "y"], person=person, temperature=2.0)

    drawn = posterior.draws.posterior["coefficients"].values[0]
    reward = np.where(offered[..., None], values @ drawn.T, -np.inf)
    potential = 2 * logsumexp(reward / 2, axis=1)
    expected = {"policy": np.exp((reward - potential[:, None]) / 2), "potential": potential}
    if person:
        expected["reward"] = np.where(offered[..., None], reward, 0)
    for name, draws in expected.items():
        found, flat = posterior.summary(name, 0.8), draws.reshape(-1, len(drawn))
        ends = np.quantile(flat, [0.1, 0.9], axis=1, method="weibull")
        wanted = np.column_stack([flat.mean(axis=1), flat.std(axis=1, ddof=1), *ends])
        np.testing.assert_allclose(found[["mean", "sd", "lower", "upper"]], wanted, atol=1e-9)

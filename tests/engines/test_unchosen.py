"""Actions that were never chosen under estimated dynamics, against quadrature and the truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import log_expit

import bayes_irl as birl
from bayes_irl.engines.closed_form.tabular.unchosen import tilted
from benchmarks.scenarios import Scenario, simulate

COSTLY_ENDINGS = Scenario("masked", 40, 30, 0.99, "prior", "support")


@pytest.mark.parametrize(
    ("mean", "sd", "skewness", "visits"),
    [(-25, 20, -0.86, 30), (-60, 3, 0.0, 5), (4, 2, 0.5, 1), (10, 8, -0.3, 10_000)],
)
def test_the_tilted_moments_match_quadrature(mean, sd, skewness, visits):
    slant = optimize.brentq(lambda each: stats.skewnorm.stats(each, moments="s") - skewness, -9, 9)
    shape, odds = stats.skewnorm(slant), np.linspace(-250, 50, 30_001)
    density = shape.pdf(shape.mean() + shape.std() * (odds - mean) / sd)
    density *= np.exp(visits * log_expit(-odds))
    grid, mass = tilted(*np.array([mean, sd**2, skewness, visits], float)[:, None, None])
    for power in (1, 2):
        expected = np.average(odds**power, weights=density)
        assert np.vdot(mass, grid**power) == pytest.approx(expected, rel=1e-3)


def test_costly_endings_leave_the_policy_covered_and_the_potential_unbiased():
    shares, log_ratios = [], []
    for seed in range(6):
        problem = simulate(COSTLY_ENDINGS, seed)
        posterior = birl.fit(problem.demos, problem.mdp, problem.features, draws=200)
        assert not posterior.trouble
        table, truth = posterior.summary("policy"), problem.truth["policy"].ravel()
        shares.append(table.eval("lower <= @truth <= upper")[(truth > 0) & (truth < 1)].mean())
        true_mdp = simulate(replace(COSTLY_ENDINGS, dynamics="known"), seed).mdp
        value = true_mdp.solve(problem.truth["reward"]).value
        log_ratios.append(np.log(posterior.summary("potential")["mean"].mean() / value.mean()))
    for found, wanted in ((shares, 0.9), (log_ratios, 0.0)):
        assert abs(np.mean(found) - wanted) < 0.03 + 2 * stats.sem(found)


def test_errors_too_skewed_to_match_are_reported():
    problem = simulate(replace(COSTLY_ENDINGS, dynamics="estimated"), 1)
    with pytest.warns(birl.FitWarning, match="dynamics are too uncertain"):
        birl.fit(problem.demos, problem.mdp, problem.features, draws=100)

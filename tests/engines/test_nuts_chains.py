import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, special

import bayes_irl as birl
from bayes_irl.engines.nuts import samples
from bayes_irl.engines.nuts.chains import run_chains
from bayes_irl.engines.nuts.kernel import Target
from bayes_irl.engines.nuts.sparse_root import SparseRoot
from bayes_irl.engines.nuts.warmup import stopping
from bayes_irl.linalg import threads
from bayes_irl.results.convergence import chain_diagnostics
from bayes_irl.spaces.tabular.process import Process


def log_gammas(position, shapes):
    """Each variable is the logarithm of a gamma one, so it is skewed, shifted and scaled."""
    logs = position["logs"]
    return jnp.sum(jnp.exp(logs) - shapes * logs), {"logs": logs}


@pytest.mark.usefixtures("quick_compilation")
def test_chains_sample_a_target_that_is_far_from_standard_normal(monkeypatch):
    shapes = np.array([1.0, 3.0, 400.0])

    def run(draws, count):
        monkeypatch.setattr(threads, "thread_count", lambda: count)
        with jax.enable_x64(True):
            target = Target(log_gammas, (("logs", (3,)),))
            return run_chains(target, shapes, chains=2, draws=draws, seed=0)[0]["logs"]

    logs = run(2000, 2)
    np.testing.assert_array_equal(run(10, 1), logs[:, :10])
    white = (logs - special.digamma(shapes)) / special.polygamma(1, shapes) ** 0.5
    for misses in (white, white**2 - 1):
        misses = misses.reshape(-1, 3).T
        error = misses.std(axis=1) / chain_diagnostics(misses, 2)["ess_bulk"] ** 0.5
        assert (np.abs(misses.mean(axis=1)) < 3.5 * error).all()


def test_every_step_has_a_path_that_ends_on_its_way_back():
    for step in np.geomspace(0.01, 2, 200):
        turns = stopping(step) * (2 ** np.arange(11) - 1) / (2 * np.pi)
        assert 0.54 < turns[turns > 0.5][0] < 0.96
        assert step > 1.15 or stopping(step) == pytest.approx(step, rel=0.17)


@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize("discount", [0.9, 0.999], ids=["plain", "with a hub"])
def test_the_sparse_root_whitens_and_follows_a_change(discount):
    mdp = birl.datasets.gridworld(19, episodes=1).mdp.replace(discount=discount)
    shaping = Process.of(mdp).shaping
    weights = np.random.default_rng(0).uniform(0.5, 2, shaping.shape[0])

    def precision(change):
        return shaping.T @ sparse.diags_array(weights ** (1 + change)) @ shaping

    precisions = [sparse.csr_array(precision(each)) for each in (0, -0.1, 0.1)]
    root = SparseRoot.of(precisions, np.array([[1, 0, 0], [0, -5, 5]]))
    assert len(root.stages) == 2
    for change, tolerance in ((0.0, 1e-9), (0.1, 2e-3)):
        with jax.enable_x64(True):
            draw = jax.jit(jax.vmap(SparseRoot.__call__, (None, 0, None)))
            rows, volumes = jax.device_get(draw(root, np.eye(361), np.array([change])))
        np.testing.assert_allclose(rows @ precision(change) @ rows.T, np.eye(361), atol=tolerance)
        assert volumes[0] == pytest.approx(np.linalg.slogdet(rows)[1])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_irl.FitWarning")
def test_draws_in_single_precision_give_the_same_results(monkeypatch, tmp_path):
    world = birl.datasets.gridworld(4, terrains=3, episodes=30, state_residual=0.3)

    def fit():
        options = {"method": "nuts", "draws": 50, "chains": 2, "lapse": 0}
        return birl.fit(world.demos, world.mdp, world.features, **options)

    double = fit()
    monkeypatch.setattr(samples, "MOST_DOUBLES", 100 * 16)
    fit().save(tmp_path / "single.nc")
    single = birl.load(tmp_path / "single.nc")
    assert single._fit.result.stored.reward.dtype == np.float32
    for name in ("reward", "policy", "least_squares_reward"):
        ours, exact = (each.summary(name)[["mean", "lower"]] for each in (single, double))
        np.testing.assert_allclose(ours, exact, atol=1e-5)
    reward, policy = (single.draws.posterior[name].values[1, 7] for name in ("reward", "policy"))
    np.testing.assert_allclose(policy, world.mdp.solve(reward).policy, atol=1e-5)
    assert str(single.check()) == str(double.check())

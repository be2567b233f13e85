"""Continuous states through the public calls, against truth from a fine grid."""

import numpy as np
import pandas as pd
import pytest
from numpyro import distributions
from scipy.special import expit

import bayes_irl as birl
from benchmarks.continuous_buses import fit_buses
from benchmarks.continuous_linear_problems import thermostat
from benchmarks.continuous_problems import (
    COEFFICIENTS,
    FEATURES,
    PRICE_COEFFICIENTS,
    PRICE_FEATURES,
    Problem,
    logged_pairs,
    long_tailed_prices,
    steering,
    to_frame,
)
from benchmarks.mountain_car import Car

PROBLEM = steering(1)
MDP = birl.ContinuousMDP(3, 0.9)
AT = np.linspace(-0.8, 1.0, 7)[:, None]


def logged(frame, state="x0"):
    return birl.Demonstrations(frame, state=state, episode="episode", step="step")


def frame_of(steps, seed=0):
    return to_frame(*PROBLEM.episodes(steps, np.random.default_rng(seed)))


def errors_in_sds(table, truth):
    return np.abs(table["mean"] - np.ravel(truth)) / table["sd"]


@pytest.fixture(scope="module")
def frame():
    return frame_of(3000)


@pytest.fixture(scope="module")
def posterior(frame):
    return birl.fit(logged(frame), MDP, FEATURES)


def test_every_quantity_is_near_the_truth(posterior):
    assert isinstance(posterior, birl.Posterior) and not posterior.trouble
    truths = {
        "coefficients": COEFFICIENTS,
        "least_squares_coefficients": COEFFICIENTS,
        "reward": PROBLEM.reward(AT),
        "least_squares_reward": PROBLEM.reward(AT),
        "policy": np.exp(PROBLEM.spline(PROBLEM.log_policy)(AT)),
    }
    for name, truth in truths.items():
        table = posterior.summary(name, states=AT)
        assert errors_in_sds(table, truth).max() < 3.5 and table["sd"].median() < 1, name
    policy, reward = (posterior.summary(name, states=AT) for name in ("policy", "reward"))
    assert (policy["mle"] - policy["mean"]).abs().max() < 0.06
    assert ((reward["sd_floor"] > 0) & (reward["sd_floor"] <= reward["sd"])).all()


@pytest.mark.slow
def test_bands_cover_over_repeated_logs():
    truth, covered, scores = PROBLEM.truth(), [], []
    for seed in range(10):
        frame = frame_of(1000, seed)
        states = frame[["x0"]].to_numpy()[::10]
        fit = birl.fit(logged(frame), MDP, draws=200)
        table, true = fit.summary("least_squares_reward", states=states), truth(states).ravel()
        covered.append((table["lower"] < true) & (true < table["upper"]))
        policy = np.exp(PROBLEM.spline(PROBLEM.log_policy)(states))
        scores += [
            errors_in_sds(table, true),
            errors_in_sds(fit.summary("policy", states=states), policy),
        ]
    # One log's share has a standard deviation of about 0.1, so this is three standard errors.
    assert 0.8 < np.mean(covered) < 0.99
    # Honest sds make this 1, and it sees narrow bands sooner than their coverage does.
    assert np.sqrt(np.mean(np.square(scores))) < 1.1


def test_policy_bands_allow_for_the_ridges_that_dynamics_without_noise_leave():
    car = Car()
    frame = car.frame(250, np.random.default_rng(0))
    mdp = birl.ContinuousMDP(3, car.discount, terminal=car.arrived)
    fit = birl.fit(logged(frame, ["x0", "x1"]), mdp, car.features, draws=200)
    states = logged_pairs(frame, 500)[0]
    table, true = fit.summary("policy", states=states), car.policy(states).ravel()
    assert 0.75 < np.mean((table["lower"] < true) & (true < table["upper"])) < 0.97


def test_a_long_tailed_price_that_no_action_moves_does_not_bias_the_coefficients():
    frames = (long_tailed_prices(2, np.random.default_rng(seed)) for seed in range(4))
    mdp, scores = birl.ContinuousMDP(2, 0.9), []
    for frame in frames:
        fit = birl.fit(logged(frame), mdp, PRICE_FEATURES, draws=200)
        table = fit.summary()
        scores.append((table["mean"] - PRICE_COEFFICIENTS) / table["sd"])
        assert (fit.summary("policy", states=[20, 100, 300])["sd"] < 0.1).all()
    assert np.abs(np.mean(scores, axis=0)).max() < 1.5  # three standard errors


@pytest.mark.parametrize("seed", [0, 1])
def test_noise_in_learnt_dynamics_does_not_flatten_the_potential(seed):
    problem = thermostat()
    frame = to_frame(*problem.episodes(30_000, np.random.default_rng(seed)))
    table = birl.fit(logged(frame), MDP, problem.features, draws=200).summary()
    assert errors_in_sds(table, problem.coefficients).max() < 3 and table["sd"].max() < 0.15


@pytest.mark.parametrize("discount", [0, 0.9])
def test_constants_in_features_and_states_change_no_coefficient(discount):
    frame, mdp, far = frame_of(1000), birl.ContinuousMDP(3, discount), 1.7e9
    features = {"effort": FEATURES["effort"], "push": lambda s: s * [0, -1, 1]}
    features |= {"distance": FEATURES["distance"]} if discount else {}
    moved = {name: lambda s, f=f: f(s - far) + far for name, f in features.items()}
    base = birl.fit(logged(frame), mdp, features, lapse=0, draws=200)
    fit = birl.fit(logged(frame.assign(x0=frame["x0"] + far)), mdp, moved, lapse=0, draws=200)
    expected, found = base.summary(), fit.summary()
    assert ((found["mode"] - expected["mode"]).abs() < 0.02 * expected["sd"]).all()
    np.testing.assert_allclose(found["sd"], expected["sd"], rtol=0.25)
    policies = fit.summary("policy", states=AT + far), base.summary("policy", states=AT)
    np.testing.assert_allclose(*(table["mean"] for table in policies), atol=0.02)

    # The reward and the potential are those of the features as given.
    draws = fit.draws_at(AT + far).posterior
    constant = far * draws["coefficients"].sum("feature")
    assert np.abs(draws["reward"] - constant).max() < 1e-6 * far
    assert np.abs((1 - discount) * draws["potential"] - constant).max() < 1e-6 * far
    constant = far * draws["least_squares_coefficients"].sum("feature")
    assert np.abs(draws["least_squares_reward"] - constant).max() < 1e-6 * far
    ours, theirs = fit.least_squares, base.least_squares
    np.testing.assert_allclose(ours.coefficients, theirs.coefficients, atol=1e-3)
    rewards = ours.reward(AT + far) - far * ours.coefficients.sum(), theirs.reward(AT)
    np.testing.assert_allclose(*rewards, atol=1e-2)


def test_a_far_out_row_that_fits_is_named_and_changes_nothing():
    frame = long_tailed_prices(0.5, np.random.default_rng(0))
    slipped = frame.assign(x0=frame["x0"].mask(frame.index == frame["action"].idxmin(), 99999))
    mdp = birl.ContinuousMDP(2, 0)
    with pytest.warns(birl.FitWarning, match="'x0' holds 99999. All but 1 row"):
        found = birl.fit(logged(slipped), mdp, PRICE_FEATURES, lapse=0, draws=200)
    table = found.summary("least_squares_coefficients")
    assert errors_in_sds(table, PRICE_COEFFICIENTS).max() < 3 and table["sd"].iloc[1] < 0.002


def test_ends_and_simulators_that_the_log_contradicts_are_named(frame):
    def trouble(frame, **problem):
        with pytest.warns(birl.FitWarning) as caught:
            birl.fit(logged(frame), birl.ContinuousMDP(3, 0.9, **problem), draws=20)
        return " ".join(str(each.message) for each in caught)

    short = frame[frame["episode"] < 5]
    assert "true of no logged state" in trouble(short, terminal=lambda s: s[:, 0] > 99)
    assert "simulator moves the state column 'x0'" in trouble(
        short, simulator=lambda s, a, rng: PROBLEM.step(-s, a, rng)
    )
    stops = frame["action"].eq(2).fillna(False).astype(int).groupby(frame["episode"])
    after = stops.shift(fill_value=0).groupby(frame["episode"]).cumsum().groupby(frame["episode"])
    stopped = frame.assign(action=frame["action"].mask(after.cumsum() > 0))[after.cumsum() < 2]
    assert "No choice ever follows the action 2" in trouble(stopped)


def test_one_logged_next_state_biases_the_least_squares_and_the_regression_does_not():
    states, actions = PROBLEM.episodes(40_000, np.random.default_rng(0))
    now, after, rows = states[:, :-1].reshape(-1, 1), states[:, 1:].reshape(-1, 1), actions.ravel()
    chosen = np.arange(len(rows)), rows
    shaping = np.vander(now[:, 0], 8) - 0.9 * np.vander(after[:, 0], 8)
    features = [FEATURES["distance"](now), rows > 0, FEATURES["bump"](now)]
    advantage = PROBLEM.spline(PROBLEM.log_policy)(now)[chosen]
    naive = np.linalg.lstsq(np.column_stack([*features, shaping]), advantage)[0][:3]

    policy = birl.fit_policy(logged(to_frame(states, actions)), MDP)
    ours = birl.least_squares_reward(policy, MDP, FEATURES)
    assert np.abs(naive - COEFFICIENTS).max() > 1
    assert np.abs(ours.coefficients - COEFFICIENTS).max() < 0.15
    plain = birl.least_squares_reward(policy, MDP)
    np.testing.assert_allclose(plain.reward(AT), PROBLEM.truth()(AT), atol=0.15)
    # The reward is the advantage, shaped by the potential under the true dynamics.
    potential = plain.potential(PROBLEM.grid)
    shaped = (
        np.log(policy(PROBLEM.grid)) + potential[:, None] - 0.9 * PROBLEM.transitions @ potential
    )
    np.testing.assert_allclose(plain.reward(AT), PROBLEM.spline(shaped)(AT), atol=0.1)
    ridged = birl.least_squares_reward(policy, MDP, ridge=1e6)
    np.testing.assert_allclose(ridged.reward(AT), np.log(policy(AT)), atol=0.01)


def test_bands_widen_away_from_the_data(frame):
    fit = birl.fit(logged(frame), MDP, draws=300)
    for name in ("least_squares_reward", "reward"):
        inside, near, far = (fit.summary(name, states=[x])["sd"].min() for x in (0.3, 4, 40))
        assert inside < near < far, name
    # No choice shows the potential's level, whose spread would drown that of its shape.
    potential = fit.draws_at([0, 0.3, 4, 40]).posterior["potential"].values[0]
    inside, near, far = np.std(potential[:, 1:] - potential[:, :1], axis=0)
    assert inside < near < far


def test_a_simulator_replaces_the_logged_moves(frame):
    mdp = birl.ContinuousMDP(3, 0.9, simulator=PROBLEM.step)
    unordered = birl.Demonstrations(frame.dropna(), state="x0")
    table = birl.fit(unordered, mdp, FEATURES, residual=None).summary()
    assert errors_in_sds(table, COEFFICIENTS).max() < 3 and table["sd"].max() < 0.2
    with pytest.raises(birl.InputError, match="does not show where"):
        birl.fit(unordered, MDP)


def test_terminal_states_identify_a_constant():
    def over(states):
        return states[:, 0] > 1.02

    problem = Problem(PROBLEM.pushes, lambda s: 0.6 - 0.5 * FEATURES["effort"](s), points=201)
    problem.transitions[:, :, over(problem.grid)] = 0
    rng, rows = np.random.default_rng(0), []
    states, episodes, log_policy = (
        np.zeros((400, 1)),
        np.arange(400),
        problem.spline(problem.log_policy),
    )
    for step in range(40):
        actions = (log_policy(states) + rng.gumbel(size=(len(states), 3))).argmax(axis=1)
        live = ~over(states)
        columns = {"x0": states[:, 0], "episode": episodes, "step": step}
        rows.append(pd.DataFrame(columns).assign(action=np.where(live, actions, np.nan)))
        states, episodes = problem.step(states, actions, rng)[live], episodes[live]
    features = {"alive": lambda s: np.ones(len(s)), "effort": FEATURES["effort"]}
    mdp = birl.ContinuousMDP(3, 0.9, terminal=over)
    fit = birl.fit(logged(pd.concat(rows)), mdp, features, residual=None)
    assert errors_in_sds(fit.summary(), [0.6, -0.5]).max() < 3 and fit.summary()["sd"].max() < 0.3
    assert (fit.summary("reward", states=[2.0]) == 0).all(axis=None)
    coded = pd.concat(rows).assign(x0=lambda log: log["x0"].mask(log["action"].isna(), 999))
    table = birl.fit(logged(coded), mdp, features, residual=None).summary()
    assert errors_in_sds(table, [0.6, -0.5]).max() < 2


def test_features_that_no_action_influences_are_named_and_left_to_the_prior(frame):
    weather = np.random.default_rng(1).normal(size=len(frame))
    features = {name: lambda s, f=f: f(s[:, :1]) for name, f in FEATURES.items()}
    features |= {"weather": lambda s: s[:, 1], "one": lambda s: np.ones(len(s))}
    with pytest.warns(birl.FitWarning):
        fit = birl.fit(logged(frame.assign(w=weather), ["x0", "w"]), MDP, features, draws=300)
    assert "cannot identify 'weather', 'one'" in fit.trouble[0] and "only seem" in fit.trouble[1]
    table = fit.summary()
    assert (table["sd"].iloc[3:] > 5).all() and (table["sd"].iloc[:3] < 0.6).all()
    # The weather may be shaping, or may only look it, so the least squares leaves it open too.
    assert (fit.summary("least_squares_reward", states=[0.5, 2.0])["sd"] > 5).all()
    assert (fit.summary("least_squares_reward", states=[0.5, 0.0])["sd"] < 1).all()
    by_name = fit.summary("policy", states=pd.DataFrame({"w": [2.0], "x0": [0.5]}))
    pd.testing.assert_frame_equal(by_name, fit.summary("policy", states=[0.5, 2.0]))
    row = pd.Series({"w": 2.0, "action": "other", "x0": 0.5})
    pd.testing.assert_frame_equal(by_name, fit.summary("policy", states=row))


def test_units_row_order_and_temperature_change_only_what_they_should(frame, posterior):
    moved = frame.assign(x0=1e4 * frame["x0"] + 7).sample(frac=1, random_state=0)
    features = {name: lambda s, f=f: f((s - 7) / 1e4) for name, f in FEATURES.items()}
    table = birl.fit(logged(moved), birl.ContinuousMDP(3, 0.9, 5.0), features).summary()
    base = posterior.summary()
    np.testing.assert_allclose(table["mode"], 5 * base["mode"], rtol=1e-3)
    np.testing.assert_allclose(table["sd"], 5 * base["sd"], rtol=0.2)
    pd.testing.assert_frame_equal(birl.fit(logged(frame), MDP, FEATURES).summary(), base)


def test_priors_are_honoured(frame):
    scale = distributions.Uniform(0.2, 0.3)
    with pytest.warns(birl.FitWarning, match="prior sets the band"):
        fit = birl.fit(
            logged(frame),
            MDP,
            FEATURES,
            residual=birl.Residual(5.0, scale, weights=lambda s: 1 + s[:, 0] ** 2),
            coefficient_prior=distributions.Normal(COEFFICIENTS, 0.001),
            potential_prior=distributions.Normal(60.0, 2.0),
            draws=200,
        )
    np.testing.assert_allclose(fit.summary()["mean"], COEFFICIENTS, atol=0.001)
    np.testing.assert_allclose(fit.summary("residual_scale")["mean"], [5, 0.25], atol=0.05)
    np.testing.assert_allclose(fit.summary("potential", states=AT)["mean"], 60, atol=4)


def test_draws_score_and_printed_form(posterior):
    draws = posterior.draws_at(AT).posterior
    assert draws["policy"].dims == ("chain", "draw", "state", "action")
    table = posterior.summary("reward", states=AT)
    np.testing.assert_allclose(
        draws["reward"].mean(["chain", "draw"]).values.ravel(), table["mean"]
    )
    assert posterior.draws.posterior.sizes["state"] == 200
    held_out = frame_of(2000, seed=9).dropna()
    log_policy = PROBLEM.spline(PROBLEM.log_policy)(held_out[["x0"]].to_numpy())
    best = log_policy[np.arange(2000), held_out["action"].astype(int)].mean()
    assert posterior.score(logged(held_out)) == pytest.approx(best, abs=0.005)
    assert "3,000 choices in 30 episodes" in repr(posterior) and "bump" in repr(posterior)
    np.testing.assert_allclose(posterior.least_squares.coefficients, COEFFICIENTS, atol=0.7)


def test_a_basis_of_the_users_own(frame):
    mdp = birl.ContinuousMDP(3, 0.9, basis=lambda s: np.tanh(s / 2) ** np.arange(1, 8))
    fit = birl.fit(logged(frame), mdp, FEATURES, draws=300)
    assert errors_in_sds(fit.summary(), COEFFICIENTS).max() < 3
    assert "7 of your functions" in repr(fit)


@pytest.mark.filterwarnings("ignore:The chains", "ignore:NUTS had divergences")
@pytest.mark.slow
def test_nuts_agrees_with_the_closed_form():
    demos, residual = logged(frame_of(1500)), birl.Residual(0.1, distributions.HalfNormal(0.1))
    closed = birl.fit(demos, MDP, FEATURES, residual=residual).summary()
    fit = birl.fit(demos, MDP, FEATURES, residual=residual, method="nuts", chains=1, draws=400)
    sampled = fit.summary()
    assert (errors_in_sds(sampled, closed["mean"]) < 0.1 + 3 / np.sqrt(sampled["ess_bulk"])).all()
    np.testing.assert_allclose(sampled["sd"], closed["sd"], rtol=0.2)
    # The sampler lets one divergence pass, and whether it meets one depends on rounding.
    assert fit.draws.sample_stats["diverging"].sum() <= 1


@pytest.mark.slow
def test_the_network_is_chosen_where_radial_functions_fail():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(3000, 20))

    def chance(states):
        return expit(5 * (np.abs(states[:, 0]) - np.abs(states[:, 1])))

    frame = pd.DataFrame(states).assign(action=1 * (rng.random(3000) < chance(states)))
    demos, fresh = birl.Demonstrations(frame, state=list(range(20))), rng.normal(size=(1000, 20))
    chosen, radial = (
        birl.fit_policy(demos, birl.ContinuousMDP(2, 0, basis=basis))(fresh)[:, 1] - chance(fresh)
        for basis in ("auto", "radial")
    )
    assert np.abs(chosen).mean() < 0.6 * np.abs(radial).mean()


@pytest.mark.parametrize("residual", [birl.Residual(), None])
def test_unbinned_bus_mileage_gives_table_ix(real_data, residual):
    table = fit_buses(residual=residual).summary()
    assert ((table["lower"] < [10.075, 2.293]) & (table["upper"] > [10.075, 2.293])).all()
    assert table.loc["replacement_cost", "sd"] < 5  # the prior's is 20


@pytest.mark.parametrize(
    ("mdp", "features", "message"),
    [
        (MDP, {"cost": np.ones(3)}, "feature 'cost' must be a function"),
        (MDP, {"cost": lambda s: np.ones((len(s), 2))}, "feature 'cost' returned shape"),
        (MDP, {"cost": lambda s: np.where(s > 1, np.nan, s)}, "NaN or infinite at the state"),
        (MDP, {"cost": lambda s: s / s.max()}, "'cost' changes .* row by row"),
        (MDP, {"cost": lambda s: (s - s.mean()) / s.std()}, "'cost' changes .* row by row"),
        (MDP, {"cost": lambda s: s["x0"]}, "'cost' raised IndexError.* NumPy array"),
        (birl.ContinuousMDP(3, 0.9, basis=lambda s: s - s.mean()), None, "basis changes"),
        (birl.ContinuousMDP(3, 0.9, basis=lambda s: s[:, 0]), None, "basis returned shape"),
        (birl.ContinuousMDP(2, 0.9), None, "action 2"),
        (birl.ContinuousMDP(4, 0.9), None, "where the action 3 led 0 times"),
        (birl.ContinuousMDP(3, 1), None, "episodes must end"),
        (birl.ContinuousMDP(3, 0.9, terminal=lambda s: s[:, 0] > 0), None, "row .* is terminal"),
        (birl.ContinuousMDP(3, 0.9, simulator=lambda s, a, rng: s[1:]), None, "simulator returned"),
    ],
)
def test_bad_input_is_named(frame, mdp, features, message):
    with pytest.raises(birl.InputError, match=message):
        birl.fit(logged(frame), mdp, features)


def test_bad_states_are_named(frame, posterior):
    text = frame.astype({"x0": object})
    text.loc[17, "x0"] = "broken"
    with pytest.raises(birl.InputError, match="row 17.*'broken'"):
        birl.fit(logged(text), MDP)
    with pytest.raises(birl.InputError, match="lacks the column 'x0'"):
        posterior.summary("reward", states=pd.DataFrame({"x": [1.0]}))
    with pytest.raises(birl.InputError, match="must be a function from states"):
        birl.least_squares_reward(np.ones((5, 3)) / 3, MDP)

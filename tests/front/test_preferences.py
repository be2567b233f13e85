"""Comparisons between stretches of behaviour."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

import bayes_irl as birl

RNG = np.random.default_rng(0)
MDP = birl.MDP(RNG.dirichlet(np.full(5, 0.3), (5, 2)), 0.8, 2.0, actions=["stay", "go"])
FEATURES = {"cost": RNG.normal(size=(5, 2)), "fun": RNG.normal(size=(5, 2))}
REWARD = 2 * FEATURES["fun"] - FEATURES["cost"]
SEGMENTS = MDP.simulate(np.full((5, 2), 0.5), 30, 3).to_frame()
QUICK = {"draws": 200, "progress": False}


def returns(reward, discount=0.8):
    steps = SEGMENTS.dropna(subset="action")
    paid = reward[steps["state"], MDP.actions.get_indexer(steps["action"])]
    return (paid * discount ** steps["step"]).groupby(steps["episode"]).sum().to_numpy()


def log_chances(reward, pairs, sharpness=1.0, tie=-np.inf):
    half = sharpness * np.subtract(*returns(reward)[pairs.T]) / 2 / MDP.temperature
    return log_softmax([half, -half, np.full(len(half), tie)], axis=0)


def judge(count, reward=REWARD, sharpness=1.0, tie=-np.inf, seed=1):
    rng = np.random.default_rng(seed)
    pairs = np.array([rng.choice(30, 2, replace=False) for _ in range(count)])
    verdicts = np.argmax(
        log_chances(reward, pairs, sharpness, tie) + rng.gumbel(size=(3, count)), 0
    )
    winner = [[*pair, "tie"][each] for pair, each in zip(pairs, verdicts, strict=True)]
    return pd.DataFrame(pairs, columns=["first", "second"]).assign(winner=winner, verdict=verdicts)


def preferences(table=None, **keywords):
    return birl.Preferences(SEGMENTS, table, segment="episode", **keywords)


@pytest.fixture(scope="module")
def alone():
    table = judge(200, tie=0.0)
    return table, birl.fit(None, MDP, FEATURES, preferences=preferences(table), residual=None)


def test_the_mode_is_that_of_davidsons_model(alone):
    table, posterior = alone
    pairs, rows = table[["first", "second"]].to_numpy(), (table["verdict"], table.index)

    def cost(x):
        reward = x[0] * FEATURES["cost"] + x[1] * FEATURES["fun"]
        return x[2] ** 2 / 18 - log_chances(reward, pairs, tie=x[2])[rows].sum()

    best, found = minimize(cost, np.zeros(3)), posterior.summary()
    np.testing.assert_allclose(found["mode"], best.x[:2], atol=2e-3)
    assert posterior.summary("tie")["mean"].item() == pytest.approx(1 / 3, abs=0.07)
    assert posterior.summary("sharpness")["mean"].item() == 1 and posterior.demos is None
    assert posterior.score(preferences(table)) == pytest.approx(-best.fun / 200, abs=0.01)
    assert "200 comparisons of 30 segments" in repr(posterior)


def test_each_way_to_write_a_verdict_reads_alike(alone):
    table = alone[0]
    is_tie, lost = table["verdict"] == 2, table["verdict"] == 1
    flagged = table.assign(equal=is_tie, winner=table["winner"].mask(is_tie))
    assert (preferences(flagged, tie="equal").verdicts == table["verdict"]).all()
    turned = flagged.assign(first=table["first"].mask(lost, table["second"]))
    turned["second"] = table["second"].mask(lost, table["first"])
    given = preferences(turned, winner=None, tie="equal")
    other = birl.fit(None, MDP, FEATURES, preferences=given, residual=None)
    pd.testing.assert_frame_equal(other.summary(), alone[1].summary())


def test_comparisons_see_the_shaping_that_choices_cannot(tmp_path):
    potential = np.array([2.0, -2, 0, 1, -1])
    shaped = REWARD + potential[:, None] - 0.8 * (MDP.transitions @ potential).reshape(5, 2)
    demos = MDP.simulate(MDP.solve(shaped).policy, 1, 3000)
    keywords = QUICK | {"residual": birl.Residual(2.0, 2.0, smooth=0), "lapse": None}
    given = preferences(judge(600, shaped, sharpness=3.0))
    both = birl.fit(demos, MDP, preferences=given, **keywords)
    errors = [
        np.std(each.summary("reward")["mean"] - shaped.ravel())
        for each in (both, birl.fit(demos, MDP, **keywords))
    ]
    assert errors[0] < errors[1] / 3
    sharpness = both.summary("sharpness").iloc[0]
    assert abs(sharpness["mean"] - 3) < 3 * sharpness["sd"] and sharpness["lower"] > 1.5
    assert pickle.loads(pickle.dumps(both)).summary("sharpness").iloc[0].equals(sharpness)
    both.save(tmp_path / "both.nc")
    loaded = birl.load(tmp_path / "both.nc")
    pd.testing.assert_frame_equal(loaded.summary("policy"), both.summary("policy"))
    assert len(loaded.demos) == 3000 and loaded.draws.posterior["sharpness"].shape == (1, 200)
    table = both.counterfactual(discount=0.5, draws=50).summary("policy")
    truth = MDP.replace(discount=0.5).solve(shaped).policy.ravel()
    assert ((table["mean"] - truth).abs() < 4 * table["sd"]).all()


def test_a_ranking_gives_the_variance_that_a_verdict_removes(alone):
    posterior = alone[1]
    ranked = posterior.rank_comparisons(preferences(), count=435)
    assert len(ranked.drop_duplicates(["first", "second"])) == 435
    assert ranked["gain"].sum() < 1 and (ranked["gain"].diff().dropna() < 1e-3).all()
    # By brute force: weigh the draws by each verdict's likelihood.
    rewards = posterior.draws.posterior["reward"].to_numpy()[0]
    ties = posterior.draws.posterior["tie"].to_numpy()[0]
    pair = ranked.loc[[0], ["first", "second"]].to_numpy()
    odds = np.log(2 * ties / (1 - ties))
    both = zip(rewards[::5], odds[::5], strict=True)
    chances = np.exp(np.hstack([log_chances(each, pair, tie=tie) for each, tie in both]))
    flat = (rewards - rewards.mean(axis=(1, 2), keepdims=True))[::5].reshape(200, -1)
    moves = chances @ (flat - flat.mean(axis=0)) / chances.sum(axis=1, keepdims=True)
    removed = chances.mean(axis=1) @ np.sum(moves**2, axis=1) / flat.var(axis=0).sum()
    assert ranked.loc[0, "gain"] == pytest.approx(removed, rel=0.25)
    assert posterior.rank_comparisons(preferences(), ranked.loc[[434, 0]])["first"][0] == pair[0, 0]


def test_a_fit_to_choices_alone_can_rank():
    posterior = birl.fit(MDP.simulate(MDP.solve(REWARD).policy, 1, 500), MDP, FEATURES, **QUICK)
    assert (posterior.rank_comparisons(preferences(), count=3)["bits"] > 0).all()


@pytest.mark.slow
def test_the_report_says_what_comparisons_add(alone, tmp_path):
    alone[1].report(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    assert "Choices leave 5 directions" in text and "held-out comparisons" in text
    assert f"5 states and {alone[1].mdp.n_actions} actions" in text


def test_nearly_certain_verdicts_are_warned_of():
    with pytest.warns(birl.FitWarning, match="too nearly certain|unbounded"):
        birl.fit(None, MDP, FEATURES, preferences=preferences(judge(25, 3 * REWARD)), **QUICK)


@pytest.mark.slow
def test_raters_may_differ():
    tastes = 2 + np.random.default_rng(2).normal(0, 1.0, 40)
    rewards = [taste * FEATURES["fun"] - FEATURES["cost"] for taste in tastes]
    table = pd.concat(judge(40, x, seed=n).assign(rater=n) for n, x in enumerate(rewards))
    given = preferences(table, person="rater")
    posterior = birl.fit(None, MDP, FEATURES, preferences=given, **QUICK)
    spread = posterior.summary("spread").loc["fun"]
    assert spread["lower"] < tastes.std() < spread["upper"]


def test_bad_preferences_are_refused():
    table = judge(5)
    for changed, message in [
        (table.assign(first=99), "row 0.*99"),
        (table.assign(second=table["first"]), "row 0.*two different"),
        (table.assign(winner=None), "row 0.*winner must be"),
        (table.drop(columns="winner"), "winner"),
        (table[:0], "no rows"),
    ]:
        with pytest.raises(birl.InputError, match=message):
            preferences(changed)
    with pytest.raises(birl.InputError, match="next step is missing"):
        birl.Preferences(SEGMENTS.drop(1), table, segment="episode")
    with pytest.raises(birl.InputError, match="positive"):
        preferences(table, sharpness=0)
    for mdp, given, message in [
        (MDP, None, "unless there are `preferences`"),
        (MDP, preferences(), "no `comparisons`"),
        (MDP.replace(horizon=3), preferences(table), "deadline"),
        (MDP.replace(actions=["a", "b"]), preferences(table), "the segments, row"),
        (birl.ContinuousMDP(["stay", "go"], 0), preferences(table), "finite MDP"),
    ]:
        with pytest.raises(birl.InputError, match=message):
            birl.fit(None, mdp, preferences=given)


def test_a_model_file_names_the_comparisons(alone, tmp_path):
    pairs = pd.MultiIndex.from_product([MDP.states, MDP.actions], names=["state", "action"])
    moves = pd.DataFrame(MDP.transitions.toarray(), pairs).rename_axis(columns="next_state")
    moves.stack().rename("probability").to_csv(tmp_path / "moves.csv")
    pd.DataFrame({k: x.ravel() for k, x in FEATURES.items()}, pairs).to_csv(tmp_path / "pay.csv")
    SEGMENTS.to_csv(tmp_path / "segments.csv", index=False)
    alone[0].to_csv(tmp_path / "verdicts.csv", index=False, sep=";")
    (path := tmp_path / "model.toml").write_text(
        '[segments]\nfile = "segments.csv"\nsegment = "episode"\n[comparisons]\n'
        'file = "verdicts.csv"\n[dynamics]\nfile = "moves.csv"\ndiscount = 0.8\ntemperature = 2\n'
        '[features]\nfile = "pay.csv"\n[priors]\nresidual = false\n'
    )
    model = birl.read_model(path)
    posterior = birl.fit(model.demos, model.mdp, model.features, **model.keywords)
    assert model.demos is None
    np.testing.assert_allclose(posterior.summary()["mode"], alone[1].summary()["mode"], atol=1e-3)

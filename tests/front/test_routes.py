"""`fit_routes`, from its tables to flows, files and the report."""

import numpy as np
import pandas as pd
import pytest
from routes import PUBLISHED, true_policy

import bayes_irl as birl
from bayes_irl.front.cli import main

# From "home" by "short" or "long" to "work", with a dead end on the way.
FORK = pd.DataFrame(
    [("home", "short", 1), ("home", "long", 2), ("home", "yard", 0)]
    + [("short", "work", 0), ("long", "work", 0)],
    columns=["link", "next_link", "km"],
)
DRIVEN = pd.DataFrame(
    [
        (trip, step, link)
        for trip in range(400)
        for step, link in enumerate(["home", "short" if trip < 300 else "long", "work"])
    ],
    columns=["trip", "step", "link"],
)


def fitted(town, trips=None, **keywords):
    trips = town.trips if trips is None else trips
    return birl.fit_routes(trips, town.turns, town.features, **{"draws": 100} | keywords)


@pytest.fixture(scope="module")
def fork():
    return birl.fit_routes(DRIVEN, FORK, ["km"], residual=None)


@pytest.fixture(scope="module")
def town():
    return birl.datasets.town(4, 400, 6, link_residual=0.4, turn_residual=0.3, seed=3)


@pytest.fixture(scope="module")
def posterior(town):
    return fitted(town, coordinates=town.coordinates)


def test_two_routes_are_a_binary_logit(fork):
    assert fork.summary().loc["km", "mode"] == pytest.approx(-np.log(3), abs=1e-3)
    assert fork.summary().loc["km", "sd"] == pytest.approx(75**-0.5, rel=0.1)
    policy = fork.summary("policy", states=[("work", "home")])["mean"]
    assert policy.droplevel([0, 1]).to_dict() == pytest.approx({"long": 0.25, "short": 0.75}, 0.01)
    assert fork.score(DRIVEN) == pytest.approx(np.log([0.75, 0.25]) @ [0.75, 0.25] / 2, abs=1e-3)
    routes = fork.routes("home", "work", draws=100)
    assert routes["links"].tolist() == [("home", "short", "work"), ("home", "long", "work")]
    assert routes["mean"].tolist() == pytest.approx([0.75, 0.25], abs=0.01)
    same = {("home", "short"): 1, ("short", "work"): 1, ("home", "long"): -1, ("long", "work"): -1}
    assert fork.contrast(same, of="reward")["mean"] == pytest.approx(np.log(3), abs=0.02)


def test_arviz_gets_every_move_with_its_own_chance(fork):
    chances = np.exp(fork.draws.log_likelihood["chosen"]).mean(["chain", "draw"])
    assert np.sort(chances) == pytest.approx(np.repeat([0.25, 0.75, 1], [100, 300, 400]), abs=0.01)


def test_closures_and_tolls_have_their_textbook_effects(fork):
    demand = pd.DataFrame({"origin": ["home"], "destination": ["work"], "trips": [100]})
    closed = fork.flows(demand, closed="short", draws=50)
    flows = {"home": 100, "long": 100, "short": 0, "work": 100, "yard": 0}
    assert closed.summary()["mean"].to_dict() == pytest.approx(flows)
    assert closed.summary("value_change")["mean"].item() == pytest.approx(np.log(0.25), abs=0.05)
    assert closed.summary("totals_change").loc["km", "mean"] == pytest.approx(0.75, abs=0.02)
    level = fork.flows(demand, toll={"short": 1}, unit="km", draws=20).summary()
    assert level.loc["short", ["lower", "upper"]].tolist() == pytest.approx([50, 50])
    paid = fork.flows(demand, toll={("home", "short"): np.log(3)}, draws=50).summary()
    assert paid.loc["short", "lower"] < 50 < paid.loc["short", "upper"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"closed": ["short", "long"]}, "no way from link 'home' to link 'work'"),
        ({"closed": "shrt"}, "unknown link 'shrt'"),
        ({"toll": {("short", "long"): 1}}, "no turn"),
        ({"toll": {"short": np.nan}}, "not finite"),
        ({"unit": "km"}, "Give one"),
        ({"demand": pd.DataFrame({"origin": ["yard"], "destination": ["work"]})}, "no way"),
        ({"demand": pd.DataFrame({"origin": ["home"], "destination": "work", "n": 5})}, "'trips'"),
    ],
)
def test_bad_changes_are_refused(fork, keywords, message):
    with pytest.raises(birl.InputError, match=message):
        fork.flows(**keywords)


def test_faulty_trips_are_refused_by_their_row(town):
    moves = town.trips
    row = moves.index[(moves["step"] == 2)][3]
    longer = pd.concat([moves, moves.loc[[row]]], ignore_index=True)
    for trips, keywords, message in [
        (moves.drop(index=row - 1), {}, f"row {row}: trip .* has a gap"),
        (moves.drop(index=row - 1, columns="next_link"), {}, f"row {row}: .* no turn"),
        (moves.assign(link=moves["link"].mask(moves.index == row, 99)), {}, f"row {row}: unknown"),
        (longer, {}, f"row {len(moves)}: .* repeats a step"),
        (moves.assign(to=0), {"destination": "to"}, "not its destination 0"),
        (moves.assign(to=moves["link"]), {"destination": "to"}, "changes its destination"),
        (moves.iloc[:0], {}, "shows no move"),
        (moves, {"lapse": 0.1}, "lapse"),
        (moves, {"residual": birl.Residual(anchor=0)}, "anchor"),
    ]:
        with pytest.raises(birl.InputError, match=message):
            fitted(town, trips, **keywords)
    with pytest.raises(birl.InputError, match="row 1: trip 0 goes from link 'home' to link 'work'"):
        birl.fit_routes(DRIVEN.replace("short", "work"), FORK, ["km"])
    with pytest.raises(birl.InputError, match="cost of a step"):
        birl.fit_routes(moves, town.turns, ["u_turn"], residual=None)


def test_every_form_of_the_tables_gives_one_fit(town, tmp_path):
    links = town.turns
    turns = links.merge(links, left_on="to_node", right_on="from_node", suffixes=("", "_next"))
    turns = turns.assign(
        minutes=turns["minutes_next"], u_turn=turns.eval("from_node == to_node_next")
    )
    turns.rename(columns={"link_next": "next_link"}).to_csv(tmp_path / "turns.csv", index=False)
    last = town.trips.groupby("trip").tail(1).eval("link = next_link").eval("step = step + 1")
    driven = pd.concat([town.trips, last]).drop(columns="next_link").sample(frac=1, random_state=0)
    driven.to_csv(tmp_path / "trips.csv", index=False, sep=";")
    (tmp_path / "model.toml").write_text(
        f'[trips]\nfile = "trips.csv"\n[network]\nfile = "turns.csv"\nfeatures = {town.features}\n'
        "[priors]\nresidual = false\n[fit]\ndraws = 100\n"
    )
    assert main(["fit", str(tmp_path / "model.toml"), "--save", str(tmp_path / "fit.nc")]) == 0
    expected = fitted(town, residual=None).summary()
    pd.testing.assert_frame_equal(birl.load(tmp_path / "fit.nc").summary(), expected)


def test_the_residual_finds_what_the_features_miss(town, posterior):
    table, policy = posterior.summary(), posterior.summary("policy")
    assert (np.abs(table["mean"] - town.coefficients) < 3 * table["sd"]).all()
    assert true_policy(town, policy.index).between(policy["lower"], policy["upper"]).mean() > 0.8
    reward = posterior.summary("reward")
    assert town.reward.between(reward["lower"], reward["upper"]).mean() > 0.8
    assert 0.3 < (reward["sd_floor"] / reward["sd"]).median() < 0.95
    assert posterior.trouble == []


def test_flows_are_conserved_and_survive_saving(town, posterior, tmp_path):
    flows = posterior.flows(closed=7, draws=20)
    turns = flows.summary("turn_flows")["mean"]
    ends = town.trips.groupby("trip")["next_link"].last().value_counts()
    leaving = turns.groupby("link").sum().add(ends, fill_value=0)
    assert flows.summary()["mean"].to_numpy() == pytest.approx(leaving.to_numpy())
    assert "1 link closed" in repr(flows) and len(flows.plot().axes) == 4
    posterior.save(tmp_path / "fit.nc")
    loaded = birl.load(tmp_path / "fit.nc")
    assert np.array_equal(loaded.flows(closed=7, draws=20).draws(), flows.draws())
    assert loaded.score(town.trips) == posterior.score(town.trips)


@pytest.mark.slow
def test_the_report_maps_the_flows(town, tmp_path):
    plain = fitted(town, coordinates=town.coordinates, residual=None)
    plain.report(tmp_path / "report.html")
    assert "Link flows" in (tmp_path / "report.html").read_text()
    assert plain.check().loc["features", "result"] == "flagged"


@pytest.mark.slow
def test_people_who_differ_are_found():
    rng, parts = np.random.default_rng(0), []
    for person, minutes in enumerate(tastes := rng.normal(-1.5, 0.5, 60)):
        town = birl.datasets.town(5, 80, 48, coefficients=(minutes, -1.3, -2), trip_seed=person)
        parts.append(town.trips.assign(driver=person))
    posterior = fitted(town, pd.concat(parts), person="driver", residual=None)
    spread = posterior.summary("spread").loc["minutes"]
    assert abs(spread["mean"] - tastes.std()) < 3 * spread["sd"] < 0.3
    assert np.isfinite(posterior.score(parts[0]))
    assert posterior.routes(0, 20, 3, draws=19)["mean"].is_monotonic_decreasing


@pytest.mark.slow
def test_nuts_agrees(town, quick_compilation):
    closed = fitted(town, residual=None, draws=1000).summary()
    sampled = fitted(town, residual=None, method="nuts", chains=1, draws=500).summary()
    assert (np.abs(closed["mean"] - sampled["mean"]) < 0.25 * sampled["sd"]).all()
    assert closed["sd"].to_numpy() == pytest.approx(sampled["sd"], rel=0.2)


@pytest.mark.slow
def test_borlange_gives_the_published_coefficients(real_data):
    data = birl.datasets.borlange()
    for name in ("trips", "turns"):
        tidy = pd.read_csv(real_data / "borlange" / f"{name}.csv")
        pd.testing.assert_frame_equal(getattr(data, name), tidy, atol=1e-7)
    table = fitted(data, residual=None, draws=1000).summary()
    assert table["mode"].to_numpy() == pytest.approx(PUBLISHED, abs=0.002)
    assert table["sd"].to_numpy() == pytest.approx([0.064, 0.026, 0.010, 0.113], rel=0.1)

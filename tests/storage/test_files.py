import datetime
import hashlib
import json
from decimal import Decimal
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro import distributions

import bayes_irl as birl
from bayes_irl.model.model import QUANTITIES
from bayes_irl.storage.archive import FORMAT_VERSION, read_archive, write_archive
from bayes_irl.storage.schema import SCHEMA
from tests.dense import random_problem

pytestmark = pytest.mark.filterwarnings("ignore::bayes_irl.FitWarning")
SAVED = Path(__file__).parent / "saved"

LABELS = [
    pd.RangeIndex(3),
    pd.Index([7, -1, 2**62], name="id"),
    pd.Index([0.5, 3.0, np.inf]),
    pd.Index([True, False]),
    pd.Index(["NA", "007", "a/b é\n<b>"], name=("two", 1)),
    pd.Index([1, "1", 1.5, None, (2, "x"), b"\xff", Decimal("1.10"), datetime.date(2020, 2, 29)]),
    pd.Index([1, None], dtype="Int64"),
    pd.MultiIndex.from_product([["a", "b"], pd.interval_range(0, 2)], names=["kind", None]),
    pd.CategoricalIndex(["low", "high"], ["low", "mid", "high"], ordered=True),
    pd.DatetimeIndex(["2021-03-28", "2021-03-29"]),
    pd.DatetimeIndex(["2021-03-28", "2021-03-29"], tz="Europe/Berlin"),
    pd.period_range("2020-01", periods=2, freq="M"),
    pd.to_timedelta([1, 2], "s"),
    pd.Index([], dtype=object),
]


@pytest.fixture(scope="module")
def posterior():
    demos, mdp, features, _ = random_problem(np.random.default_rng(0), states=4)
    return birl.fit(demos, mdp, features, draws=20)


@pytest.fixture
def saved(posterior, tmp_path):
    posterior.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def assert_same(loaded, fresh):
    for name in QUANTITIES:
        pd.testing.assert_frame_equal(loaded.summary(name), fresh.summary(name), atol=1e-9)
    xr.testing.assert_allclose(loaded.draws.posterior.dataset, fresh.draws.posterior.dataset)
    assert str(loaded) == str(fresh)
    if fresh.demos is not None:
        pd.testing.assert_frame_equal(loaded.demos.to_frame(), fresh.demos.to_frame())
        assert loaded.score(fresh.demos) == pytest.approx(fresh.score(fresh.demos))


def test_labels_keep_their_types(tmp_path):
    write_archive(tmp_path / "labels.nc", {"labels": LABELS}, {})
    for found, labels in zip(
        read_archive(tmp_path / "labels.nc")[0]["labels"], LABELS, strict=True
    ):
        pd.testing.assert_index_equal(found, labels, exact=True)
        assert list(map(type, found)) == list(map(type, labels))


@pytest.mark.parametrize("kind", ["estimated", "no residual", "no features", "known policy"])
@settings(max_examples=2, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 99), irregular=st.booleans())
def test_saving_and_loading_change_nothing(tmp_path_factory, kind, seed, irregular):
    _, mdp, features, reward = random_problem(
        np.random.default_rng(seed), states=4, irregular=irregular
    )
    mdp = mdp.replace(states=["NA", "007", 3, 4.5], actions=["=a", "b/c", "é"])
    demos = mdp.simulate(mdp.solve(reward).policy, 40, 15)
    if kind == "known policy":
        fresh = birl.condition_on_policy(mdp.solve(reward).policy, mdp, features, draws=20)
    elif kind == "estimated":
        fresh = birl.fit(demos, birl.MDP.estimate(demos, 0.9, support=mdp), features, draws=20)
    elif kind == "no residual":
        fresh = birl.fit(demos, mdp, features, residual=None, draws=20)
    else:
        residual = birl.Residual(0.2, distributions.LogNormal())
        fresh = birl.fit(demos, mdp.replace(temperature=2), residual=residual, draws=20)
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    fresh.save(path)
    assert_same(birl.load(path), fresh)


@pytest.mark.slow
def test_a_loaded_posterior_answers_further_questions(posterior, saved):
    loaded = birl.load(saved)
    for ask in (
        lambda each: each.counterfactual(discount=0.5).summary("policy"),
        lambda each: each.cross_validate(2),
    ):
        assert str(ask(loaded)) == str(ask(posterior))
    assert isinstance(loaded.mdp, birl.MDP)


def test_plain_xarray_opens_the_file(posterior, saved):
    tree = xr.load_datatree(saved)
    assert tree.attrs["format_version"] == 5
    xr.testing.assert_equal(tree.posterior.coefficients, posterior.draws.posterior.coefficients)
    np.testing.assert_array_equal(
        tree.reward["sd"].values.ravel(), posterior.summary("reward")["sd"]
    )


@pytest.mark.parametrize("name", ["closed_form", "nuts"])
def test_version_one_files_open(name, tmp_path):
    path = SAVED / f"version_1_{name}.nc"
    loaded, plain = birl.load(path), xr.load_datatree(path)
    assert loaded.method == name
    assert list(loaded.mdp.states) == ["new", "worn", "broken"]
    assert loaded.demos.n_choices == 200
    np.testing.assert_allclose(
        loaded.summary("reward")["mean"], plain.reward["mean"].values.ravel()
    )
    np.testing.assert_allclose(loaded.draws.posterior.coefficients, plain.posterior.coefficients)
    loaded.save(tmp_path / "again.nc")
    assert_same(birl.load(tmp_path / "again.nc"), loaded)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.nc")), ids=lambda path: path.stem)
def test_earlier_formats_keep_their_summaries(path, tmp_path):
    """The table holds some rows of each summary, as the version that saved it gave them."""
    expected, loaded = pd.read_csv(SAVED / "summaries.csv"), birl.load(path)
    loaded.save(tmp_path / "again.nc")
    tables = list(expected[expected["file"] == path.stem].groupby("name"))
    assert len(tables) == len(QUANTITIES)
    assert loaded._fit.model.people is None
    for each in (loaded, birl.load(tmp_path / "again.nc")):
        for name, rows in tables:
            found = each.summary(name, 0.8).iloc[rows["row"], :4]
            np.testing.assert_allclose(found, rows[list(found)], rtol=1e-5, atol=1e-6)


def test_saved_summaries_outlast_a_change_of_random_numbers(posterior, saved, monkeypatch):
    expected = {name: posterior.summary(name) for name in QUANTITIES}
    monkeypatch.setattr(
        np.random, "default_rng", lambda seed: np.random.Generator(np.random.SFC64(seed))
    )
    loaded = birl.load(saved)
    for name, table in expected.items():
        pd.testing.assert_frame_equal(loaded.summary(name), table)
    assert loaded.draws.posterior["coefficients"].equals(posterior.draws.posterior["coefficients"])


def test_the_schema_has_not_moved():
    """A new digest needs a new format version, with its migration."""
    keys = {
        tag: sorted(
            each.partition("=")[0] for each in f"{record.arguments} {record.attributes}".split()
        )
        for tag, record in SCHEMA.items()
    }
    digest = hashlib.sha256(json.dumps(keys, sort_keys=True).encode()).hexdigest()
    assert (FORMAT_VERSION, digest[:12]) == (5, "6c5a4078bca2")


def test_a_failed_write_leaves_the_old_file(posterior, saved, monkeypatch):
    def half(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", half)
    with pytest.raises(OSError, match="No space"):
        posterior.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_file_saved_under_the_home_folder_loads_by_that_path(posterior, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    posterior.save("~/fit.nc")
    assert (tmp_path / "fit.nc").exists()
    assert birl.load("~/fit.nc").summary().equals(posterior.summary())


def test_damaged_foreign_and_newer_files_are_refused(posterior, saved):
    whole, other = saved.read_bytes(), saved.with_name("other.nc")
    changed = bytearray(whole)
    changed[whole.index(posterior.features.values.tobytes()) + 3] ^= 1
    foreign = bytes(xr.Dataset({"x": 1}).to_netcdf(engine="h5netcdf"))
    for content in (b"", b"state,action", whole[: len(whole) // 2], changed, foreign):
        other.write_bytes(content)
        with pytest.raises(birl.InputError, match="damaged"):
            birl.load(other)
    with pytest.raises(birl.InputError, match="no file"):
        birl.load(saved.with_name("absent.nc"))
    with h5netcdf.File(saved, "a") as file:
        file.attrs["format_version"] += 1
    with pytest.raises(birl.InputError, match="Upgrade bayes_irl"):
        birl.load(saved)

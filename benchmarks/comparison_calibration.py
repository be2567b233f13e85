"""How often the 90% bands of a league of many items hold the truth, and how they compare with NUTS.

uv run python benchmarks/comparison_calibration.py [--alike | --nuts] [CASE ...]

A case is SCHEDULE-ITEMS-GAMES-SPREAD-RUNS. Every season has a home advantage. `--alike` takes the
schedules in which like meets like.
"""

import argparse
import warnings

import numpy as np
from comparison_problems import ADAPTIVE, SORTED, centred_draws, covered, season
from scipy.special import expit

import bayes_irl as birl
from bayes_irl.engines.closed_form.league.league import League

CASES = (
    *("random-300-6000-1-100", "random-300-900-2.5-100", "random-300-3000-0.2-100"),
    *("leagues-300-6000-1.5-100", "heavy-300-6000-1.5-100", "ladder-300-6000-1.5-100"),
    *("random-3000-30000-1.5-10", "leagues-3000-60000-1.5-10", "heavy-3000-30000-1.5-10"),
)
ALIKE = (
    *(f"{each}-300-6000-1.5-40" for each in (*SORTED, *ADAPTIVE)),
    *(f"{each}-40-600-1.5-40" for each in ("matched", "rated", "groups", "swiss", "ongoing")),
    *("matched-300-1500-1-40", "swiss-300-1350-1.5-40", "ongoing-300-1500-1-40"),
    *(f"{each}-3000-60000-1.5-5" for each in ("matched", "queue", "classes", "elo", "ongoing")),
)
SAMPLED = "random-70-210-3-1", "random-300-600-1.5-1", "leagues-200-3000-1-1", "heavy-300-3000-2-1"
SAMPLED += ("rated-300-6000-1.5-1",)
ADVANTAGE = 0.3


def fitted(games):
    keywords = {"winner": "winner", "advantage": True, "progress": False}
    return birl.fit_comparisons(games, "home", "away", **keywords)


def coverage(games, strengths):
    """Of the strengths less their mean, the leads, the chances and the advantage. Then a width."""
    posterior = fitted(games)
    centred = np.quantile(centred_draws(posterior), [0.05, 0.95], axis=0)
    ends = posterior.summary()[["lower", "upper"]].to_numpy().T
    chances = posterior.summary("policy")[["lower", "upper"]].to_numpy()[::2].T
    home, away = (strengths[posterior.mdp.states.get_level_values(x)].to_numpy() for x in (0, 1))
    return (
        covered(*centred, strengths - strengths.mean()),
        covered(*ends[:, :-1], strengths.iloc[1:] - strengths.iloc[0]),
        covered(*chances, expit(home - away + ADVANTAGE)),
        covered(*ends[:, -1], ADVANTAGE),
        np.ptp(centred, axis=0).mean(),
    )


def sampled(games, strengths, trends):
    """Draws of the coefficients, from the same model written out afresh but for its `trends`."""
    import jax
    import numpyro
    from numpyro import distributions, infer

    home, away = (strengths.index.get_indexer(games[side]) for side in ("home", "away"))
    won = 1 * (games["home"] == games["winner"]).to_numpy()

    def model():
        own = numpyro.sample("standard", distributions.Normal().expand([len(strengths)]))
        if trends.size:
            own += trends @ numpyro.sample("sizes", distributions.Normal().expand(trends.shape[1:]))
        own *= numpyro.sample("spread", distributions.HalfNormal(5.0))
        advantage = numpyro.sample("advantage", distributions.Normal(0, 20.0))
        numpyro.deterministic("coefficients", jax.numpy.append(own[1:] - own[0], advantage))
        odds = own[home] - own[away] + advantage
        numpyro.sample("won", distributions.BernoulliLogits(odds), obs=won)

    chain = infer.MCMC(infer.NUTS(model), num_warmup=500, num_samples=8000, progress_bar=False)
    chain.run(jax.random.key(0))
    return np.asarray(chain.get_samples()["coefficients"])


def against_nuts(games, strengths):
    posterior = fitted(games)
    trends = League(posterior._fit.model).trends[:-1]
    table, drawn = posterior.summary(), sampled(games, strengths, trends)
    errors, ratios = (table["mean"] - drawn.mean(0)) / drawn.std(0), table["sd"] / drawn.std(0)
    inside = np.mean((table["lower"].to_numpy() < drawn) & (drawn < table["upper"].to_numpy()), 0)
    sds = f"{ratios.min():.2f} to {ratios.max():.2f}"
    return [f"{errors.abs().max():.2f}", sds, f"{inside.mean():.1%}", f"{inside.min():.1%}"]


def over_runs(seasons):
    found, widths = np.split(np.array([coverage(*each) for each in seasons]), [-1], axis=1)
    found *= 100
    errors = found.std(axis=0, ddof=1) / np.sqrt(len(found))
    cells = [f"{mean:.1f} ± {error:.1f}" for mean, error in zip(found.mean(0), errors, strict=True)]
    return [
        str(len(found)),
        cells[0],
        f"{found[:, 0].min():.1f}",
        *cells[1:],
        f"{widths.mean():.2f}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--alike", action="store_true")
    parser.add_argument("--nuts", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", birl.FitWarning)
    headings = ["runs", "strengths", "worst run", "leads over the base", "chances", "advantage"]
    headings += ["width"]
    if options.nuts:
        headings = ["worst mean, in sds", "sds over NUTS's", "NUTS's draws in a band", "fewest"]
    headings = ["schedule", "items", "games", "spread", *headings]
    print("|", " | ".join(headings), "|\n" + "| --- " * len(headings) + "|", flush=True)
    for case in options.cases or (SAMPLED if options.nuts else ALIKE if options.alike else CASES):
        schedule, items, games, spread, runs = case.split("-")
        sizes = int(items), int(games), float(spread), ADVANTAGE
        seasons = (season(schedule, *sizes, seed=[1, run]) for run in range(int(runs)))
        cells = against_nuts(*next(seasons)) if options.nuts else over_runs(seasons)
        print(f"| {schedule} | {sizes[0]:,} | {sizes[1]:,} | {spread} |", " | ".join(cells), "|")

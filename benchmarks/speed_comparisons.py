"""Time and peak memory of `fit_comparisons` with its summary, beside choix's `ep_pairwise`.

uv run --group peers python benchmarks/speed_comparisons.py [--beside CHECKOUT] [CASE ...]

A case is SCHEDULE-ITEMS-GAMES, and each tool fits it in a process of its own. choix is told the
true spread, and is stopped after `--patience` seconds. `--beside` names a checkout of another
version, which takes the cases of up to 300 items.
"""

import argparse
import resource
import signal
import sys
import time
import warnings

import numpy as np
from comparison_problems import centred_draws, covered, season
from processes import in_a_process
from scipy.special import ndtri

CASES = (
    *("random-300-6000", "random-500-10000", "random-2000-40000"),
    *("random-30000-300000", "leagues-30000-300000", "heavy-30000-300000"),
)
SPREAD = 1.3
# choix holds several dense covariances, and earlier versions dense features.
MOST_FOR_CHOIX, MOST_BESIDE = 5_000, 300


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def ours(games, strengths, _):
    from bayes_irl import fit_comparisons

    warnings.simplefilter("ignore")  # Some items are unbeaten.
    start = time.perf_counter()
    posterior = fit_comparisons(games, progress=False)
    posterior.summary("coefficients")
    seconds, memory = time.perf_counter() - start, peak()
    ends = np.quantile(centred_draws(posterior), [0.05, 0.95], axis=0)
    return seconds, memory, covered(*ends, strengths - strengths.mean())


def choix(games, strengths, patience):
    from choix import ep_pairwise

    def stop(*_):
        raise TimeoutError

    sides = (strengths.index.get_indexer(games[side]).tolist() for side in ("winner", "loser"))
    pairs = list(zip(*sides, strict=True))
    signal.signal(signal.SIGALRM, stop)
    signal.alarm(patience)
    start = time.perf_counter()
    try:
        mean, covariance = ep_pairwise(len(strengths), pairs, SPREAD**-2)
    except TimeoutError:
        return patience, peak(), np.nan
    seconds = time.perf_counter() - start
    reach = ndtri(0.95) * np.sqrt(np.diag(covariance) - covariance.mean())
    return seconds, peak(), covered(mean - reach, mean + reach, strengths - strengths.mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--beside")
    parser.add_argument("--patience", type=int, default=60)
    parser.add_argument("--alone", choices=["ours", "choix"], help="print one tool's bare figures")
    options = parser.parse_args()
    if options.alone:
        schedule, items, games = options.cases[0].split("-")
        problem = season(schedule, int(items), int(games), SPREAD, seed=2027)
        print(*{"ours": ours, "choix": choix}[options.alone](*problem, options.patience))
        sys.exit()
    headings = ["schedule", "items", "games", "tool", "seconds", "peak GB"]
    headings += ["90% bands hold", "times ours"]
    print("|", " | ".join(headings), "|\n" + "| --- " * len(headings) + "|", flush=True)
    for case in options.cases:
        schedule, items, games = case.split("-")
        runs = {"bayes_irl": ("ours", None)}
        if int(items) <= MOST_FOR_CHOIX:
            runs["choix"] = "choix", None
        if options.beside and int(items) <= MOST_BESIDE:
            runs["beside"] = "ours", options.beside
        times = []
        for name, (tool, checkout) in runs.items():
            seconds, memory, coverage = in_a_process(
                case, "--alone", tool, "--patience", options.patience, checkout=checkout
            )
            times.append(seconds)
            over, held = ("over ", "") if np.isnan(coverage) else ("", f"{coverage:.1%}")
            print(
                f"| {schedule} | {int(items):,} | {int(games):,} | {name} | {over}{seconds:.2f} "
                f"| {memory:.2f} | {held} | {over}{seconds / times[0]:.0f} |",
                flush=True,
            )

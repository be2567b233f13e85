"""Time every public call, through Python and the command line, on small and large inputs.

uv run python benchmarks/speed_calls.py [--beside CHECKOUT] [--calls WORD ...] [PROBLEM ...]

`--beside` names a checkout of another version. What that one lacks is left blank. Version 0.2.0
reads files only under `uv run --with chardet --with clevercsv`. A problem is chosen by its name,
with or without the size, and a call by any part of its code.

Each call runs in a fork of the process that made the fit, so it finds nothing cached by another.
Only the commands pay for imports. Memory is the peak of that fork, with its inputs and the fit.
"""

import argparse
import importlib
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

# Seconds after which a call is stopped.
PATIENCE = 60
# A quicker fit is timed again, since its first run is mostly imports.
QUICK = 1.0
IMPORTED = "arviz", "gymnasium", "h5netcdf", "matplotlib.pyplot", "scipy.stats"

# A call is a line of code. One that starts with a dot is the posterior's. Only the last of several
# statements is timed.
FIT = "birl.fit(demos, mdp, features)"
READS = [".summary()", '.summary("reward")', '.summary("policy")', ".check()", "repr(posterior)"]
GRID_READS = [
    *READS,
    '.summary("potential")',
    '.summary("least_squares_reward")',
    '.summary("residual_scale")',
]
GRID = [
    *GRID_READS,
    ".trouble",
    ".mle_policy",
    ".least_squares",
    '.export("reward.csv", "reward")',
    '.draws.posterior["reward"].values',
    '.draws_by("person").log_likelihood.load()',
    ".draws_at([(0, 0), (2, 3)])",
    "az.loo(posterior.draws)",
    ".prior_predictive()",
    '.save("fit.nc")',
    'posterior.save("fit.nc"); birl.load("fit.nc")',
    '.contrast({"road": 1, "mud": -1})',
    '.ratio("road", "mud")',
    '.probability("up", "down", (2, 3), "policy")',
    ".score(held_out)",
    ".compare_scores(held_out)",
    ".cross_validate()",
    ".log_evidence()",
    ".sensitivity()",
    ".counterfactual(reward_change=toll).summary()",
    ".transfer(elsewhere.mdp, elsewhere.features).summary()",
    ".value().summary()",
    ".compare_policies(aimless).summary()",
    ".improve_policy().summary()",
    ".plan().summary()",
    ".plan(risk=0.1).summary()",
    ".plot_reward()",
    ".plot_policy()",
    ".plot_map()",
    ".plot_coverage()",
    '.report("report.html")',
    'birl.table({"grid": posterior})',
    "birl.fit(demos, mdp, features, residual=None)",
    "birl.fit(demos, mdp, features, residual=birl.Residual(0.2, 0.15))",
    "birl.condition_on_policy(world.policy, mdp, features)",
    "birl.fit_policy(demos, mdp, features)",
    "birl.least_squares_reward(world.policy, mdp, features)",
    "birl.pro_rl(rewarded, [0], 0.9, regularization=0.1)",
    "birl.Demonstrations(log, **columns)",
    'birl.read_demonstrations("log.csv", **columns)',
    'birl.read_features("features.csv", state=["row", "column"])',
    'birl.read_model("model.toml")',
    "birl.indicator_features(world.terrain)",
    "birl.datasets.gridworld(round(mdp.n_states**0.5))",
    "birl.MDP(mdp.transitions, 0.9)",
    "birl.MDP.from_table(moves, 0.9)",
    "birl.MDP.estimate(demos, 0.9)",
    "mdp.solve(world.reward)",
    "mdp.simulate(world.policy, 1000, 100)",
    'birl.StateSpace(mdp, {"been": birl.Visited((2, 3)), "last": birl.LastAction()})',
    'birl.StateSpace(mdp, {"rests": birl.Count("stay", most=5)})',
    "bayes-irl init log.csv --out draft.toml",
    "bayes-irl fit model.toml",
]
PRIOR = "Predictive(birl.numpyro_model, num_samples=100)(jax.random.key(0), demos, mdp, features)"
JAX = "import jax; from numpyro.infer import Predictive; jax.config.update('jax_enable_x64', True)"
SMALL_GRID = [
    *GRID,
    f"{JAX}; {PRIOR}",
    f"{JAX}; drawn = {PRIOR}; birl.from_numpyro(drawn, demos, mdp, features)",
    'nuts = birl.fit(demos, mdp, features, method="nuts", draws=20, chains=1); nuts.plot_engines()',
    "bayes-irl fit model.toml --save fit.nc --report report.html",
    "bayes-irl --help",
    "bayes-irl --version",
]
FIT_CHOICES = "birl.fit_choices(table, features=attributes)"
FIT_PANEL = 'birl.fit_choices(table, features=attributes, person="person")'
FORECASTS = [".predict()", ".shares()", '.elasticities("cost")', '.willingness_to_pay("cost")']
CHOICES = [*READS, *FORECASTS, 'birl.long_choices(wide, "took", modes, {"cost": "{}"})']
PEOPLE = [*READS, '.summary("spread")', '.summary("person_coefficients")', ".plot_people()"]
GAMES = [*READS, ".predict(table)"]
FIT_ROUTES = "birl.fit_routes(town.trips, town.turns, town.features, coordinates=town.coordinates)"
ROUTES = [*READS, ".flows(closed=[9]).summary()", ".routes(0, 40)"]
FIT_TASKS = "birl.fit_tasks(tasks, same_reward=False)"
TASKS = [*READS, '.task("town 1").summary("reward")', ".task_floors()"]
FIT_VERDICTS = "birl.fit(None, mdp, features, preferences=preferences)"
VERDICTS = [*READS, "birl.Preferences(clips, table)", ".rank_comparisons(preferences)"]
LAKE = ["birl.MDP.from_gymnasium(env, 0.9)", ".wrap(env).reset()"]
REPORT = '.report("report.html")'

# The function of `speed_problems` with its sizes, the fit, and the other calls.
PROBLEMS = {
    "grid-49": ("grid(7, 60)", FIT, SMALL_GRID),
    "grid-1024": ("grid(32, 1200)", FIT, GRID),
    "grid-12100": ("grid(110, 3000)", FIT, GRID_READS),
    "choices-1000": ("choices(1000)", FIT_CHOICES, [*CHOICES, REPORT]),
    "choices-100000": ("choices(100_000)", FIT_CHOICES, CHOICES),
    "panel-2000": ("choices(2000, 10)", FIT_PANEL, [*PEOPLE, *FORECASTS, REPORT]),
    "panel-20000": ("choices(20_000, 20)", FIT_PANEL, [*PEOPLE, ".predict()"]),
    "people-100": ("walkers(8, 100, 1)", FIT, [*PEOPLE, REPORT]),
    "people-3000": ("walkers(24, 100, 30)", FIT, PEOPLE),
    "games-20": ("games(20, 600)", "birl.fit_comparisons(table)", [*GAMES, REPORT]),
    "games-120": ("games(120, 5000)", "birl.fit_comparisons(table)", GAMES),
    "routes-120": ("town(6, 400, 10)", FIT_ROUTES, [*ROUTES, REPORT]),
    "routes-960": ("town(16, 3000, 30)", FIT_ROUTES, ROUTES),
    "deadline-36": ("deadline(6, 10, 300)", FIT, [*READS, REPORT]),
    "deadline-256": ("deadline(16, 25, 2500)", FIT, READS),
    "tasks-77": ("tasks(4, 40)", FIT_TASKS, [*TASKS, REPORT]),
    "tasks-869": ("tasks(16, 400)", FIT_TASKS, TASKS),
    "verdicts-300": ("verdicts(5, 60, 300)", FIT_VERDICTS, [*VERDICTS, REPORT]),
    "verdicts-5000": ("verdicts(14, 800, 5000)", FIT_VERDICTS, VERDICTS),
    "continuous-1000": ("heater(25)", FIT, [*READS, REPORT]),
    "continuous-10000": ("heater(250)", FIT, READS),
    "lake-16": ("lake(4)", FIT, LAKE),
    "lake-900": ("lake(30)", FIT, LAKE),
}


def timed(call, names):
    """Its seconds, CPU seconds and peak GB, and its result."""
    *before, last = ("posterior" + call if call[0] == "." else call).split("; ")
    if call.startswith("bayes-irl"):
        program = "import sys; from bayes_irl.front.cli import main; sys.exit(main())"
        command = [sys.executable, "-c", program, *call.split()[1:]]
        last = f"subprocess.run({command}, check=True, capture_output=True, timeout={PATIENCE - 1})"
    exec("\n".join(before), names)
    start, used = time.perf_counter(), sum(os.times()[:4])
    result = eval(last, names)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return (time.perf_counter() - start, sum(os.times()[:4]) - used, peak), result


def measure(problem, calls):
    """Print a line of JSON for the fit, and for each call that does not fail."""
    import speed_problems

    import bayes_irl as birl

    warnings.simplefilter("ignore")
    inputs, fit, _ = PROBLEMS[problem]
    modules = [importlib.import_module(name) for name in IMPORTED]
    modules += [getattr(birl, name) for name in birl.__all__]
    names = eval(inputs, vars(speed_problems))
    names |= {"birl": birl, "az": modules[0], "subprocess": subprocess}
    figures, names["posterior"] = timed(fit, names)
    if figures[0] < QUICK:
        figures, names["posterior"] = timed(fit, names)
    print(json.dumps([fit, figures]), flush=True)
    for call in calls:
        if not (child := os.fork()):
            try:
                signal.alarm(PATIENCE)
                print(json.dumps([call, timed(call, names)[0]]), flush=True)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGALRM:
            print(json.dumps([call, [float("inf")] * 3]), flush=True)


def in_a_process(problem, calls, checkout=None):
    """The figures of each call. Another `checkout` is expected to fail at some, and so is quiet."""
    here = Path(__file__).resolve()
    paths = [str(Path(checkout or here.parents[1]).resolve()), os.environ.get("PYTHONPATH", "")]
    settings = {"PYTHONPATH": os.pathsep.join(paths), "MPLBACKEND": "Agg"}
    with tempfile.TemporaryDirectory() as folder:
        run = subprocess.run(
            [sys.executable, here, "--alone", problem, "--calls", *calls],
            env=os.environ | settings,
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if checkout else None,
        )
    return dict(map(json.loads, run.stdout.splitlines()))


def cells(own, other, fit):
    """From seconds, which are None for a failure and infinite for a call that was stopped."""
    if own is None or own > PATIENCE:
        return ["failed" if own is None else f"over {PATIENCE}", "", ""]
    faster = "" if other is None else f"{min(other, PATIENCE) / own:.1f}"
    return [f"{own:.3f}", "over " * (other == float("inf")) + faster, f"{own / fit:.1f}"]


def compare(problems, words, checkout, clock):
    headings = ["problem", "call", "seconds", "times faster", "times its fit", "peak GB"]
    print("|", " | ".join(headings), "|\n" + "| --- " * len(headings) + "|", flush=True)
    for problem in problems:
        _, fit, calls = PROBLEMS[problem]
        calls = [call for call in calls if any(word in call for word in words)]
        if not calls and not any(word in fit for word in words):
            continue
        own = in_a_process(problem, calls)
        other = in_a_process(problem, calls, checkout) if checkout else {}
        # The CPU clock ticks in hundredths.
        mine, theirs = (
            {k: max(v[clock], 0.01 * clock) for k, v in x.items()} for x in (own, other)
        )
        for call in [fit, *calls]:
            row = cells(mine.get(call), theirs.get(call), mine.get(fit))
            peak = f"{own[call][2]:.2f}" if row[2] and not call.startswith("bayes-irl") else ""
            code = call.rpartition("; ")[2].removeprefix(".")
            print(f"| {problem} | `{code}` |", " | ".join([*row, peak]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("problems", nargs="*", default=PROBLEMS, help=", ".join(PROBLEMS))
    parser.add_argument("--calls", nargs="*", default=[""])
    parser.add_argument("--beside")
    parser.add_argument("--cpu", action="store_true", help="count CPU seconds, on a busy machine")
    parser.add_argument("--alone", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.alone:
        measure(options.alone, options.calls)
    else:
        chosen = [name for name in PROBLEMS if {name, name.split("-")[0]} & {*options.problems}]
        compare(chosen, options.calls, options.beside, int(options.cpu))

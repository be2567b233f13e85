"""How often the model checks raise a flag on continuous states, rightly and wrongly.

python benchmarks/check_rates_continuous.py
"""

import continuous_problems as problems
import numpy as np
import pandas as pd

import bayes_irl as birl

RUNS = 20
PROBLEM = problems.steering(2)
FEWER = {name: each for name, each in problems.FEATURES.items() if name != "bump"}
MODELS = {
    "true": {"features": problems.FEATURES},
    "without bump": {"features": FEWER},
    "without bump, no residual": {"features": FEWER, "residual": None},
}


def run(seed):
    frame = problems.to_frame(*PROBLEM.episodes(2000, np.random.default_rng([seed, 1])))
    demos = birl.Demonstrations(frame, **problems.log_columns(frame))
    mdp, flags = birl.ContinuousMDP(PROBLEM.n_actions, PROBLEM.discount), {}
    for name, model in MODELS.items():
        flags[name] = ~birl.fit(demos, mdp, **model, draws=200, progress=False).check()["passed"]
    return pd.DataFrame(flags).T.astype(int)


if __name__ == "__main__":
    print(f"Flags in {RUNS} runs:\n{sum(map(run, range(RUNS)))}")

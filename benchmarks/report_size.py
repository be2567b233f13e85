"""The report's size and cost on a large gridworld.

python benchmarks/report_size.py [--size 100]
"""

import argparse
import tempfile
import time
from pathlib import Path

import bayes_irl as birl


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100, help="the side of the grid")
    size = parser.parse_args().size
    world = birl.datasets.gridworld(size, terrains=8, episodes=size**2 // 10, steps=100)
    start = time.perf_counter()
    posterior = birl.fit(world.demos, world.mdp, world.features, progress=False)
    fitting = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.html")
        posterior.report(path)
        reporting = time.perf_counter() - start - fitting
        megabytes = path.stat().st_size / 1e6
    print("| states | choices | fit | report | report / fit | file |")
    print("| --- | --- | --- | --- | --- | --- |")
    print(
        f"| {size**2:,} | {len(world.demos):,} | {fitting:.1f} s | {reporting:.1f} s "
        f"| {reporting / fitting:.2f} | {megabytes:.2f} MB |"
    )


if __name__ == "__main__":
    main()

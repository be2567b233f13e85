"""Chains of NUTS on every core, compiled once for each shape of problem.

`numpyro.infer.MCMC` compiles its loop again on each run, and reaches a second core only through a
global setting. Here threads call one compiled transition, which releases the interpreter's lock.
"""

from collections.abc import Callable
from functools import partial, reduce

import jax
import numpy as np

from bayes_irl.engines.nuts.kernel import STATISTICS, Reference, Target, state_at, transition
from bayes_irl.engines.nuts.samples import kept_type
from bayes_irl.engines.nuts.warmup import FIRST_STEP, DrawSums, StepSearch, stopping
from bayes_irl.linalg.threads import in_parallel

# The iterations between two meetings of the chains, when an interrupt is also seen.
CHUNK = 20
# The warm-up's windows, in chunks. The first only finds the bulk, and the last only the step. The
# reference is refitted after each of the others.
WINDOWS = (1, 1, 2, 4, 5, 2)
WARMUP = CHUNK * sum(WINDOWS)
# From the second refit on, the warm-up ends once no log sd moves by more than this.
SETTLED = 0.1
RETRIES = 2

type Kept = dict[str, np.ndarray]


class _Chain:
    """Its random numbers are its own, so no draw depends on how the threads take turns."""

    def __init__(self, target: Target, data: object, number: int, rng: np.random.Generator) -> None:
        self.move, self.number = partial(transition, target, data, rng), number
        self.state = state_at(target, data, rng.uniform(-1, 1, target.size))
        self.search = StepSearch(FIRST_STEP)

    def warm_up(self, reference: Reference) -> DrawSums:
        sums = DrawSums.empty(len(reference.mean))
        for _ in range(CHUNK):
            self.state, statistics = self.move(self.state, reference, self.search.step)
            self.search.update(statistics["acceptance_rate"])
            sums = sums.plus(DrawSums.of(self.state, reference))
        return sums

    def draw(
        self, reference: Reference, step: float, places: range, kept: tuple[Kept, Kept]
    ) -> None:
        for place in places:
            self.state, statistics = self.move(self.state, reference, step)
            for name, value in self.state.record.items():
                kept[0][name][self.number, place] = value
            for name, figure in statistics.items():
                kept[1][name][self.number, place] = figure


def run_chains[Data](
    target: Target[Data],
    data: Data,
    *,
    chains: int,
    draws: int,
    seed: int,
    tick: Callable[[int], object] = lambda count: None,
) -> tuple[Kept, Kept]:
    """The records and the sampler's statistics, each array (chains, draws, ...).

    Call it inside `jax.enable_x64`. `tick` is told of the iterations as they finish.
    """
    data, rngs = jax.device_put(data), np.random.default_rng([seed, 6]).spawn(chains)
    every = [_Chain(target, data, number, rng) for number, rng in enumerate(rngs)]
    reference, step = _warm_up(every, target.size, tick)
    records = {
        name: np.empty((chains, draws, *each.shape), kept_type(chains * draws * each.size))
        for name, each in every[0].state.record.items()
    }
    statistics: Kept = {name: np.empty((chains, draws), kind) for name, kind in STATISTICS.items()}
    done, retries = 0, RETRIES
    while done < draws:
        places = range(done, done := min(done + CHUNK, draws))
        _on_each(every, _Chain.draw, reference, stopping(step), places, (records, statistics))
        tick(len(places))
        if retries and statistics["diverging"][:, :done].sum() > max(1, done * chains / 1000):
            # The adapted step is too long for some corner, so start again with a shorter one.
            tick(-done)
            step, done, retries = step / 2, 0, retries - 1
    return records, statistics


def _warm_up(
    chains: list[_Chain], size: int, tick: Callable[[int], object]
) -> tuple[Reference, float]:
    """The chains pool what they learn, and end with one step."""
    reference = Reference(np.zeros(size), np.ones(size))
    for number, chunks in enumerate(WINDOWS):
        sums = DrawSums.empty(size)
        for _ in range(chunks):
            sums = reduce(DrawSums.plus, _on_each(chains, _Chain.warm_up, reference), sums)
            tick(CHUNK)
        for chain in chains:
            chain.search = StepSearch(chain.search.average)
        if 0 < number < len(WINDOWS) - 1:
            before, reference = reference, sums.refit(reference)
            if number > 1 and np.abs(np.log(reference.sd / before.sd)).max() < SETTLED:
                tick(CHUNK * sum(WINDOWS[number + 1 :]))
                break
    return reference, np.exp(np.mean(np.log([chain.search.average for chain in chains])))


def _on_each[Result](
    chains: list[_Chain], method: Callable[..., Result], *arguments: object
) -> list[Result]:
    def call(chain: _Chain) -> Result:
        with jax.enable_x64(True):  # Each thread has a setting of its own.
            return method(chain, *arguments)

    return list(in_parallel(call, chains))

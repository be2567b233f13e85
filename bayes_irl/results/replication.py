"""The log's choices, simulated again from each posterior draw."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import entr

from bayes_irl.engines.fit import Fit
from bayes_irl.linalg.quantiles import Marginals
from bayes_irl.linalg.softmax import total
from bayes_irl.linalg.threads import in_parallel
from bayes_irl.results.score_tests import LEAST_VARIANCE
from bayes_irl.spaces.survey import ChoiceRows

# NumPy refuses probabilities whose sum round-off has taken past 1.
ROUND_OFF = 1e-13


class Replicated(NamedTuple):
    """What one pass over the draws tells about the choices at n states in R regions."""

    policy: Marginals  # (n, A), with a 90% band
    visitors: np.ndarray  # (n, A) the mean policy of those who chose in each state
    information: np.ndarray  # (n,) what one more choice would tell about the reward, in nats
    tail: float  # the share of simulated logs that fit their draw worse than the real one does
    available: np.ndarray  # (R, A)
    counts: np.ndarray  # (R, A)
    chances: np.ndarray  # (R, A): the mean policy, over the region's choices


def replicate(
    fit: Fit, sample: ChoiceRows, regions: np.ndarray, own: np.ndarray | None = None
) -> Replicated:
    """Choices are simulated state by state, and counted over `regions` (n,).

    Where people differ, the draws are about the mean person and not about those who were logged.
    Each row's `own` policy (rows, A) then takes their place.
    """
    counts, rng = sample.counts, np.random.default_rng([fit.settings.seed, 6])
    member = sparse.csr_array((np.ones(len(regions)), (regions, np.arange(len(regions)))))
    # Only whole choices can be simulated, and a sampled state stands for at least one.
    whole = np.round(counts) if sample.states.counts is not None else np.ceil(counts)
    # A region's only choice adds nothing to the `misfit`.
    seen = whole.any(axis=1) & ((member @ whole).sum(axis=1) > 1)[regions]
    visits, pool = whole[seen].sum(axis=1), member[np.unique(regions[seen])][:, seen]

    def is_worse(draw: tuple[np.ndarray, np.random.Generator]) -> bool:
        """Whether a log that is simulated from one policy (n, A) fits it worse."""
        policy, rng = draw[0][seen], draw[1]
        simulated = rng.multinomial(visits.astype(int), policy / (1 + ROUND_OFF))
        chances = pool @ (policy * visits[:, None]) / pooled_visits
        return misfit(pool @ simulated, chances) >= misfit(real, chances)

    def visit(policies: np.ndarray) -> None:
        entropy[:] += summed_entropy(policies)
        count = policies.shape[2]
        each = np.moveaxis(policies, -1, 0) if visitors is None else [visitors] * count
        worse.extend(in_parallel(is_worse, zip(each, rng.spawn(count), strict=True)))

    real, pooled_visits, entropy = pool @ whole[seen], pool @ visits[:, None], np.zeros(len(counts))
    worse: list[bool] = []
    visitors = None if own is None else sample.by_state(own, np.zeros(counts.shape))
    band = fit.scan_policies(sample.states, visit)
    logged = band.mean if own is None else sample.by_state(own, band.mean)
    information = np.maximum(entr(np.maximum(band.mean, 0)).sum(axis=1) - entropy / len(worse), 0)
    shares = member * np.where(counts.any(axis=1), counts.sum(axis=1), 1)
    mean = shares @ logged / shares.sum(axis=1)[:, None]
    available = member @ sample.states.available > 0
    tail = float(np.mean(worse))
    return Replicated(band, logged, information, tail, available, member @ counts, mean)


def summed_entropy(policy: np.ndarray) -> np.ndarray:
    """(n,) over the draws of a `policy` (n, A, draws).

    It only ranks the states, and logarithms in single precision are several times as fast.
    """
    flat = policy.reshape(len(policy), -1)
    logs = np.log(np.maximum(flat, np.finfo(np.float32).tiny, dtype=np.float32))
    return -np.einsum("sv,sv->s", flat, logs)


def misfit(counts: np.ndarray, policy: np.ndarray) -> float:
    """A chi-squared statistic, from arrays (states, actions).

    How often a state is visited depends on what was chosen there, which biases the usual statistic
    over many thinly visited states. Products of distinct choices' errors have mean 0 regardless.
    """
    expected = total(counts)[:, None] * policy
    own = counts * (1 - 2 * policy) + expected * policy
    return float(np.sum(((counts - expected) ** 2 - own) / (expected + LEAST_VARIANCE)))

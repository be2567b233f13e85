import numpy as np
import pytest

from bayes_irl.linalg import threads


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)


@pytest.mark.parametrize("primes", [False, True])
def test_results_keep_their_order_and_the_error_state(primes):
    assert list(threads.in_parallel(abs, range(0, -9, -1), primes=primes)) == list(range(9))
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        list(threads.in_parallel(np.exp, [1.0, 2.0, 1e4], primes=primes))


def test_an_error_lifts_the_limit_on_blas():
    with pytest.raises(ZeroDivisionError) as kept:
        list(threads.in_parallel(lambda x: 1 / x, threads.in_parallel(abs, range(-2, 30))))
    assert kept.traceback and threads._holders == 0

"""R-hat and effective sample sizes, from ArviZ."""

import numpy as np

from bayes_irl.linalg.threads import by_rows

RELIABLE_R_HAT = 1.01
# Among thousands of values some R-hat passes 1.01 by chance alone.
RELIABLE_R_HAT_OF_MANY = 1.05
RELIABLE_SAMPLE_SIZE = 100


def chain_diagnostics(values: np.ndarray, chains: int) -> dict[str, np.ndarray]:
    """`r_hat` and `ess_bulk` of draws (..., chains · draws). A constant counts as converged."""
    from arviz_stats.base import array_stats

    def of_rows(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        part = np.ascontiguousarray(values[rows])
        by_chain = part.reshape(*part.shape[:-1], chains, part.shape[-1] // chains)
        moving = np.ptp(part, axis=-1) > 0
        r_hat, size = np.ones(moving.shape), np.full(moving.shape, float(part.shape[-1]))
        if moving.any():
            varying = by_chain[moving]
            # One chain is compared with itself, half against half.
            half = varying.shape[2] // 2
            compared = varying if chains > 1 else varying[:, 0, : 2 * half].reshape(-1, 2, half)
            with np.errstate(all="ignore"):
                r_hat[moving] = np.nan_to_num(array_stats.rhat(compared), nan=1.0, posinf=1e6)
                size[moving] = array_stats.ess(varying, method="bulk")
        return r_hat, size

    return dict(zip(("r_hat", "ess_bulk"), by_rows(of_rows, values), strict=True))

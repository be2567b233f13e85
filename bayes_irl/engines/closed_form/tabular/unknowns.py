"""The values of the linear model's unknowns, and moves between them."""

from typing import NamedTuple

import numpy as np


class Response(NamedTuple):
    """A solution of the linear model, or a change in one. Any batch axis comes last."""

    coordinates: np.ndarray  # (S, ...) the potential
    shift: np.ndarray  # (S, A, ...) the log policy
    dual: np.ndarray  # (S, A, ...) the residual times its prior precision

    def plus(self, other: "Response", weights: np.ndarray) -> "Response":
        """Add the columns of `other`, combined with `weights` (columns, ...)."""
        return Response(*(np.tensordot(each, weights, 1) for each in other)).add(self)

    def add(self, other: "Response") -> "Response":
        """In place."""
        for mine, theirs in zip(self, other, strict=True):
            mine += theirs
        return self


class Point(NamedTuple):
    """Where the model is linearised."""

    coefficients: np.ndarray
    coordinates: np.ndarray
    log_policy: np.ndarray
    score: np.ndarray
    error_gradient: np.ndarray | float = (
        0.0  # any further gradient of the log posterior in the coordinates
    )


class Step(NamedTuple):
    """The move from a `Point` to the mean of the linear model. `dual` is its new value."""

    coefficients: np.ndarray
    response: Response

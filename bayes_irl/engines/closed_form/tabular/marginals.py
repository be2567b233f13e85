"""The posterior's marginals at temperature 1, for the result of either engine."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayes_irl.engines.closed_form.tabular.linearised import linearise
from bayes_irl.engines.closed_form.tabular.mixture import Component, Mixture
from bayes_irl.engines.closed_form.tabular.model import MOST_EXACT_STATES, Draws
from bayes_irl.engines.closed_form.tabular.scales import SLIGHT_LAPSE
from bayes_irl.engines.closed_form.tabular.variances import Variances, variances
from bayes_irl.engines.nuts.samples import Result
from bayes_irl.engines.projection import Projection
from bayes_irl.linalg.quantiles import Marginals, StreamingMarginals, mixture_marginals
from bayes_irl.linalg.solvers import covariance_root
from bayes_irl.memory import require_memory
from bayes_irl.model.likelihoods import behaviour
from bayes_irl.model.terms.random_effects import StepCost

# Limits on the draws behind a skewed coefficient's band, and on the values that making them takes.
BAND_DRAWS = 50_000
BAND_VALUES = 20_000_000
# Most of a reward's variance is exact, so one probe for this many draws places a band as well.
DRAWS_A_PROBE = 8
# Variances at scales this close to each other mix to those at their root mean square.
CLOSE_SCALES = 0.05


class MarginalFinder:
    """Exact where the closed form allows it, and otherwise streamed from the draws."""

    def __init__(self, result: Result) -> None:
        self.result, self.model = result, result.model
        self.approximation = result.approximation
        self._found: dict[int, list[Variances]] = {}

    @cached_property
    def projection(self) -> Projection:
        """The user's columns alone define it, and a cost of each step comes after those."""
        model = self.model
        own = model.n_features - (StepCost.name in model.source.places)
        return Projection(model.process, model.features[..., :own], model.weights)

    @cached_property
    def coefficient_draws(self) -> np.ndarray:
        """For bands. The closed form's are cheap, and with few a band would depend on the order."""
        result = self.result
        if isinstance(result, Mixture) and result.shape.stratified:
            count = min(
                BAND_DRAWS, BAND_VALUES // (len(result.mode) * (len(result.shape.paths) + 4))
            )
            result = replace(result, n_draws=max(count, result.n_draws))
        return result.coefficient_draws

    def values(self, name: str, draws: Draws) -> np.ndarray:
        """One quantity of a batch of draws, with the draws last."""
        match name:
            case "policy":
                available, lapse = self.model.process.available, draws.lapse
                policy = np.exp(draws.log_policy) * available[..., None]
                return policy if lapse is None else behaviour(policy, available, lapse)
            case "least_squares_reward":
                # Shaping makes no difference, so the reward serves as well as the log policy.
                return self.projection(draws.reward).reward
            case "reward" | "potential":
                return self.model.restored(
                    name, getattr(draws, name), draws.coefficients, draws.discount
                )
            case "residual_scale":
                return draws.scales
        return getattr(draws, name)

    def find(
        self,
        names: Iterable[str],
        levels: np.ndarray,
        tick: Callable[[int], object] = lambda count: None,
    ) -> dict[str, Marginals]:
        """The marginals of several quantities, in at most one pass over the draws."""
        result = self.result
        found = {name: self._without_a_pass(name, levels) for name in names}
        streams = {
            name: StreamingMarginals(result.n_draws, levels)
            for name, marginals in found.items()
            if marginals is None
        }
        held = self.model.counts.size * StreamingMarginals.held(result.n_draws, levels)
        size = held * len({"policy", "reward", "least_squares_reward"}.intersection(streams))
        require_memory(size, "This summary", "Raise `prob`, or fit with fewer `draws`.")
        if streams:
            for positions, draws in result.batches():
                for name, stream in streams.items():
                    stream.add(self.values(name, draws))
                tick(len(positions))
        return {name: marginals or streams[name].result() for name, marginals in found.items()}

    @cached_property
    def floor(self) -> np.ndarray:
        """The reward's standard deviation (S, A) if the policy and dynamics were known exactly."""
        mixture = self.approximation
        if self.model.known_log_policy is not None and self.model.uncertainty is None:
            return np.sqrt(mixture.average([each.reward for each in self._variances("reward")]))
        scales, policy = np.sqrt(mixture.scales.moment(2)), mixture.heaviest.policy
        known = linearise(self.model, policy, scales, np.zeros(policy.shape), known=True)
        rng = np.random.default_rng([mixture.seed, 5])
        return np.sqrt(variances(known, max(self._probes(4), 100), rng, mixture.consistent).reward)

    def _probes(self, draws_a_probe: int) -> int:
        """For a reward's variance. Formats 1 and 2 took one for each `draws_a_probe` draws."""
        mixture, is_large = self.approximation, self.model.process.n_states > MOST_EXACT_STATES
        return mixture.n_draws // (
            DRAWS_A_PROBE if is_large and mixture.consistent else draws_a_probe
        )

    def _variances(self, name: str) -> list[Variances]:
        mixture = self.approximation
        probes = self._probes(1) if name == "reward" else mixture.n_draws
        if probes not in self._found:
            rng, parts = np.random.default_rng([mixture.seed, 4]), mixture.components
            fewest = 50 if probes == mixture.n_draws else 16
            if (typical := self._typical_component()) is not None:
                found = [variances(typical.linearised(self.model), max(probes, fewest), rng)] * len(
                    parts
                )
            else:
                found = [
                    variances(
                        part.linearised(self.model),
                        max(int(probes * weight), fewest),
                        rng,
                        mixture.consistent,
                    )
                    for part, weight in zip(parts, mixture.weights.ravel(), strict=True)
                ]
            self._found[probes] = found
        return self._found[probes]

    def _typical_component(self) -> Component | None:
        """One whose variances can stand for all, where each costs a large factorisation."""
        mixture, parts = self.approximation, self.approximation.components
        if self.model.process.n_states <= MOST_EXACT_STATES or not mixture.consistent:
            return None
        scales = np.sqrt(mixture.average([each.scales**2 for each in parts]))
        is_close = all(np.allclose(each.scales, scales, rtol=CLOSE_SCALES) for each in parts)
        is_close &= max(each.lapse for each in parts) < SLIGHT_LAPSE
        if len(parts) < 2 or not is_close or self.model.discount or self.model.priors.spreads:
            return None
        roots = [each.coefficient_root @ each.coefficient_root.T for each in parts]
        root = covariance_root(mixture.average(roots))
        return mixture.heaviest._replace(scales=scales, coefficient_root=root)

    def _without_a_pass(self, name: str, levels: np.ndarray) -> Marginals | None:
        result = self.result
        if isinstance(result, Mixture):
            if name == "residual_scale" and (exact := result.scale_marginals(levels)):
                return exact
            if result.has_gaussian(name):
                means, spreads = self._gaussian(result, name)
                return mixture_marginals(
                    result.weights.ravel(), np.array(means), np.array(spreads), levels
                )
        if name in ("coefficients", "residual_scale"):
            draws = self.coefficient_draws if name == "coefficients" else result.scale_draws
            stream = StreamingMarginals(draws.shape[-1], levels)
            stream.add(draws)
            return stream.result()
        return None

    def _gaussian(self, mixture: Mixture, name: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
        parts = mixture.components
        if name == "coefficients":
            spreads = [np.sum(part.coefficient_root**2, axis=1) for part in parts]
            return [part.coefficients for part in parts], spreads
        further = 0 if mixture.correction is None else mixture.correction_of_reward[1]
        return self.means(name), [getattr(each, name) + further for each in self._variances(name)]

    def means(self, name: str) -> list[np.ndarray]:
        """Each component's, of a "reward" or "potential" that is a mixture of Gaussians."""
        mixture = self.approximation
        shift = 0 if mixture.correction is None else mixture.correction_of_reward[0]
        return [
            shift
            + (model := part.model_in(self.model)).restored(
                name,
                part.reward if name == "reward" else model.process.basis @ part.coordinates,
                part.coefficients,
            )
            for part in mixture.components
        ]

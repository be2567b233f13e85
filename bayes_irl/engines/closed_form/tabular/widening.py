"""From the simple fit to one with a smooth residual, lapses and a learnt discount."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from bayes_irl.engines.closed_form.chances import ChancePosterior, Slope, learn_chance
from bayes_irl.engines.closed_form.screening import PLAIN_EVIDENCE, matters
from bayes_irl.engines.closed_form.tabular import slopes
from bayes_irl.engines.closed_form.tabular.common_draws import CommonDraws
from bayes_irl.engines.closed_form.tabular.floors import find_floor
from bayes_irl.engines.closed_form.tabular.linearised import Linearised, WithResidual
from bayes_irl.engines.closed_form.tabular.model import Smooth, TabularModel
from bayes_irl.engines.closed_form.tabular.moments import Moments, State, match_moments
from bayes_irl.engines.closed_form.tabular.scales import MOST_SMALL_PAIRS, SLIGHT_LAPSE
from bayes_irl.engines.closed_form.tabular.smoothness import SmoothPosterior
from bayes_irl.linalg.tables import at_scores
from bayes_irl.model.chances import Chance
from bayes_irl.spaces.tabular.modes import find_modes, lacks_step_cost

# The level of its prior past which a scale is strained.
STRAINED = 0.999
# The normal score, under the screen, of the lapse rate at which a whole fit checks it.
UNLIKELY = 2.0
SLOPES = {"lapse": slopes.lapse_slope, "discount": slopes.discount_slope}


class Node(NamedTuple):
    """The central fit at one value of the learnt chances."""

    model: TabularModel
    state: State
    weight: float


def needs_widening(model: TabularModel) -> bool:
    source = model.source
    return source.smooth is not None or bool(source.chances)


def smooth_of(linear: Linearised) -> Smooth:
    """The term at a size of 0."""
    process, features = linear.process, linear.model.features
    loading = 1.0 * (process.available & ~linear.model.anchored)
    modes = find_modes(process, features.sum(axis=1), lacks_step_cost(process, features))
    modes = modes.resembling(process, features)
    return Smooth(modes, loading, np.zeros(modes.vectors.shape[1]))


def _is_strained(linear: Linearised) -> bool:
    """Whether a noise term is far larger than its prior allows, and so stands in for something."""
    limits = [prior.quantile(STRAINED) for prior in linear.model.priors.scales]
    return bool((linear.scales > limits)[linear.model.priors.learnt].any())


def _nearest(states: dict[float, State], value: float) -> State:
    return states[min(states, key=lambda each: abs(each - value))]


class Widening:
    """`found` is the fit at the medians of all that is learnt here."""

    def __init__(
        self, found: Moments, common: CommonDraws, seed: int, tick: Callable[[], object]
    ) -> None:
        self.found, self._seed, self._tick = found, seed, tick
        self.common = common
        self.tables: dict[str, np.ndarray] = {}
        self._learnt: dict[str, ChancePosterior] = {}
        self._states: dict[str, dict[float, State]] = {}  # of the fits made while learning each
        source = found.linear.model.source
        self.is_plainly_smooth = False
        # A wrong discount would pass for a smooth omission.
        self._learn_discount()
        # A fit that did not settle is no start for the smooth term, but lapses may settle it.
        if is_settled := self.found.converged:
            self._try_smooth()
        if source.lapse is not None:
            self._try_lapses(source.lapse)
        if self.found.linear.model.lapse or not is_settled:
            # Lapses can hide both of the others.
            self._learn_discount()
            self._try_smooth()

    @property
    def has_chances(self) -> bool:
        return bool(self._learnt)

    @property
    def log_factor(self) -> float:
        """The log evidence over all the chances' values, less that at their medians."""
        return sum(each.log_factor for each in self._learnt.values())

    @property
    def tilt(self) -> float:
        """Of the discount's prior."""
        return self._learnt["discount"].tilt if "discount" in self._learnt else 0.0

    @property
    def has_slight_lapses(self) -> bool:
        """Whether a large problem's only chance is a rate too small to move its averages."""
        model = self.found.linear.model
        if list(self._learnt) != ["lapse"] or model.counts.size <= MOST_SMALL_PAIRS:
            return False
        return bool(self._learnt["lapse"].nodes(is_coarse=True)[0].max() < SLIGHT_LAPSE)

    def nodes(self) -> list[Node]:
        if self.has_slight_lapses:
            model, states = self.found.linear.model, self._states["lapse"]
            rule = list(zip(*self._learnt["lapse"].nodes(is_coarse=True), strict=True))
            return [Node(model.moved(lapse=x), _nearest(states, x), share) for x, share in rule]
        nodes = [Node(self.found.linear.model, self.found.state, 1.0)]
        for name, posterior in self._learnt.items():
            rule = list(zip(*posterior.nodes(is_coarse=name == "lapse"), strict=True))
            parents, nodes = nodes, []
            for model, state, weight in parents:
                states = {posterior.median: state}
                for value, share in sorted(rule, key=lambda each: abs(each[0] - posterior.median)):
                    if value not in states:
                        self._fit_at(model, name, states, value)
                    nodes.append(Node(model.moved(**{name: value}), states[value], weight * share))
        return nodes

    def _fit(self, model: TabularModel, state: State) -> Moments:
        return match_moments(model, state, self.common, bool(model.priors.learnt.any()), self._tick)

    def _fit_at(
        self, model: TabularModel, name: str, states: dict[float, State], value: float
    ) -> Moments:
        """From the nearest of the `states`, to which it adds its own."""
        found = self._fit(model.moved(**{name: value}), _nearest(states, value))
        states[value] = found.state
        return found

    def _learn_discount(self) -> None:
        if self.found.linear.model.source.discount is not None:
            self._learn("discount", self.found.linear.process.discount)

    def _try_smooth(self) -> None:
        linear = self.found.linear
        if (term := linear.model.source.smooth) is None:
            return
        if linear.model.smooth is None:
            model = linear.model.moved(smooth=(smooth := smooth_of(linear)))
            tried = linear.with_smooth(model)
            posterior = SmoothPosterior(tried, self.found.dual, self.found.state.covariance)
            is_needed = posterior.matters or _is_strained(linear)
            if term.is_optional and not (smooth.modes.is_local and is_needed):
                self.tables |= posterior.tables()
                return
            self.is_plainly_smooth = posterior.log_factor > PLAIN_EVIDENCE
            self.common = CommonDraws.draw(model, self._seed)
            self.found = self._fit(model, replace(self.found.state, smooth=posterior.sds))
            self._states["lapse"] = {model.lapse: self.found.state}
            self._learn_discount()
        state, linear, _, dual, *_ = self.found
        self.tables |= SmoothPosterior(cast(WithResidual, linear), dual, state.covariance).tables()

    def _try_lapses(self, lapse: Chance) -> None:
        """They start from the fit without them. From scratch, any choice could pass for a lapse."""
        found, shift = self.found, np.zeros((*self.found.dual.shape, 1))
        if isinstance(found.linear, WithResidual) and self.common.noise is not None:
            shift = found.linear.perturb(self.common.noise).shift
        if floor := find_floor(found, self.common, shift):
            allocation = found.state.allocation._replace(dismissed=floor.dismissed)
            self.found = found._replace(state=replace(found.state, allocation=allocation))
        if lapse.fixed is not None:
            self.found = self._fit(found.linear.model.moved(lapse=lapse.fixed), self.found.state)
        elif floor:
            self._learn("lapse", floor.rate)
        else:
            is_needed, self.tables["lapse"] = slopes.lapses_matter(found, shift)
            if is_needed or not lapse.is_optional:
                self._learn("lapse", float(at_scores(self.tables["lapse"], 0.5)))
            elif self._was_understated(highest := float(at_scores(self.tables["lapse"], UNLIKELY))):
                self._learn("lapse", highest)

    def _was_understated(self, rate: float) -> bool:
        """Whether lapses matter after all, by a whole fit at a rate that the screen holds unlikely.

        The screen's one step cannot follow frequent lapses, which let the reward grow manyfold.
        """
        if rate < SLIGHT_LAPSE:
            return False
        found = self._fit(self.found.linear.model.moved(lapse=rate), self.found.state)
        there = slopes.lapse_slope(found, self.common)
        moves = (there.coefficients - self.found.point.coefficients) / there.sds
        # Evidence that still rises there has a Bayes factor of about 1 or more.
        return found.converged and there.slope > 0 and matters(0.0, moves**2)

    def _learn(self, name: str, first: float) -> None:
        model = self.found.linear.model
        self._states[name] = {first: self.found.state}
        fit_at = partial(self._fit_at, model, name, self._states[name])

        def slope(value: float) -> Slope:
            return SLOPES[name](fit_at(value), self.common)

        own = model.source.coefficients
        vague = len(own) * (name == "discount" and own.is_default)
        posterior = learn_chance(model.source.chances[name], first, slope, vague)
        self._learnt[name] = posterior
        self.found, self.tables[name] = fit_at(posterior.median), posterior.table

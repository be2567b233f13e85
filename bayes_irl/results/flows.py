"""Link flows and routes, under the user's labels."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_irl.data.checking import type_checked
from bayes_irl.data.display import counted
from bayes_irl.decisions.traffic import Demand, Roadworks, Traffic
from bayes_irl.engines.findings import drawn_band
from bayes_irl.memory import require_memory
from bayes_irl.progress import progress_bar
from bayes_irl.results.decisions import printed
from bayes_irl.results.summaries import band_table, check_name, check_prob

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEW_LINKS = 6


@type_checked
class Flows:
    """The expected traffic of some trips, from `Posterior.flows`. Print it for an overview.

    The bands are those of expected flows. One day's counts scatter around those.

    Attributes:
        changes: What was closed or tolled, in words.
    """

    people_note = "Each person picks routes by their own reward, and flows add up over them."

    def __init__(
        self, traffic: Traffic, demand: Demand, works: Roadworks, changes: list[str]
    ) -> None:
        self.changes, self.n_draws = changes, traffic.n_draws
        self.network, self._traffic, self._demand = traffic.space.network, traffic, demand
        self.is_for_population = traffic.fit.population is not None
        size = 4 * self.n_draws * (traffic.graph.size + len(traffic.graph.head))
        require_memory(size, "These flows", "Ask for fewer `draws`.")
        answers, unchanged = [], Roadworks.none(traffic.space)
        with progress_bar("Solving", self.n_draws, "draws", traffic.fit.settings.progress) as bar:
            for people in traffic.populations():
                after = traffic.assign(people, demand, works)
                before = traffic.assign(people, demand, unchanged) if changes else {}
                answers.append(after | {f"{k}_change": after[k] - before[k] for k in before})
                bar.update()
        self._draws = {name: np.array([each[name] for each in answers]) for name in answers[0]}

    @property
    def names(self) -> tuple[str, ...]:
        """The quantities that `summary` and `draws` know."""
        return tuple(self._draws)

    def draws(self, name: str = "flows") -> np.ndarray:
        """(draws, rows), with the rows of `summary`."""
        check_name(name, self.names)
        return self._draws[name].copy()

    def summary(self, name: str = "flows", prob: float = 0.9) -> pd.DataFrame:
        """The `mean`, `sd`, `lower` and `upper` of a quantity.

        "flows" is how often each link is driven, and "turn_flows" how often each turn is made.
        "totals" sums each feature along an average trip, and "value" is that trip's expected reward
        with its entropy. After a closure or a toll, each with "_change" added is after less before.
        """
        values, links, graph = self.draws(name), self.network.links, self._traffic.graph
        turns = pd.MultiIndex([links] * 2, [graph.tail, graph.head], names=["link", "next_link"])
        rows = {"flows": links.rename("link"), "turn_flows": turns, "value": pd.Index(["a trip"])}
        rows["totals"] = self._traffic.fit.rows["coefficients"]
        return _table(values.T, rows[name.removesuffix("_change")], prob)

    def plot(self, name: str | None = None) -> "Figure":
        """Maps of the mean and the sd of the "flows", or by default of any "flows_change"."""
        from bayes_irl.results.plots import canvas, networks

        name = name or self._main
        check_name(name, [each for each in self.names if each.startswith("flows")])
        return canvas.show(networks.flow_panels(self.network, self.summary(name), name != "flows"))

    def largest(self, count: int = FEW_LINKS) -> pd.DataFrame:
        """The links with the most flow, or after a closure or a toll the most change."""
        return self.summary(self._main).sort_values("mean", key=abs, ascending=False).head(count)

    @property
    def _main(self) -> str:
        return "flows_change" if self.changes else "flows"

    def __repr__(self) -> str:
        pairs = counted(len(self._demand.trips), "pair")
        lines = {"Trips": f"{self._demand.trips.sum():,.6g}, between {pairs} of links"}
        tables = {"Busiest links": self.largest(), "An average trip": self.summary("totals")}
        if self.changes:
            lines["Changed"] = "; ".join(self.changes)
            tables = {
                "Largest changes in flow": self.largest(),
                "Change in an average trip": self.summary("totals_change"),
                "Change in value": self.summary("value_change"),
            }
        return printed(self, "Link flows", lines, tables)


def route_table(
    traffic: Traffic, origin: int, destination: int, count: int, works: Roadworks, prob: float
) -> pd.DataFrame:
    routes, chances = traffic.likeliest(origin, destination, count, works)
    table = _table(chances, pd.RangeIndex(1, len(routes) + 1, name="rank"), prob)
    links = traffic.space.network.links
    table["links"] = pd.Series([tuple(links[route].tolist()) for route in routes], table.index)
    return table


def _table(values: np.ndarray, index: pd.Index, prob: float) -> pd.DataFrame:
    check_prob(prob)
    return band_table(drawn_band(values, prob, "hazen"), index)

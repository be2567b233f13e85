"""Example problems. Each has `.demos`, `.mdp` and `.features`, ready for `fit`."""

from bayes_irl.datasets.buses import BusEngines, bus_engines
from bayes_irl.datasets.grid import Gridworld, gridworld

__all__ = ["BusEngines", "Gridworld", "bus_engines", "gridworld"]

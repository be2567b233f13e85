"""States that remember, built for the user."""

from collections.abc import Mapping
from typing import Annotated, Any, cast

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import FeatureSet, Label, Labels, Several, Values
from bayes_irl.data.checking import KeywordsOf, type_checked
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.labels import as_index, distinct_labels, listing, show
from bayes_irl.errors import InputError
from bayes_irl.front.mdp import MDP
from bayes_irl.spaces.survey import positions
from bayes_irl.spaces.tabular.lifting import lift_log
from bayes_irl.spaces.tabular.product import Product
from bayes_irl.spaces.tabular.space import TabularSpace, require_known_dynamics
from bayes_irl.spaces.tabular.steps import step_array

_BUILT = ("transitions", "states", "actions", "terminal", "available", "coordinates")
type BaseKeywords = Annotated[Any, KeywordsOf(TabularSpace, but=_BUILT)]


@type_checked
class StateSpace:
    """A problem whose states also hold some memories. It keeps only those that can be reached.

    Args:
        base: An `MDP`. Or a list of actions, if the memories are the whole state.
        memories: Names mapped to a `Count`, a `LastAction` or a `Visited`.
        initial: The base's states where episodes can start. By default, any.
        **keywords: Changes to the base, such as a `horizon`. A list of actions needs a `discount`.

    Attributes:
        mdp: The new problem. A state is the base's, followed by each memory.
        table: A row for each of its states, and a column for each part.
        starts: Booleans (S,): where an episode can start, as `simulate` takes in `initial`.

    >>> from bayes_irl import Count, LastAction
    >>> memories = {"years": Count("work", most=2), "last": LastAction("work")}
    >>> space = StateSpace(["rest", "work"], memories, discount=0.9)
    >>> space.mdp.states.tolist()
    [(0, 'none'), (1, 'none'), (1, 'work'), (2, 'none'), (2, 'work')]
    >>> space.on("work", space.table["years"]).tolist()
    [[0.0, 0.0], [0.0, 1.0], [0.0, 1.0], [0.0, 2.0], [0.0, 2.0]]
    """

    def __init__(
        self,
        base: TabularSpace | Several,
        memories: Mapping,
        *,
        initial: Labels | None = None,
        **keywords: BaseKeywords,
    ) -> None:
        has_states = hasattr(base, "transitions")
        given: Any = base
        base = cast(MDP, given.replace(**keywords) if has_states else _one_state(given, keywords))
        require_known_dynamics(base, "StateSpace")
        first = np.flatnonzero(~base.is_terminal)
        if initial is not None:
            first = positions(initial, base.states, "state", "initial")
        self._product = product = Product(base, dict(memories), first, has_states)
        self.table: pd.DataFrame = product.table(product.parts)
        own, final = product.parts[0], base.final_value
        self.mdp = MDP(
            product.transitions(),
            base.discount,
            base.temperature,
            as_index(self.table),
            base.actions,
            base.is_terminal[own],
            base.available[own],
            horizon=base.horizon,
            final_value=None if final is None else final[own],
            first_step=base.first_step,
        )
        self.table.index, self.starts = self.mdp.states, product.is_start

    def lift(self, demos: Demonstrations) -> Demonstrations:
        """A log of the base, with each row's memories worked out from its episode so far.

        A state column that has a memory's name gives that memory's value. It is needed where
        episodes start unlike, enter after the first step or have gaps. Rows before the MDP's
        `first_step` set the memories, and are then left out.
        """
        lifted = Demonstrations.from_log(lift_log(self._product, demos, self.mdp.states))
        lifted.counts(self.mdp)
        return lifted

    def features(self, features: FeatureSet) -> dict[Label, np.ndarray]:
        """The base's features as arrays over the new states. They ignore the memories."""
        base, own = self._product.base, self._product.parts[0]
        if not isinstance(features, Mapping):
            table = base.checked_features(features)
            features = dict(zip(table.names, np.moveaxis(table.values, -1, 0), strict=True))
        lifted = {
            name: step_array(base, feature, f"feature {show(name)}")[:, own]
            for name, feature in features.items()
        }
        return {name: each if len(each) > 1 else each[0] for name, each in lifted.items()}

    def on(self, actions: Labels, value: Values | None = None) -> np.ndarray:
        """A feature that is `value` on choosing some `actions`, and otherwise 0.

        `value` is 1, or any feature, such as a column of the `table` or a value for each step.
        """
        mdp = self.mdp
        chosen = np.isin(range(mdp.n_actions), positions(actions, mdp.actions, "action"))
        feature = np.where(chosen, step_array(mdp, 1.0 if value is None else value, "value"), 0.0)
        return feature if len(feature) > 1 else feature[0]

    def __repr__(self) -> str:
        return f"StateSpace({listing(self.table.columns)}: {self.mdp!r})"


def _one_state(actions: Several, keywords: dict) -> MDP:
    labels = distinct_labels(actions, "actions")
    if "discount" not in keywords or not len(labels):
        raise InputError("Without an MDP, StateSpace needs a list of actions and a `discount`.")
    return MDP(np.ones((1, len(labels), 1)), actions=labels, **keywords)

"""What a deadline changes in a problem over listed states."""

from functools import cached_property, partial

import numpy as np

from bayes_irl.data.argument_types import FeatureSet, NamedFeatures
from bayes_irl.data.checking import type_checked
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.features import Features
from bayes_irl.spaces.horizon.layers import HorizonLayers
from bayes_irl.spaces.horizon.survey import HorizonSurvey
from bayes_irl.spaces.levels import typical_differences
from bayes_irl.spaces.survey import Survey
from bayes_irl.spaces.tabular.features import align_features
from bayes_irl.spaces.tabular.space import TabularSpace
from bayes_irl.spaces.tabular.steps import step_array


@type_checked
class TimedSpace(TabularSpace):
    """With a `horizon`, the features' values are (T, S, A, K) if any of them changes over time."""

    @cached_property
    def layers(self) -> HorizonLayers | None:
        return None if self.horizon is None else HorizonLayers(self)

    def survey(self, demos: Demonstrations | None) -> "Survey":
        """How results read the problem's `layers`."""
        return HorizonSurvey(self, demos)

    def checked_features(self, given: FeatureSet | None) -> Features:
        if self.horizon is None:
            return super().checked_features(given)
        return align_features(given, self, partial(step_array, self))

    def typical_differences(
        self, features: NamedFeatures, demos: Demonstrations | None
    ) -> np.ndarray:
        if self.horizon is None:
            return super().typical_differences(features, demos)
        values = self.checked_features(features).values
        available = np.broadcast_to(self.available, values.shape[:-1]).reshape(-1, self.n_actions)
        return typical_differences(values.reshape(*available.shape, values.shape[-1]), available)

"""What a file of the present format holds: each kind of record, and its keys.

The tags and keys here are the format. They must not change unless `FORMAT_VERSION` rises and a
migration is added. Where an attribute is not named as its key is, write `key=attribute`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from bayes_irl.data.choice_table import ChoiceForm
from bayes_irl.data.coding import FeatureCoding
from bayes_irl.data.comparisons import ComparisonForm
from bayes_irl.data.covariates import Covariates
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.features import DenseFeatures
from bayes_irl.data.log import Log
from bayes_irl.data.network import RoadNetwork
from bayes_irl.data.sparse_features import SparseFeatures
from bayes_irl.data.trips import TripColumns
from bayes_irl.engines.basis_fit import BasisFit
from bayes_irl.engines.closed_form.basis.draws import ContinuousDraws
from bayes_irl.engines.closed_form.basis.policy import SoftmaxPolicy
from bayes_irl.engines.closed_form.layered.draws import Diagnosis, Drawn
from bayes_irl.engines.closed_form.layered.pooled import Recipes
from bayes_irl.engines.closed_form.league.league import League
from bayes_irl.engines.closed_form.league.mixture import Ratings
from bayes_irl.engines.closed_form.league.propagation import OddsSites, Propagated
from bayes_irl.engines.closed_form.people.layout import Parameters
from bayes_irl.engines.closed_form.people.persons import PersonSites
from bayes_irl.engines.closed_form.people.pooled import Correction
from bayes_irl.engines.closed_form.people.surface import Curves, Patches, Surface
from bayes_irl.engines.closed_form.tabular.mixture import Component, Mixture
from bayes_irl.engines.closed_form.tabular.model import Draws, Smooth, TabularModel
from bayes_irl.engines.closed_form.tabular.profile import Shape
from bayes_irl.engines.closed_form.tabular.scales import ScalePosterior
from bayes_irl.engines.compared_fit import ComparedFit
from bayes_irl.engines.layered_fit import LayeredFit
from bayes_irl.engines.league_fit import LeagueFit
from bayes_irl.engines.nuts.samples import Samples
from bayes_irl.engines.population import Population
from bayes_irl.engines.settings import Settings
from bayes_irl.engines.tabular_fit import TabularFit
from bayes_irl.engines.tasks_fit import TasksFit
from bayes_irl.linalg.quantiles import Marginals
from bayes_irl.model.category_prior import CategoryPrior, TrendedPrior
from bayes_irl.model.chances import Chance
from bayes_irl.model.likelihoods import Choices, KnownPolicy
from bayes_irl.model.model import Model, ModelTask
from bayes_irl.model.priors import RootPrior, Scale
from bayes_irl.model.terms.coefficients import Coefficients
from bayes_irl.model.terms.noise import PairNoise, SmoothNoise, StateNoise
from bayes_irl.model.terms.people import PersonEffects
from bayes_irl.model.terms.term import ColumnTerm
from bayes_irl.model.terms.ties import Ties
from bayes_irl.spaces.basis.columns import Basis
from bayes_irl.spaces.basis.functions import Outside, PowerFeature
from bayes_irl.spaces.basis.network import Network
from bayes_irl.spaces.basis.resolution import TruncationError
from bayes_irl.spaces.basis.space import ContinuousMDP, FeatureFunctions
from bayes_irl.spaces.routes.space import RouteSpace
from bayes_irl.spaces.tabular.comparisons import ComparedSpace
from bayes_irl.spaces.tabular.estimation import DynamicsUncertainty
from bayes_irl.spaces.tabular.modes import Modes
from bayes_irl.spaces.tabular.space import TabularSpace
from bayes_irl.spaces.tabular.tasks import TaskSpace
from bayes_irl.storage.labels import pack_label, unpack_label
from bayes_irl.storage.stand_ins import AbsentSimulator, Remembered


class Record(NamedTuple):
    """`arguments` go to the constructor. `attributes` are set after it, if the file has them."""

    kind: type
    arguments: str
    attributes: str = ""
    build: Callable[..., object] | None = None  # takes the constructor's place
    getters: Mapping[str, Callable[[Any], object]] = {}  # for what is not a plain attribute


def _log(state_name: object, **arrays: Any) -> Log:
    # Its source is a path on the user's machine, which has no place in a file that they share.
    return Log(source="the saved log", state_name=unpack_label(state_name), **arrays)


def _form(kind: type, labels: str, others: str) -> Record:
    """A table's form. Each of `labels` holds a label, or a list of them."""

    def getter(key: str) -> Callable[[object], object]:
        def packed(form: object) -> object:
            value = getattr(form, key)
            return pack_label(tuple(value) if isinstance(value, list | pd.Index) else value)

        return packed

    def build(**given: object) -> object:
        return kind(**given | {key: unpack_label(given[key]) for key in labels.split()})

    getters = {key: getter(key) for key in labels.split()}
    return Record(kind, f"{labels} {others} decimal encoding", build=build, getters=getters)


LAYERED = "model settings drawn diagnosis population recipes sampler_statistics"
SCHEMA = {
    # The model.
    "model": Record(Model, "terms tasks potential_prior people lapse discount sharpness"),
    "task": Record(ModelTask, "space likelihood"),
    "choices": Record(Choices, "demonstrations=demos"),
    "known policy": Record(KnownPolicy, "log_policy read_at"),
    "coefficients": Record(Coefficients, "name scales features prior group is_gaussian is_default"),
    "column term": Record(ColumnTerm, "name scales features prior group"),
    "ties": Record(Ties, "name scales features prior group"),
    "state noise": Record(StateNoise, "name scales"),
    "pair noise": Record(PairNoise, "name scales weights anchor"),
    "smooth noise": Record(SmoothNoise, "name scales is_optional"),
    "person effects": Record(
        PersonEffects, "units varying correlated types covariates is_optional is_gaussian"
    ),
    "covariates": Record(Covariates, "people names values"),
    "gaussian prior": Record(RootPrior, "mean root description"),
    "category prior": Record(CategoryPrior, "sds variable description"),
    "trended prior": Record(TrendedPrior, "plain trends doubt description"),
    "scale": Record(Scale, "name fixed log_density description"),
    "chance": Record(Chance, "name fixed log_density description is_optional"),
    # The data.
    "demonstrations": Record(
        Demonstrations, "log", build=Demonstrations.from_log, getters={"log": Demonstrations.to_log}
    ),
    "log": Record(
        Log,
        "states actions episodes state action next_state count episode step row ends_blank "
        "terminated starts reduced_episodes state_name persons person weight",
        build=_log,
        getters={"state_name": lambda log: pack_label(log.state_name)},
    ),
    "features": Record(DenseFeatures, "names values variable source"),
    "sparse features": Record(SparseFeatures, "names matrix n_actions variable source"),
    "feature coding": Record(FeatureCoding, "columns levels values formula shared full"),
    "choice form": _form(
        ChoiceForm,
        "occasion alternative chosen person weight available outside total",
        "counts coding has_constant",
    ),
    "comparison form": _form(
        ComparisonForm, "first second wins winner advantage person weight", "items traits base"
    ),
    "feature functions": Record(
        FeatureFunctions,
        "names functions",
        build=lambda names, functions: FeatureFunctions(zip(names, functions, strict=True)),
        getters={"functions": lambda features: list(features.values())},
    ),
    "power feature": Record(PowerFeature, "factors column centre power part"),
    "outside": Record(Outside, "below above"),
    "function values": Record(Remembered, "states values"),
    "simulated moves": Record(AbsentSimulator, "moves"),
    # The spaces. The constructor would scale the rows to sum to 1 again, and move their last digit.
    "mdp": Record(
        TabularSpace,
        "transitions discount temperature states actions terminal available horizon final_value "
        "first_step",
        "transitions coordinates uncertainty has_extra_end",
        getters={"terminal": lambda space: space.is_terminal},
    ),
    "comparisons": Record(ComparedSpace, "problem stretches pairs has_ties own_discount sharpness"),
    "tasks": Record(TaskSpace, "names problems same_reward"),
    "dynamics uncertainty": Record(
        DynamicsUncertainty, "totals elsewhere arrivals prior nearby shared whole_skew"
    ),
    "continuous mdp": Record(
        ContinuousMDP, "actions discount temperature simulator terminal basis"
    ),
    "routes": Record(RouteSpace, "network columns destinations temperature"),
    "road network": Record(RoadNetwork, "links ahead segments"),
    "trip columns": Record(
        TripColumns,
        "roles",
        build=lambda roles: TripColumns(*map(unpack_label, roles)),
        getters={"roles": lambda columns: list(map(pack_label, columns.as_labels()))},
    ),
    "basis": Record(
        Basis,
        "centre scale knots spacing at_knots mixing extra extra_mixing feature_mixing stretch "
        "reach extra_variance linear_range",
    ),
    "network": Record(Network, "scaler layers"),
    # A fit over listed states.
    "settings": Record(Settings, "method draws chains seed"),
    "finite fit": Record(TabularFit, "model settings result population bands", "floor=_floor"),
    "band": Record(Marginals, "mean sd quantiles"),
    "arrays": Record(
        TabularModel, "model=source centring spreads offset lapse meant discount smooth"
    ),
    "smooth term": Record(Smooth, "modes loading sds"),
    "modes": Record(Modes, "vectors eigenvalues multiplicities lengths shares"),
    "mixture": Record(
        Mixture,
        "arrays=model components weights scales shape mode information converged n_draws seed "
        "spread_density consistent correction tables log_factor tilt is_plainly_smooth",
        "assignments=_labels coefficient_draws scale_draws",
    ),
    "component": Record(
        Component,
        "scales policy dynamics_variance coefficients coefficient_root coordinates log_policy "
        "score error_gradient reward spreads smooth lapse meant discount stretch",
    ),
    "scale posterior": Record(ScalePosterior, "edges mass"),
    "skew": Record(
        Shape, "functionals directions paths open_ends complete open_span stretched stratified"
    ),
    "samples": Record(Samples, "approximation stored chains statistics"),
    "draws": Record(Draws, "coefficients scales reward log_policy potential lapse discount"),
    # A fit of comparisons among many items.
    "league fit": Record(
        LeagueFit,
        "model settings ratings moments",
        getters={"moments": lambda fit: {"coefficients": fit.moments["coefficients"]}},
    ),
    "league": Record(League, "model=source"),
    "ratings": Record(Ratings, "league nodes weights density mode converged seed"),
    "propagated": Record(Propagated, "spread sites mean variance third log_mass converged"),
    "odds sites": Record(OddsSites, "precision shift"),
    # A fit over continuous states.
    "continuous fit": Record(
        BasisFit,
        "model settings result population shown whole_columns log_trouble why_no_refit "
        "lacks_correlations least_squares=saved_least_squares",
    ),
    "continuous draws": Record(
        ContinuousDraws,
        "basis coefficients least_squares_coefficients residual_scale reward least_squares_reward "
        "q extrapolation floor mode mle unidentified prior_distance prior_share converged chains "
        "statistics truncation blind_within_noise chances left_out fixed_lapse anchor is_unbounded "
        "lengths log_evidence",
    ),
    "softmax policy": Record(SoftmaxPolicy, "basis logits floor converged"),
    "truncation error": Record(TruncationError, "variances frequencies amplitudes"),
    # A fit of several problems that share one reward.
    "layered fit": Record(LayeredFit, LAYERED),
    "tasks fit": Record(TasksFit, LAYERED),
    "compared fit": Record(ComparedFit, LAYERED),
    "drawn parts": Record(Drawn, "parts scales lapse"),
    "diagnosis": Record(
        Diagnosis,
        "mode information open_ends converged log_evidence log_factor left_out own is_rough "
        "sharpness",
    ),
    "recipes": Record(Recipes, "centre anchors"),
    # People who differ, in a fit of any kind.
    "population": Record(
        Population,
        "people weights features moving varying intercept loading correlated covariate_names "
        "covariates covariate_means covariate_sds surface centre drawn sites log_likelihood "
        "gradient converged shape_matters seed sampled lapse",
    ),
    "population parameters": Record(Parameters, "locations shares root"),
    "person sites": Record(PersonSites, "anchor slope precision"),
    "surface": Record(Surface, "vectors origin curves patches"),
    "patches": Record(Patches, "places whitener"),
    "curves": Record(Curves, "moving centre whitener anchors mixing"),
    "correction": Record(Correction, "weights coefficients rewards logits log_evidence"),
}

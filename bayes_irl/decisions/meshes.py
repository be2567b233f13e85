"""Questions about continuous states, put to finite problems on several versions of a mesh."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from bayes_irl.data.argument_types import Labels, States
from bayes_irl.data.wording import percent
from bayes_irl.decisions.averaging import Answerer, answerer_for
from bayes_irl.decisions.places import Locale, Probes, Sited
from bayes_irl.decisions.questions import Question, Sides
from bayes_irl.decisions.studies import Ask, Stage, Study
from bayes_irl.decisions.worlds import Worlds, WorldSampler
from bayes_irl.engines.estimates import MeshPolicy
from bayes_irl.engines.tabular_worlds import RewardBatch
from bayes_irl.errors import InputError
from bayes_irl.spaces.basis.space import state_array
from bayes_irl.spaces.horizon.countdown import draws_at_once

# The draws are spread over this many meshes, so that no one mesh's error is common to them all.
VERSIONS = 20
SCOUTS, SCOUTING_ROUNDS = 4, 4
# Of the states that scouts visit: the share that may lie beyond the mesh.
MOST_BEYOND = 0.05
# In standard deviations of the states: how far the nodes may blur a path, and how far apart the
# states of a short list must lie.
MOST_BLUR, APART = 0.1, 0.3


class _Version(NamedTuple):
    sited: Sited
    question: Question
    worlds: WorldSampler
    positions: np.ndarray  # of its draws among all


type _Versions = Callable[[int], _Version]


class MeshStage(Stage):
    """Its `scene` is a mesh without any bootstrap, on which a new policy can be found."""

    def __init__(self, place: Locale) -> None:
        sited = place.sited(None)
        if _typical_blur(sited) > MOST_BLUR and (finer := place.refined()) is not place:
            place, sited = finer, finer.sited(None)
        self._place, self._sited = place, sited
        super().__init__(sited.scene)

    def study[Kind: Question](
        self, ask: Ask[Kind], n_draws: int, second_half: bool = False
    ) -> Study[Kind]:
        """The mesh first grows over wherever a simulator takes the policies in question."""
        place, sited = self._place, self._sited
        for remaining in reversed(range(SCOUTING_ROUNDS)):
            question, rewards = ask(sited.scene), sited.scene.rewards
            worlds = next(WorldSampler(rewards, SCOUTS, SCOUTS).posterior())
            sides = [
                {name: values.mean(axis=0) for name, values in side.items()}
                for side in question.put_to(worlds)(worlds)
            ]
            visited = place.visited(sited, sides)
            if not remaining or np.mean(place.is_beyond(visited)) <= MOST_BEYOND:
                break
            place = place.grown(visited)
            sited = place.sited(None)
        step, shares = 1 + second_half, sides[0]["state_rates"][:, None] * sides[0]["policy"]
        draws = rewards.origins(step * n_draws)[step - 1 :: step]
        probes, blur = place.probes(place.default_states(visited)), _blur(sited, shares)
        labels = place.space, probes.labelled, rewards, question, n_draws
        return MeshStudy(*labels, place, probes, ask, draws, blur)

    def policy(self, table: np.ndarray) -> MeshPolicy:
        chain, live = self._sited.away.chain, ~self.scene.problem.is_terminal
        place, points = self._place, chain.points[live[:-1]]
        return MeshPolicy(place.space, chain.columns, place.coordinates, points, table[live])

    def shown(self, table: np.ndarray) -> np.ndarray:
        return self.policy(table)(self._place.default_states())


@dataclass(frozen=True, eq=False)
class MeshStudy[Kind: Question](Study[Kind]):
    """`rewards` and `question` are those of one mesh, and tell what all have in common."""

    place: Locale
    probes: Probes
    ask: Ask[Kind]
    draws: np.ndarray  # which of the fit's
    blur: float

    @cached_property
    def worlds(self) -> WorldSampler:
        return _MeshWorlds(self._version, self.draws)

    @cached_property
    def answerer(self) -> Answerer:
        question = _MeshQuestion(self._version, self.probes, self.question.is_linear)
        return answerer_for(self.worlds, question, self.rewards.cubature)

    @property
    def counts(self) -> np.ndarray:
        """Those that lie nearer to each state than to any other."""
        return self.place.counts(self.probes)

    @property
    def has_learnt_dynamics(self) -> bool:
        return self.place.is_learnt

    @property
    def trouble(self) -> list[str]:
        found = []
        if (share := self.place.starts_outside) > MOST_BEYOND:
            found.append(
                f"{percent(share)} of the `initial` states lie outside the logged region, where "
                "the reward and any learnt dynamics are only a guess."
            )
        if self.blur > MOST_BLUR:
            found.append(
                "The mesh of states is too coarse for these dynamics: it blurs a path by about "
                f"{self.blur:.2g} standard deviations of the states, and the bands allow for only "
                "part of that. It happens with many state columns, or with short, sure steps."
            )
        return found

    def leading(self, order: np.ndarray, count: int) -> np.ndarray:
        points, kept = self.probes.scaler.scaled(self.probes.states), [order[0]]
        for row in order[1:]:
            if np.linalg.norm(points[kept] - points[row], axis=1).min() > APART:
                kept.append(row)
        return np.array(kept[:count])

    def at(self, states: States | Labels) -> tuple[Study[Kind], np.ndarray]:
        points = state_array(states, self.place.columns)
        distinct, rows = np.unique(points, axis=0, return_inverse=True)
        if np.array_equal(distinct, self.probes.states):
            return self, rows
        if self.place.space.is_terminal(distinct).all():
            raise InputError("Every one of `states` is terminal, so nothing is chosen there.")
        probes = self.place.probes(distinct)
        return replace(self, shown=probes.labelled, probes=probes), rows

    @cached_property
    def _version(self) -> _Versions:
        # A chain is large, so only the latest are kept.
        return lru_cache(2)(partial(_version, self.place, self.probes, self.ask, self.draws))


def _version(place: Locale, probes: Probes, ask: Ask, draws: np.ndarray, number: int) -> _Version:
    positions = np.arange(number, len(draws), VERSIONS)
    sited = place.sited(number, probes, draws[positions])
    rewards, problem = sited.scene[:2]
    size = min(draws_at_once(rewards.problem), draws_at_once(problem))
    return _Version(sited, ask(sited.scene), WorldSampler(rewards, len(positions), size), positions)


def _typical_blur(sited: Sited) -> float:
    """Before any policy is known. It leaves out the worst moves, which run off the mesh's edge."""
    blur, live = sited.away.blur, sited.scene.problem.available
    usual = live & (blur <= np.quantile(blur[live], 0.75))
    return _blur(sited, usual / usual.sum())


def _blur(sited: Sited, shares: np.ndarray) -> float:
    """What the nodes add to a path, over the steps that matter or that cross the states."""
    meshed, problem = sited.away, sited.scene.problem
    ending = shares.ravel() @ (problem.transitions @ problem.is_terminal)
    forgetting = max(1 - problem.discount + ending, np.vdot(shares, meshed.stride), 1e-3)
    return float(
        np.sqrt(np.vdot(shares, meshed.blur) / min(forgetting, 1)) * bool(problem.discount)
    )


class _MeshWorlds(WorldSampler):
    """The versions' worlds, one after another. The floor and the centre need only the first."""

    is_sequential = True

    def __init__(self, version: _Versions, draws: np.ndarray) -> None:
        self._version, self.n_draws, self.origins = version, len(draws), draws
        rewards = version(0).sited.scene.rewards
        self.n_floor_draws = min(self.n_draws, rewards.most_floor_draws)

    def posterior(self) -> Iterator[Worlds]:
        for number in range(min(VERSIONS, self.n_draws)):
            version = self._version(number)
            for worlds in version.worlds.posterior():
                yield worlds._replace(positions=version.positions[worlds.positions], mesh=number)

    def floor(self) -> Iterator[Worlds]:
        return self._first.floor()

    def person(self, worlds: Worlds, deviations: np.ndarray) -> Worlds:
        return self._version(worlds.mesh).worlds.person(worlds, deviations)

    def centre(self, floor: bool) -> RewardBatch:
        return self._first.centre(floor)

    def copies(self, centre: RewardBatch, count: int) -> Iterator[Worlds]:
        return self._first.copies(centre, count)

    @property
    def _first(self) -> WorldSampler:
        sampler = self._version(0).worlds
        sampler.n_floor_draws = self.n_floor_draws
        return sampler


@dataclass(frozen=True, eq=False)
class _MeshQuestion:
    """Each version's own question, with its answers read at the probes."""

    version: _Versions
    probes: Probes
    is_linear: bool
    venue = None

    def put_to(self, worlds: Worlds) -> Callable[[Worlds], Sides]:
        sited, question, *_ = self.version(worlds.mesh)
        return partial(self._read, sited, self._cells(sited), question.put_to(worlds))

    def _read(
        self,
        sited: Sited,
        cells: sparse.csr_array,
        answer: Callable[[Worlds], Sides],
        worlds: Worlds,
    ) -> Sides:
        sides, nodes = answer(worlds), cells.shape[0]
        if (outside := sited.away.outside) is not None:
            first = sides[0]
            share = np.einsum("ds,dsa,sa->d", first["state_rates"], first["policy"], outside)
            first["region_rates"] = np.column_stack([1 - share, share])
        for side in sides:
            side["state_rates"] = side["state_rates"][:, :nodes] @ cells
            for name in side.keys() & {"policy", "reward"}:
                side[name] = side[name][:, nodes:-1]
        return sides

    def _cells(self, sited: Sited) -> sparse.csr_array:
        """(nodes, probes) shares each node's choices among the probes nearest to its own states."""
        nodes, among = sited.away.nodes, sited.away.among
        places = KDTree(nodes).query(among)[1], self.probes.nearest(among)
        shares = 1 / np.bincount(places[0])[places[0]]
        return sparse.csr_array((shares, places), (len(nodes), len(self.probes.states)))

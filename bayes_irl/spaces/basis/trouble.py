"""Signs that a continuous log and its problem are not what the user meant them to be."""

import numpy as np

from bayes_irl.data.display import counted
from bayes_irl.data.labels import show
from bayes_irl.spaces.basis.columns import Basis
from bayes_irl.spaces.basis.log import ContinuousLog, thin
from bayes_irl.spaces.basis.space import ContinuousMDP

_WIDEST_GAP = 4.0  # in standard deviations, with the tails drawn in
_MOST_STRAYS = 0.01
_ENOUGH_MOVES, _MOST_MOVES = 20, 5000


def log_trouble(log: ContinuousLog, mdp: ContinuousMDP, basis: Basis) -> list[str]:
    messages = _stray_values(log, basis)
    if mdp.discount:
        messages += _missing_ends(log, mdp)
    if mdp.discount and mdp.simulator is not None:
        messages += _unlike_the_log(log, mdp, basis)
    return messages


def _stray_values(log: ContinuousLog, basis: Basis) -> list[str]:
    ordered, messages = np.sort(log.choices.states, axis=0), []
    few = max(int(_MOST_STRAYS * len(ordered)), 1)
    for name, values, scaled in zip(
        log.columns, ordered.T, basis.standardised(ordered).T, strict=True
    ):
        gaps = 1 + np.flatnonzero(np.diff(scaled) > _WIDEST_GAP)
        start = gaps[gaps <= few].max(initial=0)
        stop = gaps[gaps >= len(values) - few].min(initial=len(values))
        strays, rest = np.r_[values[:start], values[stop:]], values[start:stop]
        # Where the rest are all one value, the column is a rare flag.
        if len(strays) and len(rest) and rest[0] < rest[-1]:
            messages.append(
                f"The state column {show(name)} holds {strays[0]:.10g}. All but "
                f"{counted(len(strays), 'row')} lie between {rest[0]:.4g} and {rest[-1]:.4g}. If "
                "it is a slip or stands for a missing value, correct it: one such row can set a "
                "coefficient."
            )
    return messages


def _missing_ends(log: ContinuousLog, mdp: ContinuousMDP) -> list[str]:
    choices, messages = log.choices, []
    is_last = np.diff(choices.episodes, append=-1) != 0
    for action, label in enumerate(mdp.actions):
        rows = choices.actions == action
        if rows.sum() < _ENOUGH_MOVES or is_last.all() or not is_last[rows].all():
            continue
        if not log.moves(action, mdp, np.random.default_rng(0)).ended.any():
            messages.append(
                f"No choice ever follows the action {show(label)}, yet the fit takes the episode "
                "to go on. If that action ends it, the results are wrong: say so with the log's "
                "`terminated`, with `terminal`, or with the simulator's second result."
            )
    if mdp.terminal and not (mdp.simulator or log.ended.any() or messages):
        messages.append(
            "`terminal` is true of no logged state, so the fit takes it that no episode ended. If "
            "some did, correct it, or log the state that each one ended in."
        )
    return messages


def _unlike_the_log(log: ContinuousLog, mdp: ContinuousMDP, basis: Basis) -> list[str]:
    """Compare each column's mean, spread and dependence on the state with the simulator's."""
    rng, moved = np.random.default_rng(0), (log.next_state >= 0) & ~log.ended[log.next_state]
    for action, label in enumerate(mdp.actions):
        rows = np.flatnonzero(moved & (log.choices.actions == action))
        if len(rows := rows[thin(len(rows), _MOST_MOVES)]) < _ENOUGH_MOVES:
            continue
        states = log.choices.states[rows]
        after, ended = mdp.simulate(states, action, rng)
        if (~ended).sum() < _ENOUGH_MOVES:
            continue
        now, *reached = (
            basis.standardised(each[~ended])
            for each in (states, log.states[log.next_state[rows]], after)
        )
        logged, simulated = (np.array([each, each**2, each * now]) for each in reached)
        shift = np.abs((logged - simulated).mean(axis=1))
        # A simulator is seldom exact, so the difference must be both clear and large.
        is_clear = shift > 5 * (logged - simulated).std(axis=1) / np.sqrt(len(now))
        differs = (is_clear & (shift > logged.std(axis=1) / 5 + 1e-3)).any(axis=0)
        if differs.any():
            return [
                f"After the action {show(label)}, the simulator moves the state column "
                f"{show(log.columns[differs.argmax()])} unlike the log. The fit trusts the "
                "simulator: correct it, or leave it out, unless it is what the chooser believed."
            ]
    return []

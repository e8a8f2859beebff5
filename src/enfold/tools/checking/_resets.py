"""Telling from the states of random play whether `step` resets by itself."""

import numpy as np

from enfold._base import Shape, is_key, is_legacy_key, named_leaves
from enfold.core import Info, State
from enfold.tools.checking._errors import ContractError

_WHOLE = "the whole state"


class ResetWatch:
    """Looks for something that is back at its first value after every episode end of one kind.

    That is either the whole state, keys aside, or a clock: a number that has moved one way on
    every other step. No other leaf is evidence, as a turn marker or a mask may return by chance.
    """

    def __init__(self, batch_shape: Shape) -> None:
        self._batch_shape = batch_shape
        self._directions: dict[str, set[float]] = {}
        self._always_back: dict[tuple[str, str], bool] = {}

    def begin(self, state: State) -> None:
        """An episode starts."""
        self._first = self._last = self._rows(state)
        self._steps = 0

    def go_on(self, state: State) -> None:
        """A step ended nothing."""
        now = self._rows(state)
        for name, rows in now.items():
            if rows.shape[1] == 1 and rows.dtype.kind in "iuf":
                moves = (rows > self._last[name]).astype(int) - (rows < self._last[name])
                self._directions.setdefault(name, set()).update((moves.min(), moves.max()))
        self._last = now
        self._steps += 1

    def end(self, info: Info, state: State, later: State) -> None:
        """A step ended an episode in `state`, and one more step led to `later`."""
        last = self._rows(state)
        for flag in ("terminated", "truncated"):
            ended = info.get(flag).ravel()
            self._note(f"on each step that is {flag}", ended, self._last, last)
            self._note(f"one step after each that is {flag}", ended, last, self._rows(later))

    def conclude(self) -> None:
        """Raise if the evidence shows a reset."""
        for (when, name), always in self._always_back.items():
            if always and (name == _WHOLE or self._directions[name] in ({1}, {-1})):
                raise ContractError(
                    f"step hides a reset: {name} is back at its first value {when}. Return the "
                    "episode's last state and observation, and leave resets to AutoResetWrapper. "
                    "If this is really part of the task, pass find_resets=False."
                )

    def _note(self, when: str, ended: np.ndarray, before: dict, after: dict) -> None:
        was, now = self._at_start(before), self._at_start(after)
        # One move is too little to tell a clock from a switch.
        clocks = self._directions if self._steps >= 2 else ()
        for name in (*clocks, _WHOLE):
            if (away := ended & ~was[name]).any():
                so_far = self._always_back.get((when, name), True)
                self._always_back[when, name] = so_far and bool(now[name][away].all())

    def _at_start(self, leaves: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """For each leaf and for the whole state, which instances have their first value."""
        same = {name: (rows == self._first[name]).all(axis=1) for name, rows in leaves.items()}
        return {**same, _WHOLE: np.all(list(same.values()), axis=0)}

    def _rows(self, state: State) -> dict[str, np.ndarray]:
        """The leaves that belong to instances, each with one row for an instance."""
        shape = self._batch_shape
        return {
            name: np.asarray(leaf).reshape(np.prod(shape, dtype=int), -1)
            for name, leaf in named_leaves(state, "state").items()
            if leaf.shape[: len(shape)] == shape and not (is_key(leaf) or is_legacy_key(leaf))
        }

"""An environment that holds its own state: what a seed means, and what may be called when."""

import contextlib
import numbers
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from .actions import ActionReader
from .spaces import to_space
from .trees import Tree

_IN_USE = (
    "Another thread is using this environment. Give each thread its own, or take turns with a lock."
)


class Batch(Protocol):
    """The state of some instances, and the compiled calls that change it.

    A start returns a dict of `obs` and `info`. `step` adds `reward`, `terminated` and `truncated`.
    Those are new arrays. In same-step mode it also lends `final_obs` and `final_info`, which the
    next call may overwrite.

    Attributes:
        shape: That of the instances: () for one alone.
        rows: How many rows of an action or a result each instance has: one, or one for each agent.
    """

    shape: tuple[int, ...]
    rows: int

    def init(self, seeds: np.ndarray) -> Tree:
        """Begin from nothing, with two words for each instance."""

    def start(self, seeds: np.ndarray, seeded: np.ndarray, mask: np.ndarray) -> Tree:
        """Begin an episode where `mask` holds. The other instances give what they saw."""

    def step(self, action: list[Any]) -> Tree:
        """Take the arrays of a checked action."""

    def seen(self) -> Tree:
        """The `obs` that the next action is for, and an `info` with its mask, if there is one."""

    def state(self) -> list[np.ndarray]:
        """A copy of the state's arrays. The last says which instances' episodes have ended."""

    def restore(self, state: list[np.ndarray], seen: Tree) -> None:
        """Go on from what `state` and `seen` gave, in any batch of this stack and size."""


class Runner:
    """Steps one instance or a batch. A subclass builds the batch, which is not pickled."""

    metadata: dict[str, Any]
    has_started = False

    def __init__(self, *options: Any) -> None:
        self.options, self._lock = options, threading.RLock()
        self.batch, self.bounds, self.read_action = self.build(*options)

    def build(self, *options: Any) -> tuple[Batch, dict[str, Tree], ActionReader]:
        """The batch, the bounds of one row's "observation" and "action", and the actions' check."""
        raise NotImplementedError

    def space(self, role: str) -> spaces.Space:
        """A new Gymnasium space for one row's "observation" or "action"."""
        return to_space(self.bounds[role], role)

    def reset(
        self, seeds: Sequence[int | None], rng: np.random.Generator, mask: np.ndarray | None = None
    ) -> dict[str, Tree]:
        """Begin episodes, from an instance's seed if it has one, and keep what outlives episodes.

        On the first call, `rng` gives the seeds that are missing.
        """
        shape = self.batch.shape
        words = np.array([seed_words(seed) for seed in seeds], np.uint32).reshape(*shape, 2)
        seeded = np.reshape([seed is not None for seed in seeds], shape)
        mask = np.ones(shape, bool) if mask is None else mask
        with self._alone():
            if self.has_started:
                return self.batch.start(words, seeded, mask)
            if not mask.all():
                raise ResetNeeded("Reset all instances once before you use reset_mask.")
            if not seeded.all():
                words = np.where(seeded[..., None], words, rng.integers(2**32, size=words.shape))
            results, self.has_started = self.batch.init(words.astype(np.uint32)), True
            return results

    def step(self, action: Tree, report: Callable[[Tree], Any] | None = None) -> Any:
        """Make one compiled call. An action that is refused changes nothing.

        Only `report`, which turns the results into what is returned, may read those that are lent.
        """
        if not self._lock.acquire(False):  # as `_alone`, which would add a microsecond
            raise RuntimeError(_IN_USE)
        try:
            batch = self.batch if self.has_started else self._started()
            results = batch.step(self.read_action(action))
            return report(results) if report else results
        finally:
            self._lock.release()

    def seen(self) -> dict[str, Tree]:
        """As `Batch.seen`."""
        with self._alone():
            return self._started().seen()

    def snapshot(self) -> tuple[list[np.ndarray], Tree]:
        """What `restore` takes."""
        with self._alone():
            return self._started().state(), self.seen()

    def restore(self, state: list[np.ndarray], seen: Tree) -> None:
        """As `Batch.restore`."""
        with self._alone():
            self.batch.restore(state, seen)
            self.has_started = True

    def _started(self) -> Batch:
        if not self.has_started:
            raise ResetNeeded("No episode has started. Call reset() first.")
        return self.batch

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._lock.acquire(False):
            raise RuntimeError(_IN_USE)
        try:
            yield
        finally:
            self._lock.release()

    def __getstate__(self) -> dict[str, Any]:
        return {"options": self.options, "snapshot": self.has_started and self.snapshot()}

    def __setstate__(self, values: dict[str, Any]) -> None:
        Runner.__init__(self, *values["options"])
        if values["snapshot"]:
            self.restore(*values["snapshot"])


def seed_words(seed: Any) -> Sequence[int]:
    """A seed as the two words of a key: below 2**32, those of `jax.random.key(seed)`."""
    if seed is None:
        return 0, 0
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise ValueError(f"A seed must be None or an integer from 0 up, got {seed!r}.")
    if int(seed) >= 2**64:
        return np.random.SeedSequence(int(seed)).generate_state(2).tolist()
    return divmod(int(seed), 2**32)

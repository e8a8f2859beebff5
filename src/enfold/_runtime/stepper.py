"""An environment that holds its own state: what a seed means, and what may be called when."""

import numbers
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from .actions import ActionReader
from .spaces import to_space
from .trees import Tree


class Batch(Protocol):
    """The state of some instances, and the compiled calls that change it.

    A start returns a dict of `obs` and `info`. `step` adds `reward`, `terminated` and `truncated`.
    Those are new arrays. In same-step mode it also lends `final_obs` and `final_info`, which the
    next call may overwrite.
    """

    def init(self, seeds: np.ndarray) -> Tree:
        """Begin anew, from two words for each instance."""

    def restart(self) -> Tree:
        """Begin the next episodes, and keep what outlives episodes."""

    def reset_some(self, restarts: np.ndarray, seeded: np.ndarray, seeds: np.ndarray) -> Tree:
        """`restart` or `init` where the masks say so. The other instances give what they saw."""

    def step(self, action: list[Any]) -> Tree:
        """Take the arrays of a checked action."""

    def seen(self) -> Tree:
        """The `obs` that the next action is for, and an `info` with its mask, if there is one."""

    def state(self) -> list[Any]:
        """A copy of the state's arrays."""

    def restore(self, state: list[Any], seen: Tree) -> None:
        """Go on from what `state` and `seen` gave, in any batch of this stack and size."""


class Stepper:
    """Steps one instance or a batch. A subclass builds the batch, which is not pickled."""

    batch: Batch
    batch_shape: tuple[int, ...]
    bounds: dict[str, Tree]  # of one instance's "observation" and "action"
    read_action: ActionReader
    metadata: dict[str, Any]
    has_started = False

    def build(self) -> None:
        """Set the first four attributes."""
        raise NotImplementedError

    def space(self, role: str) -> spaces.Space:
        """A new Gymnasium space for one instance's "observation" or "action"."""
        return to_space(self.bounds[role], role)

    def reset(
        self, seeds: Sequence[int | None], rng: np.random.Generator, mask: np.ndarray | None = None
    ) -> dict[str, Tree]:
        """Begin anew where there is a seed, and keep lasting state elsewhere.

        On the first call, `rng` gives the seeds that are missing.
        """
        shape = self.batch_shape
        words = np.array([_words(seed) for seed in seeds], np.uint32).reshape(*shape, 2)
        seeded = np.reshape([seed is not None for seed in seeds], shape)
        mask = np.ones(shape, bool) if mask is None else mask
        if not self.has_started and not mask.all():
            raise ResetNeeded("Reset all instances once before you use reset_mask.")
        if not self.has_started and not seeded.all():
            words = np.where(seeded[..., None], words, rng.integers(2**32, size=words.shape))
        if not self.has_started or (seeded & mask).all():
            results, self.has_started = self.batch.init(words.astype(np.uint32)), True
            return results
        if (~seeded & mask).all():
            return self.batch.restart()
        return self.batch.reset_some(mask & ~seeded, mask & seeded, words)

    def step(self, action: Tree) -> dict[str, Tree]:
        """Make one compiled call. An action that is refused changes nothing."""
        return self.started().step(self.read_action(action))

    def seen(self) -> dict[str, Tree]:
        """As `Batch.seen`."""
        return self.started().seen()

    def started(self) -> Batch:
        """The batch, if there has been a reset."""
        if not self.has_started:
            raise ResetNeeded("No episode has started. Call reset() first.")
        return self.batch

    def __getstate__(self) -> dict[str, Any]:
        built = ("batch", "batch_shape", "bounds", "read_action")
        values = {name: value for name, value in vars(self).items() if name not in built}
        return values | {"kept": (self.batch.state(), self.seen()) if self.has_started else None}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in values.items() if name != "kept"})
        self.build()
        if values["kept"]:
            self.batch.restore(*values["kept"])


def _words(seed: Any) -> Sequence[int]:
    """A seed as the two words of a key: below 2**32, those of `jax.random.key(seed)`."""
    if seed is None:
        return 0, 0
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise ValueError(f"A seed must be None or an integer from 0 up, got {seed!r}.")
    if int(seed) >= 2**64:
        return np.random.SeedSequence(int(seed)).generate_state(2).tolist()
    return divmod(int(seed), 2**32)

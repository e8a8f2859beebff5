"""What an environment reports at a start and on a step."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from enfold.arrays import default_float, select, strong
from enfold.struct import Container, PyTree

# What the agent sees next. On an auto-reset these come from the new episode.
NEXT_FIELDS = ("obs", "unnormalized_obs", "action_mask", "global_obs", "alive", "active", "player")


class Info(Container):
    """An observation, a reward, two ending flags, and any named extras.

    Rewards become JAX's default float and flags become Boolean arrays. The extras that enfold
    knows are `action_mask`, `suite`, `stats` and `final`; `info.get(name)` is None for one that
    is absent.
    """

    obs: PyTree
    reward: PyTree
    terminated: Any
    truncated: Any = False

    if TYPE_CHECKING:

        def __init__(self, *args: Any, **values: Any) -> None: ...

    def __post_init__(self) -> None:
        self._set(
            reward=jax.tree.map(lambda reward: _canonical(reward, default_float()), self.reward),
            terminated=_canonical(self.terminated, np.bool_),
            truncated=_canonical(self.truncated, np.bool_),
        )

    @property
    def done(self) -> Any:
        """Whether the episode ended, for either reason."""
        return self.terminated | self.truncated

    @property
    def next_obs(self) -> PyTree:
        """The true successor: `final.obs` where an auto-reset just happened, else `obs`."""
        final = self.get("final")
        return self.obs if final is None else select(self.done, final.obs, self.obs)


InfoContainer = Info


def _canonical(value: Any, dtype: Any) -> Any:
    if isinstance(value, np.ndarray | jax.ShapeDtypeStruct) and value.dtype == dtype:
        return value
    return strong(value, dtype)


def across_reset(last: Info, first: Info) -> Info:
    """The Info of a step that auto-reset: `last`, showing what `first` lets the agent see."""
    return last._copy(**{name: value for name, value in first.items() if name in NEXT_FIELDS})

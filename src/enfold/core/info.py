"""What an environment reports at a start and on a step."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from enfold._base import PyTree, default_float, fix_dtype, select
from enfold.struct import Container, FrozenPyTreeNode, assign, copy_with, declared_fields, field

# What the agent sees next. On an auto-reset these come from the new episode.
NEXT_FIELDS = (
    "obs",
    "unnormalized_obs",
    "action_mask",
    "global_obs",
    "alive",
    "active",
    "player",
    "drawn_params",
)

# Extras that some stacks have gained since the first release, and that stored Infos may lack.
NEWER_FIELDS = ("global_obs", "drawn_params", "unnormalized_reward", "unnormalized_rewards")


class Info(Container):
    """An observation, a reward, the two end flags, and any named extras.

    Rewards become JAX's default float and flags become Boolean arrays. The extras that enfold
    knows are `action_mask`, `suite`, `stats` and `final`; `info.get(name)` is None for one that
    is absent. For any extra, `info.next_<name>` is its true successor, as `next_obs` is for `obs`.

    Args:
        obs: What the agent sees next.
        reward: The step's reward; with several agents, a dict by agent.
        terminated: Whether the task ended, so that the future is worth 0.
        truncated: Whether a time limit cut the episode short.
        **extras: Any further pytrees of arrays.

    Example:
        >>> info = enfold.Info(obs=0.5, reward=1, terminated=False, truncated=True, lives=3)
        >>> bool(info.done), info.lives, info.get("action_mask")
        (True, 3, None)
    """

    obs: PyTree
    reward: PyTree
    terminated: jax.Array
    truncated: jax.Array = False  # type: ignore[assignment]

    if TYPE_CHECKING:
        # The extras that enfold knows, for editors. Each is there only if the stack provides it.
        action_mask: PyTree = None
        suite: PyTree = None
        stats: "EpisodeStatistics" = field(init=False)
        final: "Info" = field(init=False)
        elapsed_steps: jax.Array = field(init=False)
        unnormalized_obs: PyTree = None
        unnormalized_reward: PyTree = None
        global_obs: PyTree = None
        drawn_params: dict[str, jax.Array] = field(init=False)
        alive: PyTree = None
        active: PyTree = None
        player: jax.Array = field(init=False)
        rewards: jax.Array = field(init=False)

        def __init__(
            self,
            obs: PyTree,
            reward: PyTree,
            terminated: ArrayLike,
            truncated: ArrayLike = False,
            **extras: PyTree,
        ) -> None: ...

    def __post_init__(self) -> None:
        assign(
            self,
            reward=jax.tree.map(lambda reward: _canonical(reward, default_float()), self.reward),
            terminated=_canonical(self.terminated, np.bool_),
            truncated=_canonical(self.truncated, np.bool_),
        )

    @property
    def done(self) -> jax.Array:
        """Whether the episode ended, for either reason."""
        return self.terminated | self.truncated

    @property
    def next_obs(self) -> PyTree:
        """The true successor: `final.obs` where an auto-reset just happened, else `obs`."""
        final = self.get("final")
        return self.obs if final is None else select(self.done, final.obs, self.obs)

    def __getattr__(self, name: str) -> Any:
        extra, final = name.removeprefix("next_"), self.get("final")
        if extra == name or extra == "final" or self.get(extra) is None:
            return super().__getattr__(name)
        value = self.get(extra)
        return value if final is None else select(self.done, final.get(extra), value)


InfoContainer = Info


class EpisodeStatistics(FrozenPyTreeNode):
    """An episode's return and length so far. With several agents, `reward` is per agent.

    Attributes:
        reward: The sum of the rewards.
        length: The number of steps.
    """

    reward: PyTree
    length: jax.Array


def _canonical(value: ArrayLike, dtype: DTypeLike) -> ArrayLike:
    if isinstance(value, np.ndarray | jax.ShapeDtypeStruct) and value.dtype == dtype:
        return value
    return fix_dtype(value, dtype)


def across_reset(last: Info, first: Info, observed: Collection[str] = ()) -> Info:
    """The Info of a step that auto-reset: `last`, showing what `first` lets the agent see.

    `observed` names the extras that the stack declares as belonging with `obs`.
    """
    seen = {name: x for name, x in first.items() if name in NEXT_FIELDS or name in observed}
    return copy_with(last, **seen)


def raw_reward(info: Info, name: str = "reward") -> PyTree:
    """The reward, or all players' `rewards`, as it was before any normaliser."""
    return info.get(f"unnormalized_{name}", info.get(name))


def check_extra_name(name: Any) -> None:
    """Refuse what cannot name an extra."""
    taken = (*declared_fields(Info).leaves, "final")
    if not (isinstance(name, str) and name.isidentifier()) or name in taken or hasattr(Info, name):
        raise ValueError(f"{name!r} cannot name an extra. Use a name such as 'critic_obs'.")


def as_info(value: Any) -> Info | None:
    """An Info, or a user's own record with its four fields, as an Info; else None."""
    if isinstance(value, Info):
        return value
    if not all(hasattr(value, name) for name in declared_fields(Info).leaves):
        return None
    children = jax.tree.leaves_with_path(value, is_leaf=lambda node: node is not value)
    named = {path[0].name: x for path, x in children if path and hasattr(path[0], "name")}
    fields = {name: getattr(value, name) for name in declared_fields(Info).leaves}
    return Info(
        **fields,
        **{name: x for name, x in named.items() if name not in fields and not hasattr(Info, name)},
    )


def like_stored(info: Info, stored: Info) -> Info:
    """`info` without the newer extras that a stored Info lacks, so that it can follow that."""
    lacking = [x for x in NEWER_FIELDS if stored.get(x) is None and info.get(x) is not None]
    return info.without(*lacking) if lacking else info

"""The figures to log from a rollout."""

import jax
import jax.numpy as jnp

from enfold._base import PyTree, default_float
from enfold.core import Info
from enfold.tools.rollout import Rollout


def summarize_episodes(infos: Info | Rollout, *, prefix: str = "") -> dict[str, jax.Array]:
    """Count the episodes that ended, and average their returns and lengths.

    Each episode counts once, on the step that ended it. This runs under `jit` and `vmap`.

    Args:
        infos: Infos with any time and batch axes, or a `Rollout` that kept them, from a stack with
            an `EpisodeStatisticsWrapper` and an auto-reset. A record of your own with their
            `done` and `stats` will do.
        prefix: Goes before each name, as in "train/".

    Returns:
        A flat dict of scalars: `count`, `mean_return` and `mean_length`. The means are NaN if no
        episode ended. With several agents, `mean_return` is the mean over agents, and each also has
        a `mean_return/<agent>`, by name or by its index on the agents' axis.

    Example:
        >>> env = enfold.create("enfold::CartPole-v1", max_steps=3)
        >>> env = enfold.AutoResetWrapper(enfold.EpisodeStatisticsWrapper(env))
        >>> run = enfold.rollout(env, None, jax.random.key(0), 7, keep=lambda *step: step[2])
        >>> {name: float(x) for name, x in enfold.summarize_episodes(run.steps).items()}
        {'count': 2.0, 'mean_return': 3.0, 'mean_length': 3.0}
    """
    done, stats = _ends_and_statistics(infos.steps if isinstance(infos, Rollout) else infos)
    count = done.sum(dtype=jnp.int32)

    def mean(values: jax.Array) -> jax.Array:
        total = jnp.where(done, values.astype(default_float()), 0).sum()
        return jnp.where(count > 0, total / jnp.maximum(count, 1).astype(total.dtype), jnp.nan)

    returns = {name: mean(x) for name, x in _columns(stats.reward, done.ndim).items()}
    summary = {
        "count": count,
        "mean_return": jnp.stack(list(returns.values())).mean(),
        "mean_length": mean(stats.length),
    }
    summary |= {f"mean_return/{name}": x for name, x in returns.items() if name}
    return {prefix + name: value for name, value in summary.items()}


def _ends_and_statistics(infos: PyTree) -> tuple[jax.Array, PyTree]:
    if not hasattr(infos, "done"):
        raise TypeError(
            f"summarize_episodes takes Infos, got a {type(infos).__name__}. Pass those that scan "
            "stacks from env.step, or give rollout keep=lambda info, action, result: result."
        )
    if not hasattr(infos, "stats"):
        raise ValueError("These Infos have no stats. Add an EpisodeStatisticsWrapper to the stack.")
    if isinstance(infos, Info) and infos.get("final") is None:
        raise ValueError(
            "These Infos have no `final`. Pass the steps' own Infos, from a stack with an "
            "AutoResetWrapper: without one, or in info.final, an episode that has ended would "
            "count again on every later step."
        )
    return jnp.asarray(infos.done), infos.stats


def _columns(returns: PyTree, axes: int) -> dict[str, jax.Array]:
    """Each agent's returns by name, or a single agent's under no name."""
    columns = {}
    for path, leaf in jax.tree.leaves_with_path(returns):
        names = [jax.tree_util.keystr((part,), simple=True) for part in path]
        if leaf.ndim == axes:
            columns["/".join(names)] = leaf
            continue
        for i, column in enumerate(jnp.moveaxis(jax.lax.collapse(leaf, axes), -1, 0)):
            columns["/".join([*names, str(i)])] = column
    return columns

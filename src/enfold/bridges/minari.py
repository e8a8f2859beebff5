"""Whole episodes as a Minari dataset, for offline learning."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import (
    Key,
    PyTree,
    as_key,
    check_count,
    check_fits,
    fix_dtypes,
    needs_package,
    size_of,
)
from enfold.bridges._trees import plain
from enfold.core import Environment, Info, State, check_environment, conform
from enfold.core.compiling import compiled_now
from enfold.core.info import raw_reward
from enfold.spaces import BatchedSpace, Space
from enfold.tools.evaluation import default_bound, episode_keys, round_shape
from enfold.tools.policies import Policy, begin, check_frozen, restarted, take_turn

with needs_package("The Minari bridge", extra="minari"):
    import minari
    from minari import namespace
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage import get_dataset_path

    from enfold._runtime.spaces import join, leaf_space
    from enfold.bridges._stateful.spaces import bounds_of, instance_space

__all__ = ["to_minari"]

# One compiled call makes so many steps, or fewer if their results would be larger than this.
_PIECE_STEPS, _PIECE_BYTES = 64, 2**26


def to_minari(
    env: Environment,
    policy: Policy,
    key: Key,
    num_episodes: int,
    dataset_id: str,
    *,
    carry: PyTree = None,
    state: State = None,
    max_steps: int | None = None,
    batch_size: int | None = None,
    description: str | None = None,
) -> minari.MinariDataset:
    """Play `num_episodes` whole episodes in a batch, and write them as a Minari dataset.

    They are the episodes that `evaluate` plays with the same key, so short ones are not favoured.
    Memory holds one episode for each instance. If anything fails, no dataset is left behind.

    Args:
        env: An environment or stack with one agent. Rewards are stored as they were before any
            normaliser, and a normaliser of what the policy sees must be frozen.
        policy: `policy(key, info) -> action`, or None for random legal actions.
        key: Seeds the starts and the policy.
        num_episodes: How many episodes to write.
        dataset_id: Such as "maze/random-v0". An id that exists already is refused.
        carry: Makes the policy recurrent: `policy(carry, key, info) -> (carry, action)`. Every
            episode starts from this carry.
        state: Start episodes with `env.reset(key, state)`, which keeps an injected level.
        max_steps: An episode that outlasts this is an error. By default 10,000, or the
            environment's own `max_steps` if that is more.
        batch_size: How many episodes of an unbatched environment run at once; by default 128.
            It changes no result.
        description: A text for the dataset's metadata.

    Returns:
        The dataset, as `minari.load_dataset(dataset_id)` gives it.
    """
    check_environment(env, "to_minari")
    check_count("num_episodes", num_episodes)
    max_steps = default_bound(env) if max_steps is None else max_steps
    check_count("max_steps", max_steps)
    if env.agents:
        raise ValueError(
            f"A Minari dataset has one agent, but {env!r} has {len(env.agents)}. For self-play in "
            "a turn-based game, use CurrentPlayerWrapper."
        )
    check_frozen(env, policy, carry, "to_minari")
    shape = round_shape(env, num_episodes, batch_size)
    observed, acted = _spaces(env.observation_space, "observation"), _spaces(env.action_space)
    group, target = _place(dataset_id)
    # The draft is renamed at the end, so it must lie on the disk that the namespace is on.
    disk = next(folder for folder in target.absolute().parents if folder.exists())
    _check_room(disk, num_episodes, size_of(env.observation_space.unbatched.template))
    metadata = {"dataset_id": dataset_id, "minari_version": minari.__version__}
    metadata["description"] = f"Episodes of {env}." if description is None else description
    key, numbers = as_key(key), np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    start = compiled_now(_start, env, key, numbers, state, carry)
    begun = start(key, numbers, state, carry)
    steps = int(np.clip(_PIECE_BYTES // max(size_of(begun[2]), 1), 1, _PIECE_STEPS))
    advance = compiled_now(_advance, (env, policy, steps), *begun[:2], np.int32(0))

    with tempfile.TemporaryDirectory(prefix=".enfold-draft-", dir=disk) as folder:
        draft = Path(folder, "dataset").absolute()  # Minari cannot measure a relative path.
        draft.mkdir()
        # By default Minari stores images as JPEG, which changes their pixels.
        storage = MinariStorage.new(
            draft / "data", join(observed), join(acted), jpeg_encoding=False
        )
        storage.update_metadata(metadata)
        for first in range(0, num_episodes, numbers.size):
            begun = start(key, numbers + first, state, carry) if first else begun
            episodes = _play(advance, begun, min(numbers.size, num_episodes - first), max_steps)
            storage.update_episodes(_buffer(episode, observed, acted) for episode in episodes)
        _place(dataset_id)  # Another process may have taken it meanwhile.
        if group is not None and group not in namespace.list_local_namespaces():
            namespace.create_namespace(group)
        draft.rename(target)
    return minari.load_dataset(dataset_id)


def _place(dataset_id: str) -> tuple[str | None, Path]:
    """The namespace and the folder of a dataset that does not exist yet."""
    try:
        group = parse_dataset_id(dataset_id)[0]
    except (TypeError, ValueError):
        raise ValueError(
            f"A dataset's id is a name and a version, such as 'maze/random-v0'; got {dataset_id!r}."
        ) from None
    if (target := get_dataset_path(dataset_id)).exists():
        raise FileExistsError(
            f"The dataset {dataset_id} exists already, in {target}. Choose another version, or "
            f"remove it with minari.delete_dataset({dataset_id!r})."
        )
    return group, target


def _check_room(disk: Path, num_episodes: int, obs_bytes: int) -> None:
    least = num_episodes * (2 * obs_bytes + 2**13)  # An episode's HDF5 tables alone take more.
    if least > (free := shutil.disk_usage(disk).free):
        raise OSError(
            f"{num_episodes:,} episodes need at least {least / 2**30:,.1f} GiB, but "
            f"{disk} has {free / 2**30:,.1f} GiB free. Write fewer, or set "
            "MINARI_DATASETS_PATH to another disk."
        )


def _spaces(space: Space, role: str = "action") -> PyTree:
    """A Gymnasium space for each array of one instance."""
    while isinstance(space, BatchedSpace):
        space = instance_space(space)
    leaves = jax.tree.map(lambda leaf: leaf_space(leaf, role), bounds_of(space, role))
    for path, _ in jax.tree.leaves_with_path(leaves):
        for name in (part.key for part in path if isinstance(part, jax.tree_util.DictKey)):
            if not isinstance(name, str) or "/" in name or name in ("", "."):
                raise ValueError(
                    f"Minari cannot store the key {name!r} of the {role} space. Use strings that "
                    "have no slash."
                )
    return leaves


def _each(env: Environment, fn: Any) -> Any:
    """`fn` for all instances of a round."""
    return fn if env.batch_shape else jax.vmap(fn)


def _seen(env: Environment, info: Info) -> dict[str, PyTree]:
    """What the step led to, also where an auto-reset shows the next episode's start."""
    seen = {"obs": plain(conform(info.next_obs, env.observation_space, "observation"))}
    if info.get("action_mask") is not None:
        seen["action_mask"] = plain(info.next_action_mask, tuples=False)
    return seen


def _by_instance(tree: PyTree, axes: int) -> PyTree:
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, axes), tree)


def _start(env: Environment, key: Key, numbers: jax.Array, state: State, carry: PyTree) -> Any:
    def start(numbers: jax.Array) -> Any:
        starts, policy_key = episode_keys(key, numbers)
        first = begin(env, starts, state)
        if getattr(first[1].reward, "shape", None) != env.batch_shape:
            raise ValueError(
                f"Minari needs one number as the reward, which {env!r} does not give. Combine the "
                "rewards with MapRewardWrapper."
            )
        return policy_key, (*first, fix_dtypes(carry)), _seen(env, first[1])

    policy_key, loop, seen = _each(env, start)(numbers)
    what = f"Playing {numbers.size:,} episodes at a time"
    check_fits(2 * size_of(loop), what, "Use a smaller batch.")
    return policy_key, loop, _by_instance(seen, numbers.ndim)


def _advance(setup: Any, policy_key: Key, loop: Any, began: jax.Array) -> Any:
    """Some steps, and what they gave by time and instance."""
    env, policy, steps = setup

    def step(loop: Any, time: jax.Array) -> Any:
        def turn(key: Key, before: Any) -> Any:
            before = restarted(env, key, time, before)
            after, action, _ = take_turn(env, policy, jax.random.fold_in(key, time), before)
            info = after[1]
            made = {name: info.get(name) for name in ("terminated", "truncated")}
            made |= {"action": plain(conform(action, env.action_space)), "reward": raw_reward(info)}
            return after, (_seen(env, info), made)

        after, kept = _each(env, turn)(policy_key, loop)
        return after, _by_instance(kept, after[1].done.ndim)

    return jax.lax.scan(step, loop, began + jnp.arange(steps, dtype=jnp.int32))


def _play(advance: Any, begun: Any, count: int, bound: int) -> Iterator[Any]:
    """Step until the first `count` instances have ended once, and give their episodes in order."""
    policy_key, loop, first = begun
    pieces: list[list[PyTree]] = [[] for _ in range(count)]
    running, time, held = list(range(count)), 0, 0
    while running:
        if time >= bound:
            raise ValueError(
                f"An episode had not ended after {bound:,} steps. If episodes are that long, pass "
                "to_minari a larger max_steps; if they never end, add a TruncationWrapper."
            )
        loop, kept = advance(policy_key, loop, np.int32(time))
        kept = jax.device_get(kept)
        done = (kept[1]["terminated"] | kept[1]["truncated"])[: bound - time]
        for i in running:
            length = done[:, i].argmax() + 1 if done[:, i].any() else len(done)
            pieces[i].append(_rows(kept, (slice(length), i)))
            held += size_of(pieces[i][-1])
        check_fits(held, f"Holding {count:,} episodes", "Use a smaller batch.")
        running, time = [i for i in running if not done[:, i].any()], time + len(done)
    first = jax.device_get(first)
    for i, parts in enumerate(pieces):
        seen, made = zip(*parts, strict=True)
        yield _joined(_rows(first, slice(i, i + 1)), *seen) | _joined(*made)


def _rows(tree: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda x: x[index].copy(), tree)  # A view would keep the whole batch.


def _joined(*pieces: PyTree) -> PyTree:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)


def _buffer(episode: dict[str, Any], observed: PyTree, acted: PyTree) -> EpisodeBuffer:
    def cast(values: PyTree, spaces: PyTree) -> PyTree:
        return jax.tree.map(lambda x, space: x.astype(space.dtype, copy=False), values, spaces)

    return EpisodeBuffer(
        observations=cast(episode["obs"], observed),
        actions=cast(episode["action"], acted),
        rewards=episode["reward"],
        terminations=episode["terminated"],
        truncations=episode["truncated"],
        infos={name: episode[name] for name in ("action_mask",) if name in episode},
    )

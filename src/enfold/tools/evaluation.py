"""The returns of a policy over a fixed number of whole episodes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import (
    Key,
    PyTree,
    Shape,
    as_key,
    check_count,
    check_fits,
    fix_dtypes,
    is_traced,
    select,
    size_of,
    summarize,
    zeros_like,
)
from enfold._base.arrays import accumulate
from enfold._compiler.entry import vmap
from enfold._compiler.settings import Backend
from enfold.core import Environment, Info, State, check_environment
from enfold.core.backend import backend_of
from enfold.core.compiling import call_compiled
from enfold.core.info import EpisodeStatistics, raw_reward
from enfold.tools.policies import Policy, begin, check_frozen, restarted, take_turn
from enfold.wrappers.agents import CurrentPlayerWrapper
from enfold.wrappers.checks import CheckWrapper
from enfold.wrappers.episodes import time_limit
from enfold.wrappers.multitask import all_wrappers

_BATCH_SIZE = 128
_MAX_STEPS = 10_000


class Evaluation(NamedTuple):
    """One entry for each episode. With several agents, `returns` is laid out like the reward.

    Attributes:
        returns: The sum of the episode's rewards.
        lengths: Its number of steps.
        truncated: Whether a time limit ended it.
    """

    returns: PyTree
    lengths: jax.Array
    truncated: jax.Array


class EvaluationWithKept(NamedTuple):
    """An `Evaluation`, and what `keep` took from each episode's last Info.

    Attributes:
        returns: The sum of the episode's rewards.
        lengths: Its number of steps.
        truncated: Whether a time limit ended it.
        kept: What `keep` returned, with the episode as the first axis.
    """

    returns: PyTree
    lengths: jax.Array
    truncated: jax.Array
    kept: PyTree


Keep = Callable[[Info], PyTree]


@overload
def evaluate(
    env: Environment, policy: Policy, key: Key, num_episodes: int, *, keep: Keep, **options: Any
) -> EvaluationWithKept: ...


@overload
def evaluate(
    env: Environment,
    policy: Policy,
    key: Key,
    num_episodes: int,
    *,
    keep: None = None,
    **options: Any,
) -> Evaluation: ...


def evaluate(  # type: ignore[misc]
    env: Environment,
    policy: Policy,
    key: Key,
    num_episodes: int,
    *,
    carry: PyTree = None,
    state: State = None,
    max_steps: int | None = None,
    batch_size: int | None = None,
    keep: Keep | None = None,
) -> Evaluation | EvaluationWithKept:
    """Play exactly `num_episodes` whole episodes.

    Each is chosen before it starts and played to its end, so short ones are not favoured. Episode
    `i` starts from a key of its own; in a batch of B, instance `i % B` plays it. A return is the
    sum of the raw rewards, before any normaliser, or what an `EpisodeStatisticsWrapper` reports.

    Args:
        env: Any environment or stack. A normaliser of what the policy sees must be frozen.
        policy: `policy(key, info) -> action`, or None for random legal actions.
        key: Seeds the starts and the policy.
        num_episodes: How many episodes to play.
        carry: Makes the policy recurrent: `policy(carry, key, info) -> (carry, action)`. Every
            episode starts from this carry.
        state: Start episodes with `env.reset(key, state)`, which keeps an injected level.
        max_steps: An episode that outlasts this is an error; under `jit` or `vmap`, its return
            is NaN. By default 10,000, or the environment's own `max_steps` if that is more.
        batch_size: How many episodes of an unbatched environment run at once; by default 128.
            It changes no result.
        keep: `keep(info)` gives what to keep of an episode, such as success or achievements,
            from its last Info. It gets one instance's, also from a batch.

    Returns:
        An `Evaluation`; with `keep`, one that also has `kept`.

    Example:
        >>> env = enfold.create("enfold::CartPole-v1", max_steps=3)
        >>> enfold.evaluate(env, None, jax.random.key(0), 2).returns.tolist()
        [3.0, 3.0]
    """
    check_environment(env, "evaluate")
    check_count("num_episodes", num_episodes)
    if not (keep is None or callable(keep)):
        raise TypeError(f"keep must be a function of an Info, or None; got {summarize(keep)}.")
    check_frozen(env, policy, carry, "evaluate")
    max_steps = default_bound(env) if max_steps is None else max_steps
    check_count("max_steps", max_steps)
    setup = (env, policy, keep, num_episodes, round_shape(env, num_episodes, batch_size)[0])
    result, stuck = call_compiled(_run, setup, as_key(key), carry, state, np.int32(max_steps))
    if not is_traced(stuck) and stuck:
        raise ValueError(
            f"An episode had not ended after {max_steps:,} steps. If episodes are that long, pass "
            "evaluate a larger max_steps; if they never end, add a TruncationWrapper."
        )
    return Evaluation(*result[:3]) if keep is None else result


def round_shape(env: Environment, num_episodes: int, batch_size: int | None) -> Shape:
    """The batch of episodes that are played at once."""
    if not env.batch_shape:
        batch_size = _BATCH_SIZE if batch_size is None else batch_size
        check_count("batch_size", batch_size)
        return (math.ceil(num_episodes / math.ceil(num_episodes / batch_size)),)
    if batch_size is not None:
        raise ValueError(f"env is already a batch of shape {env.batch_shape}; drop batch_size.")
    return env.batch_shape


def episode_keys(key: Key, episodes: jax.Array) -> tuple[Key, Key]:
    """The key that starts each of these episodes, by its number, and one key for the policy."""
    keys = jax.vmap(lambda i: jax.random.split(jax.random.fold_in(key, i)))(episodes.ravel())
    return keys[:, 0].reshape(episodes.shape), keys[0, 1]


def default_bound(env: Environment) -> int:
    """The number of steps after which an episode counts as endless."""
    limit = getattr(env, "max_steps", None)
    own = 0 if limit is None or is_traced(limit) else int(np.max(limit))
    own = max(own, time_limit(env) or 0)
    return min(max(_MAX_STEPS, own + 1), 2**31 - 1)


def _run(setup: Any, key: Key, carry: PyTree, state: State, bound: jax.Array) -> Any:
    """Play rounds, in each of which every instance plays one episode."""
    env, policy, keep, num_episodes, width = setup
    shape = env.batch_shape or (width,)
    size = math.prod(shape)
    rounds = math.ceil(num_episodes / size)
    # A policy that has no kernel must not stop a stack that asks for one.
    backend: Backend = "xla" if backend_of(env) == "xla" else "auto"
    is_self_play = any(isinstance(x, CurrentPlayerWrapper) for x in all_wrappers(env))
    slots = jnp.arange(size, dtype=jnp.uint32).reshape(shape)

    def play(episodes: jax.Array, limit: jax.Array) -> tuple[EvaluationWithKept, jax.Array]:
        starts, policy_key = episode_keys(key, episodes)
        first = begin(env, starts, state)
        if is_self_play and env.traits.mixes_turns and first[1].get("rewards") is None:
            raise ValueError(
                "A return in self-play is one player's, but the Info has no `rewards` of each, as "
                "when tasks differ in their number of players. Evaluate each task by itself."
            )
        copies = 2 * (size // episodes.size)  # before and after a step, for each that vmap hides
        check_fits(
            copies * (size_of(first) + rounds * size_of(_blank(first[1], keep))),
            f"Evaluating {num_episodes:,} episodes, {size:,} at a time,",
            "Use fewer episodes or a smaller batch.",
        )
        wanted = episodes < num_episodes
        return _play(env, policy, keep, policy_key, (*first, fix_dtypes(carry)), wanted, limit)

    def play_round(loop: Any, _: None) -> Any:
        offset, stuck = loop
        run = play if env.batch_shape else vmap(play, (0, None), backend)
        result, unfinished = run(offset + slots, jnp.where(stuck, 0, bound))
        return (offset + size, stuck | unfinished.any()), result

    (_, stuck), results = jax.lax.scan(play_round, (jnp.uint32(0), jnp.bool_(False)), length=rounds)
    flat = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 1 + len(shape))[:num_episodes], results)
    return flat, stuck


def _play(
    env: Environment,
    policy: Policy,
    keep: Keep | None,
    key: Key,
    first: Any,
    wanted: jax.Array,
    limit: jax.Array,
) -> tuple[EvaluationWithKept, jax.Array]:
    """Step until each wanted instance has ended once. Also gives those that did not."""

    def step(loop: Any) -> Any:
        time, running, totals, lost, before = loop
        if env.batch_shape:
            before = restarted(env, key, time, before)
        elif any(isinstance(x, CheckWrapper) for x in all_wrappers(env)):
            before = select(
                running, before, first
            )  # Under `vmap`, a loop that is over still steps.
        after = take_turn(env, policy, jax.random.fold_in(key, time), before)[0]
        info = after[1]
        returns, lost = _returns(info, totals.returns, lost)
        now = EvaluationWithKept(returns, totals.lengths + 1, info.truncated, _kept(info, keep))
        return time + 1, running & ~info.done, select(running, now, totals), lost, after

    blank = _blank(first[1], keep)
    _, running, totals, *_ = jax.lax.while_loop(
        lambda loop: (loop[0] < limit) & loop[1].any(),
        step,
        (jnp.int32(0), wanted, blank, blank.returns, first),
    )
    unknown = jax.tree.map(lambda total: jnp.full_like(total, jnp.nan), totals.returns)
    return totals._replace(returns=select(running, unknown, totals.returns)), running


def _returns(info: Info, so_far: PyTree = None, lost: PyTree = None) -> tuple[PyTree, PyTree]:
    """The episode's returns and what they have rounded away, given both before this step."""
    # In self-play the reward is the last mover's, so each agent's own is added up instead.
    self_play = info.get("player") is not None and info.get("rewards") is not None
    if isinstance(info.get("stats"), EpisodeStatistics) and not self_play:
        return info.stats.reward, lost
    rewards = raw_reward(info, "rewards" if self_play else "reward")
    return (rewards, lost) if so_far is None else accumulate(so_far, lost, rewards)


def _kept(info: Info, keep: Keep | None) -> PyTree:
    """What to keep of each instance, if this step ended its episode."""
    if keep is None:
        return None
    for _ in info.done.shape:
        keep = jax.vmap(keep)
    final = info.get("final")
    return fix_dtypes(keep(info if final is None else final.update(final=final)))


def _blank(info: Info, keep: Keep | None) -> EvaluationWithKept:
    returns = jax.tree.map(jnp.zeros_like, _returns(info)[0])
    lengths, kept = jnp.zeros_like(info.done, jnp.int32), zeros_like(_kept(info, keep))
    return EvaluationWithKept(returns, lengths, jnp.zeros_like(info.done), kept)

"""The ways to step a batch that are compared, behind one interface."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

import enfold
from benchmarks import suites
from enfold._base.arrays import zeros_like
from enfold._base.keys import episode_key

ALL = "enfold,enfold-xla,envelope,suite,stoa,envpool"
ENVELOPE_SUITES = ("brax", "craftax", "gymnax", "jumanji", "kinetix", "mujoco_playground", "navix")


class Rival(NamedTuple):
    """`init(key) -> state` and `step(key, state, actions) -> (state, obs, reward, done)`."""

    init: Callable[..., Any]
    step: Callable[..., Any]


def build(name: str, env: Any, size: int, pool: int) -> Rival | None:
    """The named rival for `size` instances of the task, or None where it does not apply."""
    family, _, variant = name.partition("-")
    if family == "enfold":
        return _of_env(_stack(enfold, env, size, variant, pool))
    if family == "envelope":
        import envelope

        if env.id.partition("::")[0] not in ENVELOPE_SUITES:
            return None
        theirs = envelope.create(env.id, max_episode_steps=env.max_steps and int(env.max_steps))
        return _of_env(_stack(envelope, theirs, size, variant, pool))
    if family == "gymnax":  # its counterpart of a built-in environment
        theirs = enfold.create(env.id.replace("enfold::", "gymnax::"))
        return build(variant or "enfold", theirs, size, pool)
    if name == "reset":
        return _of_resets(env, size)
    if name == "suite-last":
        return _of_driver(suites.with_last_observation(env), size)
    if name == "stoa":
        return _of_driver(suites.through_stoa(env), size)
    return _of_driver(suites.direct(env, auto_reset={"suite": True, "raw": False}[name]), size)


class EndAtRandom(enfold.Wrapper):
    """Also ends an episode with this probability on each step."""

    probability: float

    controls_episodes: ClassVar[bool] = True

    def on_start(self, state: None, info: Any, key: jax.Array) -> Any:
        return jax.random.geometric(key, self.probability), info

    def on_step(self, left: jax.Array, action: Any, info: Any) -> Any:
        return left - 1, info.update(truncated=(info.truncated | (left <= 1)) & ~info.terminated)


def _stack(library: Any, env: Any, size: int, variant: str, pool: int) -> Any:
    if variant == "pooled":
        return library.PooledInitVmapWrapper(env, batch_size=size, pool_size=pool)
    if variant == "noreset":
        return library.VmapWrapper(env, batch_size=size)
    if variant == "normalized":
        env = library.EpisodeStatisticsWrapper(env)
    options = {"strategy": variant} if variant in ("select", "sparse") else {}
    options |= {"chunk_size": int(variant)} if variant.isdigit() else {}
    backend = {"backend": variant} if variant in ("auto", "native", "xla") else {}
    backend |= {"backend": "xla"} if options else {}
    env = library.VmapWrapper(library.AutoResetWrapper(env, **options), batch_size=size, **backend)
    if variant == "wrapped":
        env = library.ClipObservationWrapper(library.EpisodeStatisticsWrapper(env))
        return library.FlattenObservationWrapper(env)
    return library.ObservationNormalizationWrapper(env) if variant == "normalized" else env


def _of_env(env: Any) -> Rival:
    def step(key: Any, state: Any, actions: Any) -> Any:
        state, info = env.step(state, actions)
        return state, info.obs, info.reward, info.terminated | info.truncated

    return Rival(lambda key: env.init(key)[0], step)


def _of_driver(driver: suites.Driver | None, size: int) -> Rival | None:
    if driver is None:
        return None
    reset, step = map(jax.vmap, driver)
    return Rival(
        lambda key: reset(jax.random.split(key, size)),
        lambda key, state, actions: step(jax.random.split(key, size), state, actions),
    )


def _of_resets(env: Any, size: int) -> Rival:
    """Resets every instance in place of each step, to give the time of a reset."""

    def init(key: Any) -> Any:
        counts = jnp.arange(size, dtype=jnp.uint32)
        return jax.vmap(lambda count: env.init(episode_key(key, count)))(counts)

    return Rival(
        lambda key: zeros_like(jax.eval_shape(init, key)),
        lambda key, state, actions: (init(key), (), (), jnp.ones(size, bool)),
    )

"""The engine for a user's own Gymnasium object, with the checks that it needs."""

import contextlib
import copy
import functools
from typing import Any

import gymnasium
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers.vector import DictInfoToList

from enfold.adapters.host.infos import add_info
from enfold.adapters.host.partial_resets import (
    check_partial_resets,
    reset_keeping_options,
    vector_wrappers,
)
from enfold.adapters.host.vector import VectorEngine


def engine_for(env: Any) -> VectorEngine:
    """The engine for a user's own environment or vector environment."""
    if not isinstance(env, VectorEnv):
        env = SyncVectorEnv([lambda one=env: one], autoreset_mode=AutoresetMode.SAME_STEP)  # type: ignore[misc]
    if any(isinstance(wrapper, DictInfoToList) for wrapper in vector_wrappers(env)):
        raise ValueError("enfold reads the info as one dict. Leave out DictInfoToList.")
    engine, stock = VectorEngine(env, None), env.unwrapped
    if hasattr(stock, "env_fns"):
        engine.max_steps = getattr(stock.get_attr("spec")[0], "max_episode_steps", None)
    probe: Any = None
    with contextlib.suppress(Exception):  # With no copy to try out, there are no extras.
        if hasattr(stock, "env_fns"):
            one = copy.deepcopy(stock.envs[0]) if hasattr(stock, "envs") else stock.env_fns[0]()
            probe = SyncVectorEnv([lambda: one])
        else:
            probe = copy.deepcopy(env)
        engine.find_extras(probe)
    if engine.mode is not AutoresetMode.SAME_STEP:
        if env.num_envs > 1:
            check_partial_resets(env, probe)
    elif isinstance(stock, AsyncVectorEnv) and probe is not None:
        _refuse_reused_arrays(probe.envs[0])
    if isinstance(stock, SyncVectorEnv | AsyncVectorEnv):
        mend(stock)
    return engine


def mend(batch: SyncVectorEnv | AsyncVectorEnv) -> None:
    """Give a stock vector environment the `reset` and the merging of infos that an engine needs."""
    vars(batch).update(
        _add_info=functools.partial(add_info, batch),
        reset=functools.partial(reset_keeping_options, batch),
    )


def _refuse_reused_arrays(env: gymnasium.Env) -> None:
    """A worker in same-step mode sends the last observation only after the reset."""
    env.reset(seed=0)
    last = env.step(copy.deepcopy(env.action_space).sample())[0]
    kept = copy.deepcopy(last)
    env.reset()
    if not data_equivalence(last, kept, exact=True):
        raise ValueError(
            f"{type(env.unwrapped).__name__}.reset writes into the observation that step returned, "
            "so AsyncVectorEnv loses it in same-step mode. Use another autoreset_mode."
        )

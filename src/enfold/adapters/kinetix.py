"""Kinetix: two-dimensional physics puzzles, from level files or a random generator."""

import functools
import pathlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from kinetix import environment as suite
from kinetix.environment.ued.ued import make_reset_fn_sample_kinetix_level
from kinetix.environment.wrappers import LogWrapper
from kinetix.render import make_render_pixels
from kinetix.render.renderer_pixels import PixelsObservation
from kinetix.render.renderer_symbolic_entity import EntityObservation
from kinetix.util import saving

from enfold._base import Key, PyTree, check_count, fix_dtypes
from enfold.adapters._shared.attributes import bind
from enfold.adapters._shared.base import NO_LIMIT, AdapterState, created
from enfold.adapters._shared.limits import ParamsAdapter
from enfold.adapters._shared.options import check_suite_env, resolve_params
from enfold.adapters._shared.own import refuse_overrides
from enfold.adapters._shared.spaces import convert_space
from enfold.core import Info
from enfold.spaces import Continuous, Discrete, PyTreeSpace, Space
from enfold.struct import assign

__all__ = ["KinetixAdapter", "accepts", "create", "list_envs"]

_LEVELS = pathlib.Path(saving.BASE_DIR)
_SIZES = ("s", "m", "l")


class KinetixAdapter(ParamsAdapter):
    """A `KinetixEnv`, stepped without its auto-reset. `GoalR` and `distance` are `info.suite`.

    Args:
        env_params: Kinetix's `EnvParams`. Its `max_timesteps` is the time limit, and may be None.
        level: The `EnvState` that every episode starts from, or None to use the environment's
            reset function. Replacing it by one of the same size needs no new compilation.
    """

    level: PyTree = None

    static_params = ("pixels_per_unit", "num_shape_roles")
    _limit_name = "max_timesteps"

    def __post_init__(self) -> None:
        if isinstance(self.suite_env, LogWrapper):  # EpisodeStatisticsWrapper does its job.
            assign(self, suite_env=self.suite_env._env)
        env = self.suite_env
        check_suite_env(env, suite.KinetixEnv, "KinetixAdapter(make_kinetix_env(...))")
        refuse_overrides(env, "kinetix gymnax", step="step_env", reset="reset_env")
        assign(self, env_params=resolve_params(env.observation_type.env_params, self.env_params))
        if not isinstance(self.env_params, suite.EnvParams):
            raise TypeError(f"env_params is an EnvParams, got {type(self.env_params).__name__}.")
        if self.max_steps is not None:
            check_count("max_timesteps", self.max_steps, traceable=True)
        if self.level is not None:
            _check_level(self.level, env.static_env_params)
            assign(self, level=fix_dtypes(self.level))
        elif env.reset_function is None:
            raise ValueError("This KinetixEnv has no reset function. Give it one, or pass level=.")

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {"render_fps": 60 / self.suite_env.static_env_params.frame_skip}

    @property
    def action_space(self) -> Space:
        with jax.ensure_compile_time_eval():
            space = self.suite_env.action_space(self.env_params)
        if isinstance(space, suite.MultiDiscrete):
            return Discrete(space.number_of_dims_per_distribution)
        return convert_space(space)

    def observation_bounds(self) -> Space | None:
        kind = self.suite_env.observation_type
        if isinstance(kind, suite.PixelObservations):
            return PyTreeSpace(PixelsObservation(Continuous(0, 1), Continuous(-np.inf, np.inf)))
        if isinstance(kind, suite.EntityObservations):
            parts = kind.observation_space(self.env_params).spaces
            return PyTreeSpace(EntityObservation(**{n: convert_space(parts[n]) for n in parts}))
        return None

    def step_count(self, state: suite.EnvState) -> jax.Array:
        return state.timestep

    def suite_reset(self, key: Key) -> tuple[suite.EnvState, Info]:
        obs, state = bind(self.suite_env, {}).reset_env(key, self.env_params, self.level)
        return state, Info(obs, 0, False)

    def suite_step(self, key: Key, state: suite.EnvState, action: PyTree) -> tuple[PyTree, Info]:
        # The limit enters only `done` and `last_distance`, so without one `done` is a termination.
        params = self._with_limit(NO_LIMIT)
        # Kinetix's own jit takes unlike environments for equal.
        obs, state, reward, ended, extras = bind(self.suite_env, {}).step_env(
            key, state, action, params
        )
        if self.max_steps is not None:
            timed_out = state.timestep >= self.max_steps
            state = state.replace(last_distance=jnp.where(timed_out, -1.0, state.last_distance))
        return state, Info(obs, reward, ended, suite=extras)

    def render(self, state: AdapterState) -> np.ndarray:
        draw = _renderer(self.env_params.pixels_per_unit, self.suite_env.static_env_params)
        columns = np.asarray(draw(state.suite_state))  # indexed by x, then by y upwards
        return np.rot90(columns).clip(0, 255).astype(np.uint8)


@functools.lru_cache(maxsize=8)
def _renderer(pixels_per_unit: int, sizes: suite.StaticEnvParams) -> Callable[..., jax.Array]:
    params = suite.EnvParams(pixels_per_unit=pixels_per_unit)
    return jax.jit(make_render_pixels(params, sizes.replace(downscale=1)))


def _check_level(level: Any, sizes: suite.StaticEnvParams) -> None:
    if not isinstance(level, suite.EnvState):
        raise TypeError(f"level is a Kinetix EnvState, got {type(level).__name__}.")
    for part in ("polygon", "circle", "joint", "thruster"):
        held, wanted = getattr(level, part).active.shape[-1], getattr(sizes, f"num_{part}s")
        if held != wanted:
            raise ValueError(
                f"The level has room for {held} {part}s, but the environment for {wanted}. "
                "Build it with the level's own static_env_params."
            )


def list_envs() -> list[str]:
    """Kinetix's levels, such as `s/h1_thrust_over_ball`, and its generator, `random`."""
    files = (file for size in _SIZES for file in sorted((_LEVELS / size).glob("*.json")))
    return [*(f"{file.parent.name}/{file.stem}" for file in files), "random"]


def accepts(name: str) -> bool:
    """Whether `name` is the path of a level file.

    Args:
        name: What follows `kinetix::` in an id.

    Returns:
        True for a name that ends in .json.
    """
    return name.endswith(".json")


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    env_params: suite.EnvParams | Mapping[str, Any] | None = None,
) -> KinetixAdapter:
    """Build a level by name or from a file, or the generator.

    `env_kwargs` go to `make_kinetix_env`, with `action_type` and `observation_type` also as
    strings. The generator takes two more: `size` ("s", "m" or "l") and `ued_params`.
    """
    kwargs = dict(env_kwargs or {})
    if name == "random":
        if (size := kwargs.pop("size", "m")) not in _SIZES:
            raise ValueError(f"size is one of {', '.join(_SIZES)}, got {size!r}.")
        level, sizes, params = None, suite.static_env_params_from_size(size), suite.EnvParams()
    else:
        level, sizes, params = _load(name)
    params = resolve_params(kwargs.pop("env_params", params), env_params, max_timesteps=max_steps)
    sizes, reset = kwargs.pop("static_env_params", sizes), None
    # The suite's object reads only these two; the rest would keep levels from sharing its code.
    fixed = suite.EnvParams(**{n: getattr(params, n) for n in KinetixAdapter.static_params})
    recipe = level is None, vars(sizes), vars(fixed), dict(kwargs)
    if level is None:
        reset = make_reset_fn_sample_kinetix_level(fixed, sizes, kwargs.pop("ued_params", None))
    env = suite.make_kinetix_env(
        action_type=_member(suite.ActionType, kwargs.pop("action_type", "continuous")),
        observation_type=_member(
            suite.ObservationType, kwargs.pop("observation_type", "symbolic_flat")
        ),
        reset_fn=reset,
        env_params=fixed,
        static_env_params=sizes,
        **{"auto_reset": False, **kwargs},
    )
    return created(KinetixAdapter(env, params, level, id=f"kinetix::{name}"), *recipe)


def _load(name: str) -> tuple[suite.EnvState, suite.StaticEnvParams, suite.EnvParams]:
    path = pathlib.Path(name).expanduser() if accepts(name) else _LEVELS / f"{name}.json"
    if not path.is_file():
        raise FileNotFoundError(
            f"There is no level file {path.absolute()}. Kinetix's own levels are named without "
            ".json; to see them, run: enfold list kinetix"
        )
    try:
        return saving.load_from_json_file(str(path.absolute()))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path} is not a Kinetix level ({type(error).__name__}: {error}). "
            "Save one from Kinetix's editor, or with export_env_state_to_json."
        ) from error


def _member(kinds: Any, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.upper() not in kinds.__members__:
        choices = ", ".join(name.lower() for name in kinds.__members__ if name != "BLIND")
        raise ValueError(f"Kinetix has no {kinds.__name__} {value!r}; choose from {choices}.")
    return kinds[value.upper()]

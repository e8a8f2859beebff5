"""The environment that `from_mujoco` returns."""

import copy
import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx

from enfold._base import Key, PyTree, check_count, summarize
from enfold.adapters._shared.action_names import named_actuators
from enfold.adapters._shared.base import AdapterState
from enfold.adapters._shared.limits import LimitedAdapter
from enfold.adapters._shared.physics import needs_opengl
from enfold.adapters.mujoco import _physics
from enfold.adapters.mujoco._files import read_model
from enfold.adapters.mujoco._support import refuse_ignored, slow_parts, with_elements
from enfold.core import Info
from enfold.spaces import Continuous, Space, namespace
from enfold.struct import assign, static_field
from enfold.wrappers.arguments import check_function


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """A model, and the user's functions of its data."""

    mj_model: Any
    observe: Callable[..., Any] | None
    reward: Callable[..., Any] | None
    terminated: Callable[..., Any] | None
    start: Callable[..., Any] | None


class MujocoAdapter(LimitedAdapter):
    """A `Task`. Its state is a dict of the few fields of `mjx.Data` that the next step reads."""

    substeps: int = static_field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("substeps", self.substeps)
        if self.env_params is None:
            assign(self, env_params={"mjx_model": mjx.put_model(self.mj_model, impl="jax")})
        if not (isinstance(self.env_params, Mapping) and self.env_params.keys() == {"mjx_model"}):
            raise TypeError(
                f'env_params is {{"mjx_model": model}}, got {summarize(self.env_params)}.'
            )

    @property
    def mj_model(self) -> mujoco.MjModel:
        """The model as MuJoCo's C engine takes it."""
        return self.suite_env.mj_model

    @property
    def _model(self) -> mjx.Model:
        return self.env_params["mjx_model"]

    @property
    def action_space(self) -> Space:
        bounds, is_limited = self._model.actuator_ctrlrange, self.mj_model.actuator_ctrllimited
        xp = namespace(bounds)
        return Continuous(
            *xp.where(is_limited, xp.asarray(bounds).T, np.array([[-np.inf], [np.inf]]))
        )

    @property
    def metadata(self) -> Mapping[str, Any]:
        model = self.mj_model
        contacts = jax.eval_shape(lambda: mjx.make_data(self._model))._impl.ncon
        return {
            "render_fps": 1 / (model.opt.timestep * self.substeps),
            "slow_parts": slow_parts(model, contacts),
            **named_actuators(model, model.nu),
        }

    def suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        blank = mjx.make_data(self._model)
        state = {name: getattr(blank, name) for name in _physics.CARRIED}
        if start := self.suite_env.start:
            own = _physics.forward(self._model, state)
            state = _state_from(start(key, own), own)
        return state, Info(self._observe(_physics.forward(self._model, state)), 0, False)

    def suite_step(self, key: Key, state: PyTree, action: jax.Array) -> tuple[PyTree, Info]:
        task, model, first = self.suite_env, self._model, state
        state = jax.lax.fori_loop(
            0, self.substeps, lambda _, x: _physics.step(model, x), state | {"ctrl": action}
        )
        after = _physics.forward(model, state)
        reward = task.reward(_physics.forward(model, first), action, after) if task.reward else 0.0
        ended = task.terminated(after) if task.terminated else False
        return state, Info(self._observe(after), _one("reward", reward), _one("terminated", ended))

    def _observe(self, data: mjx.Data) -> PyTree:
        observe = self.suite_env.observe
        return observe(data) if observe else jnp.concatenate([data.qpos, data.qvel])

    def render(self, state: AdapterState) -> np.ndarray:
        model, data = self.mj_model, mujoco.MjData(self.mj_model)
        for name, value in state.suite_state.items():
            setattr(data, name, np.asarray(value))
        mujoco.mj_forward(model, data)
        size = model.vis.global_.offheight, model.vis.global_.offwidth
        with needs_opengl(), mujoco.Renderer(model, *size) as renderer:
            renderer.update_scene(data, camera=0 if model.ncam else -1)
            return renderer.render()


def _state_from(data: Any, own: mjx.Data) -> _physics.State:
    """The fields to keep of what `start` made of the model's `own` data."""
    if not isinstance(data, mjx.Data):
        raise TypeError(
            f"start must return data, as data.replace(qpos=...) does; got {summarize(data)}."
        )
    changed = [name for name in _physics.INPUTS if getattr(data, name) is not getattr(own, name)]
    state = {}
    for name in (*_physics.CARRIED, *changed):
        like = getattr(own, name)
        state[name] = jnp.asarray(getattr(data, name), like.dtype)
        if state[name].shape != like.shape:
            raise ValueError(
                f"start gave {name} the shape {state[name].shape}; it must be {like.shape}."
            )
    return state


def _one(name: str, value: Any) -> jax.Array:
    if value is None or jnp.size(value) != 1:
        raise ValueError(f"{name} must return one value, got {summarize(value)}.")
    return jnp.reshape(value, ())


def build(task: Task, substeps: int, max_steps: int | None) -> MujocoAdapter:
    """The environment of a task whose model may still be a path."""
    for name, function in vars(task).items():
        if name != "mj_model" and function is not None:
            check_function(name, function)
    if isinstance(source := task.mj_model, mujoco.MjModel):
        model, source = copy.copy(source), "The model"
    elif isinstance(source, str | os.PathLike):
        model = read_model(source := Path(source).expanduser().resolve())
    else:
        raise TypeError(f"from_mujoco takes a path or a mujoco.MjModel, got {summarize(source)}.")
    if not model.nv:
        raise ValueError(f"{source} has no <joint> or <freejoint>, so nothing in it can move.")
    try:
        refuse_ignored(model)
        task = dataclasses.replace(task, mj_model=model)
        env = MujocoAdapter(task, max_steps=max_steps, substeps=substeps)
        _ = env.observation_space  # MJX finds some of what it lacks only as it is traced.
    except NotImplementedError as error:
        raise NotImplementedError(
            f"{source} uses what MJX lacks: {with_elements(model, str(error))}. Change that."
        ) from None
    return env

"""What brax and MuJoCo Playground share: one style of state, action repeat, and the renderer."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, check_count
from enfold.adapters._shared.action_names import named_actuators
from enfold.adapters._shared.attributes import AttributeAdapter, bind
from enfold.adapters._shared.options import layers
from enfold.adapters._shared.own import own_methods, require_is_timeout
from enfold.core import Info
from enfold.spaces import Continuous, Space
from enfold.struct import static_field


class PhysicsAdapter(AttributeAdapter):
    """An environment whose state has `obs`, `reward`, `done` and `metrics`, and no clock.

    Attributes:
        action_repeat: The suite's steps in one of enfold's. Their rewards are summed, and the
            last says whether the episode is over, as in the suite's own training wrapper.
    """

    action_repeat: Any = static_field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_count("action_repeat", self.action_repeat)
        super().__post_init__()

    def _steps_in(self, episode_length: int) -> int:
        """The number of enfold's steps that cover so many of the suite's."""
        check_count("action_repeat", self.action_repeat)
        return -(-episode_length // self.action_repeat)

    @property
    def action_space(self) -> Space:
        return Continuous.from_shape(-1.0, 1.0, (self.suite_env.action_size,))

    @property
    def metadata(self) -> Mapping[str, Any]:
        with jax.ensure_compile_time_eval():
            seconds = float(getattr(self.suite_env, "dt", 0.02))
        model = getattr(getattr(self.suite_env, "sys", self.suite_env), "mj_model", None)
        names = named_actuators(model, self.suite_env.action_size)
        return {"render_fps": round(1 / (seconds * self.action_repeat), 3), **names}

    def suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        state = bind(self.suite_env, self.env_params).reset(key)
        return state, Info(state.obs, 0, False)

    def suite_step(self, key: Key, state: PyTree, action: jax.Array) -> tuple[PyTree, Info]:
        env = bind(self.suite_env, self.env_params)

        steps_own = any(
            own_methods(x, "brax mujoco_playground", "step") for x in layers(self.suite_env)
        )
        if steps_own and self._own_limit() is None and "truncation" not in state.info:
            require_is_timeout(self)

        def advance(state: PyTree, _: None) -> tuple[PyTree, Info]:
            state = env.step(state, action)
            done = jnp.not_equal(state.done, 0)
            cut = done & (state.info.get("truncation", 0) != 0)
            return state, Info(state.obs, state.reward, done & ~cut, cut, suite=dict(state.metrics))

        if self.action_repeat == 1:
            return advance(state, None)
        state, infos = jax.lax.scan(advance, state, length=self.action_repeat)
        return state, jax.tree.map(lambda x: x[-1], infos).update(reward=infos.reward.sum(axis=0))


def draw_scene(env: Any, model: Any, state: PyTree) -> np.ndarray:
    """Draw through the suite's `render`, from the model's first camera, which follows the body."""
    camera = model.camera(0).name if model.ncam else None
    with needs_opengl():
        return np.asarray(env.render(state, camera=camera or None), np.uint8)


@contextlib.contextmanager
def needs_opengl() -> Iterator[None]:
    """Turn MuJoCo's failure to draw into a message that says what to install."""
    import mujoco

    try:
        yield
    except (mujoco.FatalError, ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"MuJoCo could not start OpenGL to render ({error}). Without a display, install "
            "OSMesa (on Debian and Ubuntu: apt install libosmesa6) and start Python with "
            "MUJOCO_GL=osmesa; on a GPU, use MUJOCO_GL=egl."
        ) from error

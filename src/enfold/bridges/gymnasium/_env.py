"""One instance as a `gymnasium.Env`."""

import warnings
from typing import Any

import gymnasium

from enfold._runtime.single import SingleEnv
from enfold.bridges._stateful.runner import HasOneInstance, StackRunner
from enfold.core import Environment
from enfold.tools.window import Window


def to_env(env: Environment, *, render_mode: str | None = None) -> gymnasium.Env:
    """Return a `gymnasium.Env` that takes and gives NumPy arrays.

    `reset(seed=s)` starts the episode of `jax.random.key(s)`, and `reset()` the next one. Both keep
    what outlives episodes, such as a normaliser's statistics.

    Args:
        env: One instance, with one agent.
        render_mode: "rgb_array", None, or "human" to watch each step in a window.

    Returns:
        The `gymnasium.Env`.

    Example:
        >>> env = to_env(enfold.create("enfold::CartPole-v1"))
        >>> obs, info = env.reset(seed=0)
        >>> env.step(1)[1:4]
        (1.0, False, False)
    """
    return WatchedEnv(env) if render_mode == "human" else EnfoldEnv(env, render_mode)


class EnfoldEnv(HasOneInstance, SingleEnv, gymnasium.Env):  # skrl looks at the direct bases.
    """What `to_env` returns."""

    def __init__(self, env: Environment, render_mode: str | None) -> None:
        super().__init__(StackRunner(env, render_mode, bridge="to_env"))
        self.render_mode = render_mode


class WatchedEnv(EnfoldEnv):
    """Draws each reset and step. The program goes on with no screen, or with the window closed."""

    _window: Window | None = None
    _has_screen = True

    def __init__(self, env: Environment) -> None:
        super().__init__(env, "rgb_array")
        # Only here, since Gymnasium's checker tries each listed mode, and may have no screen.
        self.metadata = {**self.metadata, "render_modes": ["human", "rgb_array"]}
        self.render_mode = "human"

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = super().reset(seed=seed, options=options)
        self.render()
        return result

    def step(self, action: Any) -> Any:
        result = super().step(action)
        self.render()
        return result

    def render(self) -> None:
        if self._window is None and self._has_screen:
            try:
                self._window = Window()
            except OSError as error:
                self._has_screen = False
                warnings.warn(f"Nothing is drawn. {error}", stacklevel=3)
        if self._window is not None and self._window.is_open:
            env = self.enfold_env
            self._window.show(env.id or type(env).__name__, super().render())
            self._window.wait(1 / self.metadata["render_fps"])

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
        self._window = None
        super().close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_window": None}

"""`render_mode="human"`: each reset and step is drawn in a window."""

import warnings
from typing import Any

from enfold.bridges.gymnasium._env import EnfoldEnv
from enfold.core import Environment
from enfold.tools.window import Window


class WatchedEnv(EnfoldEnv):
    """The program goes on where no window can open, and after the user has closed it."""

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

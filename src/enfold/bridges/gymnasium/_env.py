"""One instance as a `gymnasium.Env`."""

import gymnasium

from enfold._runtime.single import SingleEnv
from enfold.bridges._runner import HasOneInstance, single_agent_runner
from enfold.core import Environment


def to_env(env: Environment, *, render_mode: str | None = None) -> gymnasium.Env:
    """Return a `gymnasium.Env` that takes and gives NumPy arrays.

    `reset(seed=s)` is `env.init(jax.random.key(s))`. `reset()` starts the next episode and keeps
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
    from enfold.bridges.gymnasium._human import WatchedEnv  # which subclasses EnfoldEnv

    return WatchedEnv(env) if render_mode == "human" else EnfoldEnv(env, render_mode)


class EnfoldEnv(HasOneInstance, SingleEnv, gymnasium.Env):  # skrl looks at the direct bases.
    """What `to_env` returns."""

    def __init__(self, env: Environment, render_mode: str | None) -> None:
        super().__init__(single_agent_runner(env, "to_env", render_mode))
        self.render_mode = render_mode

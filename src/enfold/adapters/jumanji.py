"""jumanji: logic, packing and routing problems, three of them for several agents."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import jumanji
import matplotlib.pyplot as plt
import numpy as np
from jumanji import environments, registration, specs, wrappers
from jumanji.viewer import MatplotlibViewer

from enfold._base import Key, PyTree, Shape
from enfold.adapters._shared.base import NO_LIMIT, AdapterState, created, legal_or_any
from enfold.adapters._shared.figures import take_pixels
from enfold.adapters._shared.held import package_of
from enfold.adapters._shared.limits import LimitedAdapter
from enfold.adapters._shared.options import check_suite_env, needs_download, refuse_hidden_reset
from enfold.adapters._shared.own import require_is_timeout, without_hidden_reset
from enfold.adapters._shared.spaces import box
from enfold.adapters._shared.state import is_suites_own
from enfold.core import Info
from enfold.core.agents import row_of
from enfold.spaces import Discrete, PyTreeSpace, Space, as_space
from enfold.struct import static_field

__all__ = ["JumanjiAdapter", "create", "list_envs"]

# Fields of an observation that hold one row for each agent, where there are several.
_PER_AGENT = ("action_mask", "agents_view", "searcher_views", "positions")

_JOINT_MASKS = (environments.BinPack, environments.Minesweeper, environments.Tetris)


class JumanjiAdapter(LimitedAdapter):
    """A jumanji environment: `JumanjiAdapter(jumanji.make("Snake-v1"))`.

    One that pays a reward to each agent has `agents`. Each observes its own rows of the suite's
    observation, and `info.global_obs` is the whole of it.

    Args:
        env_params: None: jumanji's settings are arguments of the constructor.
        max_steps: The time limit; by default the environment's `time_limit`, if it has one.
        joint_mask: Whether the mask has an axis for each choice, and not a row. A class of your
            own needs this only where the mask's shape fits both.
    """

    joint_mask: bool | None = static_field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        env = self.suite_env
        check_suite_env(env, jumanji.Environment, 'JumanjiAdapter(jumanji.make("Snake-v1"))')
        refuse_hidden_reset(
            env, (wrappers.AutoResetWrapper, wrappers.VmapAutoResetWrapper, wrappers.VmapWrapper)
        )
        if self.env_params is not None:
            raise TypeError("jumanji has no env_params; pass constructor arguments as env_kwargs.")
        super().__post_init__()

    def _own_limit(self) -> int | None:
        return getattr(self.suite_env, "time_limit", None)

    @property
    def agents(self) -> tuple[str, ...]:
        shape = self._spec("reward").shape
        return tuple(f"agent_{i}" for i in range(shape[0])) if shape else ()

    @property
    def action_space(self) -> Space:
        space = self._joint_action_space
        return PyTreeSpace(self._by_agent(lambda i: row_of(space, i))) if self.agents else space

    def render(self, state: AdapterState) -> np.ndarray:
        env = copy.copy(self.suite_env.unwrapped)
        figures: list[Any] = []
        for name, viewer in list(vars(env).items()):
            if isinstance(viewer, MatplotlibViewer):  # which would open a window
                viewer = vars(env)[name] = copy.copy(viewer)
                viewer._get_fig_ax = functools.partial(viewer._get_fig_ax, show=False)
                viewer._display = figures.append
        inner = state.suite_state
        if hasattr(inner, "adj_matrix"):  # The graph's layout reads it an element at a time.
            inner = inner.replace(adj_matrix=np.asarray(inner.adj_matrix))
        with plt.ioff():
            image = env.render(inner)
        if figures:
            if isinstance(env, environments.MMST):  # Its viewer scales the axes to hold nothing.
                figures[-1].axes[0].set(xlim=(0, 1), ylim=(0, 1))
            return take_pixels(figures[-1])
        if image is None:
            raise NotImplementedError("This environment's viewer returns no RGB array.")
        return np.array(image, np.uint8)[..., :3]

    def _limit_in_task(self) -> str | None:
        env = self.suite_env.unwrapped
        if isinstance(env, environments.MMST):
            return "sizes a buffer"
        if isinstance(env, environments.SearchAndRescue):
            return "scales the reward"
        if _has_unknown_clock(env):
            return "may enter its rewards and observations"
        return None

    @property
    def _joint_action_space(self) -> Any:
        space: Any = as_space(_convert(self._spec("action")))
        if isinstance(self.suite_env.unwrapped, environments.MultiCVRP):
            return space.replace(high=space.high - 1)  # declared with one node too many
        mask: Any = getattr(self._spec("observation"), "_specs", {}).get("action_mask")
        if not (isinstance(space, Discrete) and _fits_both(space, getattr(mask, "shape", None))):
            return space
        env, joint = self.suite_env.unwrapped, self.joint_mask
        if joint is None and _is_from_scratch(env) and not self.agents:
            raise ValueError(
                f"The mask of {type(env).__name__} has shape {mask.shape}, which may be a row for "
                "each choice or an axis for each. Say which: JumanjiAdapter(env, joint_mask=...)."
            )
        return space.replace(joint_mask=isinstance(env, _JOINT_MASKS) if joint is None else joint)

    def _spec(self, role: str) -> Any:
        with jax.ensure_compile_time_eval():  # A spec that is a plain property is built anew.
            return getattr(self.suite_env, f"{role}_spec")

    def suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        state, timestep = self.suite_env.reset(key)
        return state, self._info(timestep, False)

    def suite_step(self, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        env = without_hidden_reset(self.suite_env, "jumanji")
        if self.agents:
            action = jnp.stack([action[agent] for agent in self.agents])
        if isinstance(env.unwrapped, environments.SearchAndRescue):
            after, timestep = env.step(state, action)
            return after, self._info(timestep, after.targets.found.all())
        if _is_from_scratch(env.unwrapped) and self._own_limit() is None:
            require_is_timeout(self)
        if self.is_timeout is not None:
            after, timestep = env.step(state, action)
            return after, self._info(timestep, _is_terminal(timestep))
        # jumanji reports most timeouts as terminations. Without its clock, those left are real.
        after, timestep = _without_clock(env).step(jax.tree.map(lambda x: x, state), action)
        terminated = _is_terminal(timestep)
        if _has_unknown_clock(env):  # the copy above was for this: a step may write into its input
            after, timestep = env.step(state, action)
        return after, self._info(timestep, terminated)

    def _info(self, timestep: Any, terminated: Any) -> Info:
        obs = timestep.observation
        info = Info(obs, timestep.reward, terminated, timestep.last(), suite=timestep.extras or {})
        if (mask := getattr(obs, "action_mask", None)) is not None:
            joint = self._joint_action_space.mask_is_joint(mask.shape)
            mask = legal_or_any(mask, None if joint else -1)
            info = info.update(
                action_mask=self._by_agent(lambda i: mask[i]) if self.agents else mask
            )
        if not self.agents:
            return info
        # Only Connector's agents finish one by one; the others' discount is the episode's.
        leaves_early = isinstance(self.suite_env.unwrapped, environments.Connector)
        alive = self._by_agent(lambda i: timestep.discount[i] > 0 if leaves_early else True)
        return info.update(
            obs=self._by_agent(lambda i: _view(obs, lambda rows: rows[i])),
            reward=self._by_agent(lambda i: timestep.reward[i]),
            alive=alive,
            active=alive,
            global_obs=obs,
        )

    def _by_agent(self, entry: Callable[[int], Any]) -> dict[str, Any]:
        return {agent: entry(i) for i, agent in enumerate(self.agents)}

    def step_count(self, state: PyTree) -> jax.Array | None:
        is_known = hasattr(self.suite_env, "time_limit") and is_suites_own(state)
        return getattr(state, "step_count", None) if is_known else None

    def observation_bounds(self) -> Space:
        true: dict[str, Any] = {}  # bounds in place of declared ones that the values leave
        if isinstance(self.suite_env.unwrapped, environments.TSP):
            true["position"] = (-1, np.inf)
        if hasattr(self.suite_env, "time_limit"):
            true["step_count"] = (0, np.inf if self.max_steps is None else self.max_steps)
        whole = _convert(self._spec("observation"), true)
        if not self.agents:
            return as_space(whole)
        return PyTreeSpace(self._by_agent(lambda i: _view(whole, lambda rows: row_of(rows, i))))


def _convert(spec: Any, true: Mapping[str, Any] | None = None, name: str = "") -> PyTree:
    """A spec as a tree of spaces, with the `true` bounds for the fields that it names."""
    if not isinstance(spec, specs.Array):
        return spec._constructor(**{n: _convert(part, true, n) for n, part in spec._specs.items()})
    declared = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    low, high = (true or {}).get(name, declared)
    return box(low, high, spec.shape, spec.dtype)


def _view(obs: Any, row: Callable[[Any], Any]) -> Any:
    """One agent's part of an observation, or of its space."""
    own = {name: row(getattr(obs, name)) for name in _PER_AGENT if hasattr(obs, name)}
    return obs._replace(**own) if own else obs


def _fits_both(space: Discrete, mask_shape: Shape | None) -> bool:
    return space.shape == (2,) and mask_shape == tuple(space.n) == (2, space.n.max())


def _is_terminal(timestep: Any) -> jax.Array:
    return timestep.last() & jnp.all(timestep.discount == 0)


def _is_from_scratch(env: Any) -> bool:
    """Whether a class is a user's, and builds on none of jumanji's tasks."""
    return not any(base.__module__.startswith("jumanji.environments") for base in type(env).__mro__)


def _has_unknown_clock(env: Any) -> bool:
    """Whether a user's class has a time limit, which it may use for anything."""
    return getattr(env, "time_limit", None) is not None and package_of(env.unwrapped) != "jumanji"


def _without_clock(env: Any) -> Any:
    env = copy.copy(env)
    if isinstance(env, wrappers.Wrapper):
        env._env = _without_clock(env._env)
    elif hasattr(env, "time_limit"):
        env.time_limit = NO_LIMIT
    return env


def list_envs() -> list[str]:
    """jumanji's ids, with any that were added by `jumanji.register`."""
    return sorted(jumanji.registered_environments())


def create(
    name: str, env_kwargs: Mapping[str, Any] | None = None, max_steps: Any = "default"
) -> JumanjiAdapter:
    """Build an environment; `env_kwargs` go to `jumanji.make`."""
    env_id, options = f"jumanji::{name}", dict(env_kwargs or {})
    spec = registration._REGISTRY[name]
    constructor = registration.load(spec.entry_point)
    takes_limit = "time_limit" in inspect.signature(constructor).parameters
    if takes_limit and isinstance(max_steps, int | np.integer):
        options["time_limit"] = int(max_steps)
    remedy = "Allow jumanji to download them, or pass a generator in env_kwargs."
    with needs_download(constructor is environments.Sokoban, env_id, "the Boxoban levels", remedy):
        env = jumanji.make(name, **options)
    adapter = JumanjiAdapter(env, max_steps=max_steps, id=env_id)
    return created(adapter, name, options, factory=spec.kwargs)

"""Several different environments as one, which draws a task for each episode."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, is_traced, summarize
from enfold._compiler.settings import Backend
from enfold.core import (
    Environment,
    Info,
    Result,
    State,
    Traits,
    WrapperHooks,
    call,
    check_environment,
    wrappers_of,
)
from enfold.core.backend import noted, noted_parts
from enfold.core.compiling import call_compiled
from enfold.core.state import BaseState
from enfold.spaces import Space
from enfold.struct import assign, field, static_field
from enfold.wrappers._task_layout import TaskLayout, discrete_actions
from enfold.wrappers.arguments import as_arrays, check_range
from enfold.wrappers.episodes import time_limit


class MultiTaskState(BaseState):
    """The state of a `MultiTaskWrapper`.

    Attributes:
        task: The index of the running task.
        states: A state of each task. Only that of the running one changes.
    """

    task: jax.Array
    states: tuple[State, ...]


class MultiTaskWrapper(Environment[MultiTaskState]):
    """Draw one of several different environments for each episode, and report it as `info.task`.

    Observations are padded with zeros. Actions are padded too, and clipped to the task's space:
    `info.action_mask` allows only the task's own choices, counted from 0, and `info.action_used`
    marks the components that it reads. Spaces that differ in structure or rank are flattened first,
    and a mix of kinds of action becomes a dict of "continuous" and "discrete". An agent that the
    task lacks is not `alive`.

    A kernel steps only the running task. On XLA, a batch steps every task and keeps one result.

    Args:
        envs: The tasks: each one instance, with no auto-reset.
        weights: How often each is drawn, in proportion; by default, all alike. They may be traced.
        task: Always play the task with this index, as for an evaluation.

    Example:
        >>> tasks = [enfold.create("enfold::CartPole-v1"), enfold.create("enfold::Maze-v0")]
        >>> env = enfold.MultiTaskWrapper(tasks, task=0)
        >>> env.observation_space.shape, env.init(jax.random.key(0))[1].action_mask.tolist()
        ((363,), [True, True, False, False])
    """

    envs: Sequence[Environment]
    weights: PyTree = None
    task: int | jax.Array | None = field(default=None, kw_only=True)
    # The tasks' discrete actions. They set shapes, so they are kept from when they were not traced.
    choices: tuple[Any, ...] = static_field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.envs, list | tuple) or not self.envs:
            raise TypeError(
                f"MultiTaskWrapper takes a list of environments, got {summarize(self.envs)}."
            )
        weights = list(self.weights) if isinstance(self.weights, tuple) else self.weights
        assign(self, envs=tuple(self.envs), weights=as_arrays(weights))
        _check_tasks(self.envs)
        _check_choice(self)
        choices = tuple(map(discrete_actions, self.envs))
        assign(self, choices=self.choices if is_traced(choices) else choices)
        _ = self.observation_space, self.action_space

    @property
    def observation_space(self) -> Space:
        return TaskLayout(self.envs, self.choices).observations[0]

    @property
    def action_space(self) -> Space:
        return TaskLayout(self.envs, self.choices).actions.space

    @property
    def extra_observation_spaces(self) -> Mapping[str, Space]:
        return TaskLayout(self.envs, self.choices).extra_spaces

    @property
    def agents(self) -> tuple[str, ...]:
        return TaskLayout(self.envs, self.choices).agents

    @property
    def turn_based(self) -> bool:
        return self.envs[0].turn_based

    @property
    def metadata(self) -> Mapping[str, Any]:
        """What the tasks agree on."""
        first, *rest = (env.metadata for env in self.envs)
        return {name: x for name, x in first.items() if all(own.get(name) == x for own in rest)}

    @property
    def max_steps(self) -> int | None:
        """The longest of the tasks' time limits, or None if one has none."""
        limits = [time_limit(env) or 0 for env in self.envs]
        return max(limits) if all(limits) else None

    @property
    def traits(self) -> Traits:
        return Traits(
            keeps_state=any(env.traits.keeps_state for env in self.envs),
            mixes_turns=any(env.traits.mixes_turns for env in self.envs),
        )

    def init(self, key: Key) -> tuple[MultiTaskState, Info]:
        return call_compiled(_init, self, key)

    def reset(self, key: Key, state: MultiTaskState) -> tuple[MultiTaskState, Info]:
        return call_compiled(_reset, self, key, _checked(state))

    def step(self, state: MultiTaskState, action: PyTree) -> tuple[MultiTaskState, Info]:
        return call_compiled(_step, self, _checked(state), action)

    def render(self, state: MultiTaskState) -> np.ndarray:
        return self.envs[int(state.task)].render(state.states[int(state.task)])

    def close(self) -> None:
        for env in self.envs:
            env.close()


@noted_parts.register
def _(env: MultiTaskWrapper, backend: Backend) -> dict[str, Any]:
    return {"envs": tuple(noted(task, backend) for task in env.envs)}


def all_wrappers(env: Environment) -> Iterator[WrapperHooks]:
    """The wrappers of a stack, outermost first, and then those of its tasks."""
    yield from wrappers_of(env)
    for task in env.unwrapped.envs if isinstance(env.unwrapped, MultiTaskWrapper) else ():
        yield from all_wrappers(task)


def _check_tasks(envs: Sequence[Environment]) -> None:
    for env in envs:
        check_environment(env, "MultiTaskWrapper")
        if env.traits.on_host:
            raise ValueError(
                f"MultiTaskWrapper needs tasks that are written in JAX, but {env!r} is on the host."
            )
        if env.batch_shape or env.traits.auto_resets or env.traits.stacks_agents:
            raise ValueError(
                f"{env!r} is a batch, auto-resets or stacks its agents, which a task may not. Put "
                "those wrappers outside: VmapWrapper(AutoResetWrapper(MultiTaskWrapper(envs)), n)."
            )
    if len({(bool(env.agents), env.turn_based) for env in envs}) > 1:
        raise ValueError(
            "The tasks must all have one agent, all have agents that move at once, or all be "
            "turn-based. CurrentPlayerWrapper makes a turn-based game a task for one agent."
        )


def _check_choice(env: MultiTaskWrapper) -> None:
    count = len(env.envs)
    if env.weights is not None:
        check_range("weights", env.weights, np.inf, "finite numbers that are not negative")
        if np.shape(env.weights) != (count,) or not (is_traced(env.weights) or np.any(env.weights)):
            raise ValueError(
                f"weights needs {count} numbers, one for each task and not all zero; got "
                f"{summarize(env.weights)}."
            )
    if env.task is not None and not is_traced(env.task):
        task = np.asarray(env.task)
        if task.shape or task.dtype.kind not in "iu" or not 0 <= task < count:
            raise ValueError(f"task must be from 0 to {count - 1}, got {summarize(env.task)}.")


def _checked(state: State) -> MultiTaskState:
    if not isinstance(state, MultiTaskState):
        raise TypeError(
            f"MultiTaskWrapper got a {type(state).__name__} as its state. Pass the state that "
            "init, reset or step returned for this same stack."
        )
    return state


def _draw(env: MultiTaskWrapper, key: Key) -> tuple[jax.Array, Key]:
    """The episode's task, and the key to start it with."""
    task_key, key = jax.random.split(key)
    if env.task is not None:
        task = jnp.clip(env.task, 0, len(env.envs) - 1)
    elif env.weights is None:
        task = jax.random.randint(task_key, (), 0, len(env.envs))
    else:
        task = jax.random.categorical(task_key, jnp.log(jnp.asarray(env.weights, jnp.float32)))
    return task.astype(jnp.int32), key


def _init(env: MultiTaskWrapper, key: Key) -> Result:
    task, key = _draw(env, key)
    starts = [call(one, "init", jax.random.fold_in(key, i)) for i, one in enumerate(env.envs)]
    states, infos = zip(*starts, strict=True)
    layout = TaskLayout(env.envs, env.choices).completed()
    options = [functools.partial(layout.pad, i, info) for i, info in enumerate(infos)]
    return MultiTaskState(task, states), jax.lax.switch(task, options)


def _reset(env: MultiTaskWrapper, key: Key, state: MultiTaskState) -> Result:
    if not env.traits.keeps_state:
        return _init(env, key)
    task, key = _draw(env, key)
    return _run(
        TaskLayout(env.envs, env.choices).completed(),
        task,
        state,
        lambda i, one, own: call(one, "reset", jax.random.fold_in(key, i), own),
    )


def _step(env: MultiTaskWrapper, state: MultiTaskState, action: PyTree) -> Result:
    layout = TaskLayout(env.envs, env.choices).completed()

    def step(index: int, one: Environment, own: State) -> Result:
        return call(one, "step", own, layout.actions.decode(index, action))

    return _run(layout, state.task, state, step)


def _run(layout: TaskLayout, task: jax.Array, state: MultiTaskState, method: Any) -> Result:
    """Call `method(index, environment, its state)` for the running task alone."""

    def branch(index: int) -> Result:
        own, info = method(index, layout.envs[index], state.states[index])
        return (*state.states[:index], own, *state.states[index + 1 :]), layout.pad(index, info)

    branches = [functools.partial(branch, i) for i in range(len(layout.envs))]
    states, info = jax.lax.switch(task, branches)
    return MultiTaskState(task, states), info

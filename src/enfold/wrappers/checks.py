"""Finding the first bad number, from inside compiled code."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, named_leaves, select
from enfold._compiler.alarm import alarm
from enfold._engine import stepping
from enfold._engine.agents import AgentView
from enfold._engine.hook_layer import HookLayer
from enfold._engine.hooks import Hooks
from enfold._engine.layer import Crossing, layer_of
from enfold._engine.lifting import per_instance
from enfold.core import Fresh, Info, Result, State
from enfold.core.state import unwrapped_state
from enfold.spaces import flatten_space
from enfold.spaces.composite import allowed_parts
from enfold.struct import FrozenPyTreeNode, static_field
from enfold.wrappers.base import Wrapper


class CheckWrapper(Wrapper):
    """Raise on the first value that is not finite, or action that is outside its space or mask.

    It looks at actions, observations, rewards and the inner state, in `jit`, `vmap` and `scan` too.
    The error names the leaf, the instance and the step of its episode. JAX passes it on as a
    `JaxRuntimeError`, when the result is read. A step on which all is well calls no Python.

    Args:
        env: The environment to wrap.
        check_state: Whether to look at the state. Turn it off for one that holds infinities.

    Example:
        >>> env = enfold.CheckWrapper(enfold.create("enfold::CartPole-v1"))
        >>> run = enfold.rollout(env, None, jax.random.key(0), 3)
    """

    check_state: bool = static_field(default=True, kw_only=True)


class _Watch(FrozenPyTreeNode):
    """What the next step's check needs."""

    steps: jax.Array
    action_mask: PyTree
    active: PyTree
    # An automatic reset runs on a few instances whose places it does not know, so what it finds
    # waits for the next step.
    start_faults: jax.Array


@layer_of.register(CheckWrapper)
class _CheckLayer(HookLayer[CheckWrapper]):
    always_has_state = True

    def start(self, key: Key | None, state: State) -> Result:
        inner, info = stepping.start(self.env, key, self.unpack(state)[0])
        watch = self._watch(inner, info)
        if isinstance(state, Fresh):
            self._raise_any((watch.steps, self._not_finite(inner, info)))
        return self.pack(inner, watch, None), info

    def advance(self, state: State, action: PyTree) -> Result:
        inner, watch, _ = self.unpack(state)
        inner, info = stepping.advance(self.env, inner, action)
        return self.pack(inner, self._checked(watch, action, inner, info), None), info

    def transition(self, state: State, action: PyTree) -> Crossing:
        inner, watch, _ = self.unpack(state)
        inner, last, first = stepping.transition(self.env, inner, action)
        watch = select(
            last.done, self._watch(inner, first), self._checked(watch, action, inner, last)
        )
        return self.pack(inner, watch, None), last, first

    def begin(self, hooks: Hooks, own: PyTree, info: Info) -> Result:
        return self._watch(hooks.inner, info), info

    def _watch(self, inner: State, info: Info) -> _Watch:
        faults = jnp.stack(list(self._not_finite(inner, info).values()), axis=-1)
        steps = jnp.zeros(self.env.batch_shape, jnp.int32)
        return _Watch(steps, info.get("action_mask"), info.get("active"), faults)

    def _checked(self, watch: _Watch, action: PyTree, inner: State, info: Info) -> _Watch:
        steps, faults = watch.steps + 1, self._not_finite(inner, info)
        seen = Info(
            None,
            None,
            info.terminated,
            info.truncated,
            action_mask=watch.action_mask,
            active=watch.active,
        )
        outside, illegal = per_instance(self.wrapper, _action_faults, action, seen)
        wrong = {
            f"{name} is outside the action space": x
            for name, x in named_leaves(outside, "action").items()
        }
        wrong |= {
            f"{name} is forbidden by the mask": x
            for name, x in named_leaves(illegal, "action").items()
        }
        at_start = dict(zip(faults, jnp.moveaxis(watch.start_faults, -1, 0), strict=False))
        self._raise_any((0 * steps, at_start), (steps, wrong | faults))
        return _Watch(steps, info.get("action_mask"), info.get("active"), watch.start_faults)

    def _not_finite(self, inner: State, info: Info) -> dict[str, jax.Array]:
        leaves = named_leaves(info.obs, "info.obs") | named_leaves(info.reward, "info.reward")
        if self.wrapper.check_state:
            leaves |= named_leaves(unwrapped_state(inner), "state")
        floats = {n: x for n, x in leaves.items() if jnp.issubdtype(x.dtype, jnp.inexact)}
        return {
            f"{name} is not finite": self._anywhere(~jnp.isfinite(x)) for name, x in floats.items()
        }

    def _anywhere(self, flags: jax.Array) -> jax.Array:
        return flags.any(tuple(range(len(self.env.batch_shape), flags.ndim)))

    def _raise_any(self, *groups: tuple[jax.Array, dict[str, jax.Array]]) -> None:
        found = [
            (text, self._anywhere(x), steps)
            for steps, faults in groups
            for text, x in faults.items()
        ]
        texts, flags, steps = zip(*found, strict=True)
        alarm(functools.partial(_raise, texts), jnp.stack(flags, -1), jnp.stack(steps, -1))


def _action_faults(wrapper: CheckWrapper, action: PyTree, seen: Info) -> tuple[PyTree, PyTree]:
    """For each leaf of one agent's action, whether it is outside its space, and its mask."""
    space, is_agent = wrapper.env.action_space, isinstance(wrapper.env, AgentView)
    leaves, structure = flatten_space(space)
    inside = [x.contains(y) for x, y in zip(leaves, structure.flatten_up_to(action), strict=True)]
    is_right = structure.unflatten(inside), allowed_parts(space, action, seen.action_mask)
    counts = seen.active if is_agent and seen.active is not None else True
    return jax.tree.map(lambda flag: counts & ~flag, is_right)


def _raise(texts: tuple[str, ...], flags: jax.Array, steps: jax.Array) -> None:
    which, *instance = np.argwhere(np.moveaxis(np.asarray(flags), -1, 0))[0].tolist()
    step = np.asarray(steps)[*instance, which]
    place = (
        f" in instance {instance[0] if len(instance) == 1 else tuple(instance)}" if instance else ""
    )
    when = f"on step {step} of its episode" if step else "at the start of its episode"
    remedy = "To find the operation, run under checkify.float_checks or jax.debug_nans."
    if texts[which].startswith("action"):
        remedy = "Make the policy keep to env.action_space and info.action_mask."
    raise ValueError(f"{texts[which]}{place}, {when}. {remedy}")

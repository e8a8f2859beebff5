"""Refusing a stack that cannot be right, with the order to write."""

import jax

from enfold._compiler.reading import depends_on_later_arguments
from enfold._engine.layer import overrides, own_traits
from enfold.core import Environment, WrapperHooks, check_environment, wrappers_of


def check_order(wrapper: WrapperHooks) -> None:
    """Refuse a wrapper around one that its traits rule out."""
    name = type(wrapper).__name__
    check_environment(wrapper.env, name)
    blockers = [inner for inner in wrappers_of(wrapper.env) if _clash(wrapper, inner)]
    if not blockers:
        return
    blocker = ([inner for inner in blockers if _clash(inner, wrapper)] or blockers)[-1]
    if own_traits(blocker).on_host:
        remedy = (
            "An environment on the host is a batch that resets already. Leave the wrapper out; "
        )
        remedy += "create takes max_steps and batch_size."
    elif order := _valid_order(list(wrappers_of(wrapper))):
        remedy = f"Write {''.join(f'{type(x).__name__}(' for x in order)}env{')' * len(order)}."
    else:
        remedy = "No order holds both, so keep one."
        if any(x.auto_resets and x.adds_batch for x in map(own_traits, (wrapper, blocker))):
            remedy += " VmapWrapper(AutoResetWrapper(env), ...) can stand in for the pool."
    if own_traits(wrapper).overrides_methods:
        remedy += " A wrapper that is written as hooks fits anywhere."
    raise ValueError(
        f"{name} cannot wrap {type(blocker).__name__}: {_clash(wrapper, blocker)}. {remedy}"
    )


def _clash(wrapper: WrapperHooks, wrapped: WrapperHooks) -> str | None:
    """Why `wrapper` cannot be anywhere outside `wrapped`, or None if it can."""
    outer, inner = own_traits(wrapper), own_traits(wrapped)
    why = "overrides init, reset or step" if outer.overrides_methods else "controls episodes"
    if outer.adds_batch and inner.on_host:
        return "it would need several copies of one state"
    if outer.observes_state and inner.on_host:
        return "it reads the environment's state, which is not in JAX"
    if outer.auto_resets and inner.auto_resets:
        return "both reset"
    if outer.controls_episodes and inner.auto_resets:
        return f"it {why}, and would see an episode end after the next one has started"
    if outer.controls_episodes and inner.shares_state:
        return f"it {why} for each instance, but the instances there share state"
    if outer.replaces_state and inner.keeps_state and reset_reads_state(wrapped):
        start = "a pooled start" if outer.adds_batch else "an injected state"
        return f"{start} would replace what that keeps between episodes"
    if outer.auto_resets and outer.adds_batch and inner.adds_batch:
        return "it takes one instance, not a batch"
    return None


def _valid_order(stack: list[WrapperHooks]) -> list[WrapperHooks] | None:
    """The wrappers, outermost first and moved no more than they must; None if no order is valid."""
    order = []
    while stack:
        for i, wrapper in enumerate(stack):
            rest = stack[:i] + stack[i + 1 :]
            if not any(_clash(wrapper, inner) for inner in rest):
                break
        else:
            return None
        order.append(wrapper)
        stack = rest
    return order


def reset_reads_state(env: Environment) -> bool:
    """Whether a stack declares state that outlives episodes, or has a `reset` that reads any."""
    resets = (x for x in wrappers_of(env) if own_traits(x).keeps_state)
    if not env.traits.keeps_state or not all(overrides(x, "reset") for x in resets):
        return env.traits.keeps_state
    key = jax.eval_shape(jax.random.key, 0)
    try:
        state = jax.eval_shape(env.init, key)[0]
        traced = jax.jit(lambda key, state: env.reset(key, state)).trace(key, state)
    except (TypeError, ValueError):  # It runs only once VmapEnvsWrapper has taken its axes away.
        return True
    return depends_on_later_arguments(traced)

"""Telling, with no compilation, which backend a batch would take."""

import math

import jax

from enfold._compiler.entry import choose_backend
from enfold._engine.lifting import one_instance
from enfold.core import Environment
from enfold.core.backend import backend_of, noted


def backend_for(env: Environment, batch_size: int = 1) -> tuple[str, str]:
    """The backend on which `batch_size` copies of a stack step, and the reason."""
    if env.traits.on_host:
        return "xla", "the environment runs on the host"
    one, size = noted(one_instance(env), "xla"), batch_size * math.prod(env.batch_shape)
    state = jax.eval_shape(one.init, jax.random.key(0))[0]
    return choose_backend(backend_of(env), one.step, size, state, one.action_space.template)

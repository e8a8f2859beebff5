"""Every function of `jax.random` that takes a key gives JAX's draws in a kernel."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests._compiler.native.compare import check

KEYS = jax.random.split(jax.random.key(0), 24)
# The values that differ between instances: those at which a sampler changes its method, and the
# ends of its range.
SIZES = np.resize(np.float32([0.05, 0.5, 1, 2.5, 9.5, 10, 40, 300]), len(KEYS))
CHANCES = np.resize(np.float32([0, 0.01, 0.3, 0.5, 0.9, 1]), len(KEYS))
SAMPLERS = [
    name
    for name, fn in vars(jax.random).items()
    if inspect.isfunction(fn) and list(inspect.signature(fn).parameters)[:1] == ["key"]
]
# These only call gamma or binomial, and XLA takes seconds to compile each.
COMPOSED = {"ball", "beta", "chisquare", "dirichlet", "f", "generalized_normal", "multinomial", "t"}
# From a size and a chance, the arguments of those that need any.
ARGUMENTS = {
    "ball": lambda a, p: (3,),
    "bernoulli": lambda a, p: (p,),
    "beta": lambda a, p: (a, p + 0.5),
    "binomial": lambda a, p: (jnp.floor(a), p),
    "categorical": lambda a, p: (jnp.log(jnp.stack([p, 1 - p, a])),),
    "chisquare": lambda a, p: (a,),
    "choice": lambda a, p: (3, (2,), True, jnp.stack([p, 1 - p, a])),
    "dirichlet": lambda a, p: (jnp.stack([a, p + 0.5, a]),),
    "double_sided_maxwell": lambda a, p: (p, a),
    "f": lambda a, p: (a, p + 4),
    "fold_in": lambda a, p: (a.astype(int),),
    "gamma": lambda a, p: (jnp.stack([a, p]),),
    "generalized_normal": lambda a, p: (a + 1,),
    "geometric": lambda a, p: (p,),
    "loggamma": lambda a, p: (jnp.stack([a, p]),),
    "multinomial": lambda a, p: (jnp.floor(a), jnp.stack([p / 2, p / 2, 1 - p])),
    "multivariate_normal": lambda a, p: (jnp.full(2, a), jnp.eye(2) + p),
    "orthogonal": lambda a, p: (3,),
    "pareto": lambda a, p: (a + 0.5,),
    "permutation": lambda a, p: (9,),
    "poisson": lambda a, p: (jnp.stack([a, p]),),
    "randint": lambda a, p: ((3,), -p.astype(int), a.astype(int)),
    "rayleigh": lambda a, p: (a,),
    "t": lambda a, p: (a + 0.5, (3,)),
    "triangular": lambda a, p: (0.0, a * p, a),
    "truncated_normal": lambda a, p: (-p, a),
    "wald": lambda a, p: (p + 0.1,),
    "weibull_min": lambda a, p: (a, p + 0.5),
}
# Other ways to draw. A version of JAX that lacks a keyword does without that way.
OPTIONS = {
    "bernoulli": [{"mode": "high"}],
    "bits": [{"num_streams": 2}, {"num_streams": 4, "dtype": np.uint8, "shape": (2, 20)}],
    "categorical": [{"replace": False, "shape": (2,)}],
    "gamma": [{"method": "approximate"}],
    "gumbel": [{"mode": "high"}],
    "normal": [{"mode": "highest"}, {"dtype": np.float16}],
    "poisson": [{"method": "approximate"}],
    "uniform": [{"dtype": jnp.bfloat16, "shape": (40,)}],
}


def drawing(name):
    sampler = getattr(jax.random, name)
    keywords = inspect.signature(sampler).parameters.keys()
    options = [x for x in [{}, *OPTIONS.get(name, ())] if x.keys() <= keywords]

    def fn(key, size, chance):
        args = ARGUMENTS.get(name, lambda *_: ())(size, chance)
        return [sampler(key, *args, **chosen) for chosen in options]

    return fn


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.long] * (x in COMPOSED)) for x in SAMPLERS]
)
def test_a_sampler_draws_what_it_draws_in_xla(name):
    check(drawing(name), KEYS, SIZES, CHANCES, tolerance=1e-4, quickly=True)


@pytest.mark.long
def test_gamma_under_a_vmap_inside_the_step_and_of_no_elements():
    def fn(key, size):
        each = jax.vmap(lambda key: jax.random.gamma(key, size, (3,)))(jax.random.split(key))
        return each, jax.random.gamma(key, size, (0,))

    check(fn, KEYS, SIZES, tolerance=1e-4, quickly=True)

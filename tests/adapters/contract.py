"""What every adapter promises, as functions that each suite's tests and the sweep call."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np

import enfold
from enfold._base.keys import is_key
from enfold._base.trees import mismatch, named_leaves


def step_key(state, steps_made):
    """The key that an adapter hands the suite's step, for stepping the suite beside it."""
    if state.key is None:
        return jax.random.key(12345)  # the adapter holds that any key will do
    return jax.random.fold_in(state.key, steps_made + 2**30)


def check_types(env):
    """By tracing alone: init, reset and step agree, nothing is weak, and the spaces fit."""
    key = jax.random.key(0)
    started = jax.eval_shape(lambda env: env.init(key), env)
    action = env.action_space.template
    stepped = jax.eval_shape(lambda env, s, a: env.step(s, a), env, started[0], action)
    restarted = jax.eval_shape(lambda env, s: env.reset(key, s), env, started[0])
    for name, result in (("step", stepped), ("reset", restarted)):
        assert (problem := mismatch(started, result, "", ("init", name))) is None, problem
    weak = [name for name, x in named_leaves((started, stepped)).items() if x.weak_type]
    assert not weak, f"weakly typed: {weak}"
    info = started[1]
    problem = mismatch(info.obs, env.observation_space.template, "obs", ("init", "the space"))
    assert problem is None, problem
    assert info.terminated.shape == info.truncated.shape == ()
    assert all(reward.shape == () for reward in jax.tree.leaves(info.reward))
    assert not env.traits.keeps_state
    for name in ("obs", "reward", "alive", "active") if env.agents else ():
        assert info.get(name).keys() == set(env.agents), name
    jax.eval_shape(env.action_space.sample, key, info.get("action_mask"))


def play(env, steps, seed=0, legal=True):
    """Random play with no reset: the first Info, then stacked states, actions and Infos."""
    return _play(
        enfold.with_backend(env, "xla"),
        steps,
        jax.random.key(seed),
        jax.random.key(seed + 1),
        legal,
    )


@jax.jit(static_argnums=1)
def _play(env, steps, key, action_key, legal):
    def advance(carry, key):
        mask = jax.tree.map(lambda mask: mask | ~legal, carry[1].get("action_mask"))
        action = env.action_space.sample(key, mask)
        state, info = env.step(carry[0], action)
        return (state, info), (state, action, info)

    start = env.init(key)
    return start[1], *jax.lax.scan(advance, start, jax.random.split(action_key, steps))[1]


def episode_length(infos):
    """The number of steps through the first episode end, or all of them if there is none."""
    done = np.asarray(infos.done)
    return int(done.argmax()) + 1 if done.any() else len(done)


def check_values(env, first, infos):
    """Through the first episode: values lie in their spaces, and flags and masks make sense."""
    length = episode_length(infos)
    first, infos = (jax.tree.map(np.asarray, tree) for tree in (first, infos))
    assert not first.done
    assert not any(np.any(x) for x in jax.tree.leaves((first.reward, first.get("suite"))))
    assert not np.any((infos.terminated & infos.truncated)[:length])
    if env.max_steps is not None:
        assert length <= env.max_steps
        assert length < env.max_steps or infos.done[length - 1]
    seen = jax.tree.map(lambda a, b: np.concatenate([a[None], b[:length]]), first, infos)
    spaces = enfold.spaces.flatten_space(env.observation_space)[0]
    for (name, values), space in zip(named_leaves(seen.obs, "obs").items(), spaces, strict=True):
        inside = (values >= space.low) & (values <= space.high)
        assert inside.all(), f"{name} holds {np.unique(values[~inside])[:4]}, outside {space}"
    for mask in jax.tree.leaves(seen.get("action_mask")):
        assert mask.dtype == bool
        assert mask.reshape(len(mask), -1).any(axis=1).all()


def check_identity(make):
    """Environments built alike are equal, share one trace, and pickle."""
    env, twin = make(), make()
    copy = pickle.loads(pickle.dumps(env))
    assert env == twin == copy
    assert hash(env) == hash(twin)
    traces = []

    @jax.jit
    def start(env):
        traces.append(env.id)
        return env.init(jax.random.key(0))

    for each in (env, twin, copy):
        start.eval_shape(each)
    assert len(traces) == 1


def check_contract(make, steps=20, x64=True):
    """All of the above for the environment that `make()` builds; compiles one rollout.

    Returns what `play` does. Set `x64=False` for a suite that cannot itself run with x64 on.
    """
    env = make()
    check_types(env)
    check_identity(make)
    if x64:
        with jax.enable_x64():
            check_types(make())
    played = first, states, _, infos = play(env, steps)
    check_values(env, first, infos)
    restored = pickle.loads(pickle.dumps(states))
    assert jax.tree.structure(restored) == jax.tree.structure(states)
    assert_close(restored, states)
    return played


def check_render(env, states=None):
    """Two states give two different RGB pictures of one size."""
    states = play(env, 8)[1] if states is None else states
    early, late = (env.render(jax.tree.map(lambda x, t=t: x[t], states)) for t in (0, 7))
    assert isinstance(early, np.ndarray)
    assert (early.dtype, early.shape[2:], early.shape) == (np.uint8, (3,), late.shape)
    assert np.any(early != late)


def assert_close(actual, expected, tolerance=1e-5):
    """Equal leaves, whatever their dtypes: integers exactly, floats to rounding."""
    for (name, a), b in zip(named_leaves(actual).items(), jax.tree.leaves(expected), strict=True):
        a, b = (np.asarray(jax.random.key_data(x) if is_key(x) else x) for x in (a, b))
        if jnp.issubdtype(a.dtype, jnp.floating):
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(a, b, err_msg=name)


def at(tree, index):
    """One step of stacked values."""
    return jax.tree.map(lambda x: x[index] if is_key(x) else np.asarray(x)[index], tree)

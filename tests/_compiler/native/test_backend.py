"""The backend of an environment: in stacks, in the tools, and under JAX's transformations."""

import functools
import logging
import pickle
import sys

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import checkify

import enfold
from enfold import AutoResetWrapper, VmapWrapper
from enfold._compiler import entry as boundary
from enfold._compiler.choices import recorded_choices
from enfold._compiler.native import choice
from enfold._compiler.native.cpu import usable
from tests._compiler.native.compare import assert_alike

KEY = jax.random.key(0)


class Halved(enfold.Wrapper):
    def step(self, state, action):
        state, info = self.env.step(state, action)
        return state, info.update(reward=info.reward / 2)


STACKS = {
    "usual": lambda env, batch: batch(AutoResetWrapper(enfold.EpisodeStatisticsWrapper(env))),
    "reset outside": lambda env, batch: AutoResetWrapper(batch(enfold.ActionRepeatWrapper(env, 2))),
    "no reset": lambda env, batch: batch(enfold.FrameStackWrapper(env, 3)),
    "select": lambda env, batch: batch(AutoResetWrapper(env, strategy="select")),
    "batch inside": lambda env, batch: batch(VmapWrapper(AutoResetWrapper(env), 3)),
    "batch outside": lambda env, batch: VmapWrapper(batch(AutoResetWrapper(env)), 3),
    "twice": lambda env, batch: batch(batch(AutoResetWrapper(env))),
    "normalised": lambda env, batch: enfold.ObservationNormalizationWrapper(
        batch(AutoResetWrapper(env))
    ),
    "overridden step": lambda env, batch: AutoResetWrapper(Halved(batch(env))),
}


def stack(backend, name="CartPole-v1", kind="usual"):
    env = enfold.create(f"enfold::{name}", max_steps=5)
    return STACKS[kind](env, lambda env: VmapWrapper(env, 4, backend=backend))


def play(env, key=KEY):
    actions = enfold.BatchedSpace(env.action_space, 12).sample(KEY)
    return jax.lax.scan(env.step, env.init(key)[0], actions)


def cartpole(backend):
    return enfold.create("enfold::CartPole-v1", max_steps=5, backend=backend)


def kernels(fn, *args, platform="cpu"):
    lowered = jax.jit(fn).trace(*args).lower(lowering_platforms=(platform,))
    return lowered.as_text().count("custom_call @enfold_")


@pytest.mark.parametrize(
    ("name", "kind"),
    [(id.partition("::")[2], "usual") for id in enfold.list_envs("enfold")]
    + [("CartPole-v1", kind) for kind in list(STACKS)[1:]],
)
def test_a_kernel_for_init_and_one_for_step_give_what_xla_gives(name, kind):
    native, xla = (stack(backend, name, kind) for backend in ("native", "xla"))
    assert kernels(lambda: play(native)) == 2
    expected = jax.jit(lambda: play(xla))()
    assert expected[1].done.any()
    assert_alike(jax.jit(lambda: play(native))(), expected, 1e-4)


def test_under_a_vmap_over_seeds_and_parameters():
    def run(backend):
        def one(key, gravity):
            return play(stack(backend).replace(gravity=gravity), key)

        return jax.jit(jax.vmap(one))(jax.random.split(KEY), jnp.array([1.0, 30.0]))

    assert_alike(run("native"), run("xla"), 1e-4)


def test_without_jit_and_under_a_users_shard_map():
    def run(backend):
        env, mesh = stack(backend), jax.sharding.Mesh(jax.devices()[:1], ("x",))
        state, action = env.init(KEY)[0], jnp.ones(4, int)

        def steps(state):
            return jax.lax.scan(lambda s, _: (env.step(s, action)[0], None), state, length=2)[0]

        sharded = jax.shard_map(steps, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
        return env.step(state, action), jax.jit(sharded)(state)

    assert_alike(run("native"), run("xla"))


def test_a_batch_that_is_sharded_over_explicit_axes_keeps_its_sharding():
    def run(backend):
        with jax.set_mesh(jax.make_mesh((1,), ("x",), (jax.sharding.AxisType.Explicit,))):
            keys = jax.device_put(jax.random.split(KEY), jax.P("x"))
            return jax.jit(jax.vmap(cartpole(backend).init))(keys)[1].obs

    assert jax.typeof(run("native")) == jax.typeof(run("xla"))
    assert_alike(run("native"), run("xla"))


def own_vmap(env, key):
    state = jax.vmap(env.init)(jax.random.split(key, 4))[0]
    state = jax.vmap(env.reset)(jax.random.split(KEY, 4), state)[0]
    return jax.lax.scan(jax.vmap(env.step), state, jnp.ones((7, 4), int))


def varied(env, key):
    envs = jax.vmap(lambda gravity: env.replace(gravity=gravity))(jnp.arange(4.0))
    return play(AutoResetWrapper(enfold.VmapEnvsWrapper(envs, 4)), key)


def randomized(env, key):
    def draw(key, env):
        return env.replace(gravity=jax.random.uniform(key))

    return play(VmapWrapper(AutoResetWrapper(enfold.RandomizeWrapper(env, draw)), 4), key)


def among_tasks(env, key):
    tasks = enfold.MultiTaskWrapper([env, enfold.with_backend(env, "xla")])
    return play(VmapWrapper(tasks, 4, backend=VmapWrapper(env, 1).backend), key)


USES = {
    "own vmap": lambda env, key: own_vmap(AutoResetWrapper(Halved(env)), key),
    "own vmap, no wrapper": own_vmap,
    "VmapWrapper": lambda env, key: play(AutoResetWrapper(VmapWrapper(env, 4)), key),
    "VmapEnvsWrapper": varied,
    "RandomizeWrapper": randomized,
    "MultiTaskWrapper": among_tasks,
    "pool": lambda env, key: play(enfold.PooledInitVmapWrapper(env, 4, 4), key),
    "rollout": lambda env, key: enfold.rollout(VmapWrapper(env, 4), None, key, 3),
    "evaluate": lambda env, key: enfold.evaluate(env, None, key, 4),
}


@pytest.mark.parametrize("use", USES)
def test_whatever_batches_an_environment_takes_its_backend(use, kernel_calls):
    expected = jax.jit(functools.partial(USES[use], cartpole("xla")))(KEY)
    assert not kernel_calls
    assert_alike(jax.jit(functools.partial(USES[use], cartpole("native")))(KEY), expected, 1e-4)
    assert len(kernel_calls) >= (1 if use == "evaluate" else 2)
    assert {size for _, size in kernel_calls} == {4}


def test_the_setting_changes_nothing_else_and_the_last_one_wins():
    plain, native = cartpole(None), cartpole("native")
    assert (type(native), native.id) == (type(plain), plain.id)
    assert repr(native) == "CartPole(max_steps=5, backend='native')"
    assert enfold.with_backend(native, "auto") == plain != native
    assert pickle.loads(pickle.dumps(native)) == native
    assert VmapWrapper(plain, 2).backend == VmapWrapper(native, 2, backend="auto").backend == "auto"
    batch = AutoResetWrapper(VmapWrapper(plain, 2, backend="native")).replace(gravity=1.0)
    assert batch.backend == "native"
    assert batch.replace(backend="auto", gravity=2.0).backend == "auto"
    assert enfold.with_backend(batch, "xla").backend == "xla"


def test_who_sets_nothing_gets_kernels():
    assert kernels(lambda: play(stack(None))) == 2


def test_a_registered_factory_keeps_an_argument_of_its_own_that_is_named_backend():
    enfold.register("lab::Task", lambda backend="": enfold.envs.CartPole(gravity=len(backend)))
    assert enfold.create("lab::Task", backend="mjx").gravity == 3
    assert VmapWrapper(enfold.create("lab::Task", backend="auto"), 2).backend == "auto"
    with pytest.raises(ValueError, match="backend must be one of"):
        enfold.create("enfold::CartPole-v1", backend="mjx")


def test_results_that_nobody_reads_are_left_out_of_the_kernel(kernel_calls):
    def kept(backend, name):
        env = enfold.MapInfoWrapper(cartpole(backend), lambda x: x.update(odd=jnp.tan(x.obs)))
        env = VmapWrapper(AutoResetWrapper(env), 4)
        return jax.jit(lambda key: play(env, key)[1].get(name))(KEY)

    for name in ("obs", "odd"):
        assert_alike(kept("native", name), kept("xla", name))
    assert [" tan " in str(jaxpr) for jaxpr, _ in kernel_calls] == [False, False, False, True]


def test_a_vmap_over_no_seeds_gives_an_empty_result():
    info = jax.jit(jax.vmap(functools.partial(play, stack("native"))))(jax.random.split(KEY, 0))[1]
    assert info.obs.shape == (0, 12, 4, 4)


@pytest.mark.parametrize("taken", ["xla", "native"])
def test_auto_is_asked_about_the_whole_batch_and_logs_its_answer(taken, monkeypatch, caplog):
    def seeds(backend):
        run = jax.vmap(functools.partial(play, stack(backend)))
        return jax.jit(run).lower(jax.random.split(KEY, 3)).as_text()

    monkeypatch.setattr(
        choice, "choose", lambda _, size, shared: choice.Choice(taken, f"{size} of them")
    )
    with caplog.at_level(logging.INFO, "enfold"):
        text = seeds("auto")
    assert f"Took the backend {taken}: 12 of them" in caplog.messages
    same = seeds(taken)
    for operation in ("custom_call @enfold_", "popcnt", "stablehlo.while"):
        assert text.count(operation) == same.count(operation)
    assert boundary.choose_backend(jnp.sin, 12, 0.0) == (taken, "12 of them")


def test_auto_takes_xla_without_llvmlite_and_native_warns_where_no_kernel_runs(monkeypatch):
    monkeypatch.setattr(usable, "unusable", lambda: "this is a test")
    boundary._warn_if_native.cache_clear()
    with pytest.warns(UserWarning, match="XLA runs .* this is a test") as caught:
        assert kernels(lambda: play(stack("native"))) == 0
    assert len(caught) == 1
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    with recorded_choices() as made:
        assert kernels(lambda: play(stack("auto"))) == 0
    assert set(made) == {("xla", "llvmlite is not installed")}


@pytest.mark.filterwarnings("ignore:XLA runs in place")
@pytest.mark.parametrize("backend", ["auto", "native"])
def test_checks_and_printing_work(backend, capsys):
    def noisy(info):
        jax.debug.print("seen {}", info.obs)
        return info

    env = enfold.MapInfoWrapper(cartpole(backend), noisy)
    jax.block_until_ready(enfold.rollout(VmapWrapper(env, 2), None, KEY, 1))
    jax.effects_barrier()
    assert capsys.readouterr().out.count("seen") == 4
    broken = enfold.MapRewardWrapper(cartpole(backend), lambda x: jnp.log(1 - x))
    env = VmapWrapper(enfold.CheckWrapper(broken), 2)
    with pytest.raises(jax.errors.JaxRuntimeError, match="not finite in instance 0, on step 1"):
        jax.block_until_ready(enfold.rollout(env, None, KEY, 2))


def test_xla_runs_a_start_that_native_cannot_compile_but_not_a_step():
    class Spectrum(enfold.Wrapper):
        def on_start(self, state, info):
            return abs(jnp.fft.fft(info.obs)), info

    env = VmapWrapper(Spectrum(cartpole("native")), 4)
    assert kernels(lambda key: play(env, key), KEY) == 1
    with pytest.raises(NotImplementedError, match=r'(fft|complex).*backend="'):
        kernels(lambda: play(AutoResetWrapper(env)))
    assert kernels(lambda: play(enfold.with_backend(AutoResetWrapper(env), "auto"))) == 0


def test_an_accelerator_a_debugger_and_the_switch_get_the_plain_path():
    env = stack("native")
    exported = jax.export.export(jax.jit(lambda: play(env)[1].obs), platforms=["cuda"])()
    assert "custom_call @enfold_" not in exported.mlir_module()
    assert kernels(checkify.checkify(lambda: play(env), checkify.float_checks)) == 0
    with enfold.fast_path(False):
        assert kernels(lambda: play(env)) == 0
    with jax.debug_nans(True):
        assert kernels(lambda: play(env)) == 0


def test_the_backend_is_pickled_and_states_move_between_backends():
    native, xla = pickle.loads(pickle.dumps(stack("native"))), stack("xla")
    assert native == xla.replace(backend="native") != xla
    state, action = xla.init(KEY)[0], jnp.ones(4, int)
    assert_alike(native.step(state, action), xla.step(state, action))


def test_an_unknown_or_missing_backend_is_refused(monkeypatch):
    with pytest.raises(ValueError, match=r"backend must be one of .*'native'.* got 'c'"):
        stack("c")
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install ".\[native\]"'):
        stack("native")

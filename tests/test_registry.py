import sys
import types

import jax
import jax.numpy as jnp
import pytest

import enfold
from tests.toys import Counter

PLUGIN = """
from tests.toys import Counter

calls = []

def list_envs():
    return ["Counter-v0"]

def accepts(name):
    return name.endswith(".level")

def create(name, **kwargs):
    calls.append((name, kwargs))
    return Counter()
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """An installed package with two suites, of which one lacks a dependency."""
    info = tmp_path / "toy_suite-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-suite\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[enfold.suites]\ntoy = toy_suite\nlame = lame_suite\n")
    (tmp_path / "toy_suite.py").write_text(PLUGIN)
    (tmp_path / "lame_suite.py").write_text("import an_absent_simulator\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("toy_suite", None)


@pytest.fixture
def no_adapters(monkeypatch):
    """Hide every suite's package, installed or not."""
    for suite in enfold.registry._ADAPTERS:
        monkeypatch.delitem(sys.modules, f"enfold.adapters.{suite}", raising=False)
        for name in [suite, *(name for name in sys.modules if name.startswith(f"{suite}."))]:
            monkeypatch.setitem(sys.modules, name, None)


def test_every_listed_built_in_is_created_under_its_id():
    ids = enfold.list_envs("enfold")
    assert "enfold::CartPole-v1" in ids
    assert [enfold.create(env_id).id for env_id in ids] == ids


@pytest.mark.parametrize(
    ("env_id", "message"),
    [
        ("enfold::cartpol-v1", r"Did you mean CartPole-v1.*enfold list enfold"),
        ("enfold::", "no environment ''"),
        ("gymnaxx::CartPole-v1", r"no suite 'gymnaxx'. Did you mean gymnax"),
        ("???::CartPole-v1", "The suites are enfold, brax"),
        ("CartPole", r"'suite::name'.*Did you mean enfold::CartPole-v1\?"),
        ("gymnax:Pong-misc", r"Did you mean gymnax::Pong-misc\?"),
        ("gymnax/Pong-misc", r"Did you mean gymnax::Pong-misc\?"),
        ("", r"'suite::name', got ''\.$"),
    ],
)
def test_a_typo_gets_the_nearest_names(env_id, message):
    with pytest.raises(ValueError, match=message):
        enfold.create(env_id)


def test_arguments_of_the_wrong_kind_are_refused():
    with pytest.raises(TypeError, match="An id is a string"):
        enfold.create(Counter())
    with pytest.raises(TypeError, match="env_kwargs is a dict"):
        enfold.create("enfold::CartPole-v1", 500)
    with pytest.raises(TypeError, match="name is a string"):
        enfold.list_envs(5)
    for max_steps in (0, -1, float("nan"), 2.5, True, "long"):
        with pytest.raises(ValueError, match="max_steps"):
            enfold.create("enfold::CartPole-v1", max_steps=max_steps)


@pytest.mark.parametrize(
    ("suite", "extra"), [("gymnax", "gymnax"), ("mujoco_playground", "mujoco-playground")]
)
def test_a_missing_suite_gives_the_install_command(no_adapters, suite, extra):
    with pytest.raises(enfold.MissingSuiteError, match=rf'pip install "\.\[{extra}\]"'):
        enfold.create(f"{suite}::Anything")


def test_a_plugin_is_passed_only_what_was_given(plugin):
    assert enfold.create("toy::Counter-v0") == Counter()
    enfold.create("toy::my.level", {"size": 3}, max_steps=None, env_params=1)
    assert sys.modules["toy_suite"].calls == [
        ("Counter-v0", {}),
        ("my.level", {"env_kwargs": {"size": 3}, "max_steps": None, "env_params": 1}),
    ]
    with pytest.raises(ValueError, match="Did you mean Counter-v0"):
        enfold.create("toy::Countr")


def test_listing_all_leaves_out_the_suites_that_are_missing(plugin, no_adapters):
    assert {"enfold", "gymnax", "lame", "toy"} <= set(enfold.list_suites())
    assert enfold.list_envs() == [*enfold.list_envs("enfold"), "toy::Counter-v0"]
    with pytest.raises(enfold.MissingSuiteError, match="provides an_absent_simulator"):
        enfold.list_envs("lame")


def test_adapt_takes_an_object_with_gymnaxs_methods_and_imports_no_suite():
    class Coin:
        def reset(self, key, params):
            return jnp.float32(0), ()

        def step(self, key, state, action, params):
            return jnp.float32(1), state, params["prize"] * action, True, {}

        def action_space(self, params):
            return types.SimpleNamespace(n=2)

        def observation_space(self, params):
            return types.SimpleNamespace(low=0, high=1, shape=(), dtype=float)

    before, env = set(sys.modules), enfold.adapt(Coin(), {"prize": 3.0}, is_timeout=False)
    assert env.step(env.init(jax.random.key(0))[0], 1)[1].reward == 3
    assert "gymnax" not in set(sys.modules) - before


class Mine(Counter):
    pass


def test_a_registered_class_is_created_listed_and_configured():
    enfold.register("lab::Mine-v0", Mine)
    env = enfold.create("lab::Mine-v0", {"length": 9}, env_params={"start": 2.0})
    assert (env, env.id) == (Mine(9, 2.0), "lab::Mine-v0")
    assert enfold.list_envs("lab") == ["lab::Mine-v0"]
    short = enfold.create("lab::Mine-v0", max_steps=2)
    assert short.id == "lab::Mine-v0"
    assert enfold.evaluate(short, None, jax.random.key(0), 1).lengths == 2
    with pytest.raises(ValueError, match="Did you mean Mine-v0"):
        enfold.create("lab::Mien-v0")


def test_a_registered_function_may_build_a_stack():
    enfold.register("lab::Clipped", lambda: enfold.ClipActionWrapper(enfold.envs.Pendulum()))
    env = enfold.create("lab::Clipped", max_steps=999, env_params={"mass": 2.0})
    assert (env.id, env.unwrapped) == (
        "lab::Clipped",
        enfold.envs.Pendulum(mass=2.0, max_steps=999),
    )
    enfold.register("lab::Clipped", lambda max_steps=1: Counter(max_steps))
    assert enfold.create("lab::Clipped", max_steps=7).unwrapped == Counter(7)
    enfold.register("lab::Wrong", dict)
    with pytest.raises(TypeError, match="The factory of lab::Wrong returned"):
        enfold.create("lab::Wrong")


@pytest.mark.parametrize(
    ("env_id", "factory", "message"),
    [
        ("Mine-v0", Mine, "Write, say, 'lab::Mine-v0'"),
        ("gymnax::Mine", Mine, "exists already"),
        ("lab::Mine", Mine(), "pass lambda: env"),
    ],
)
def test_a_bad_registration_is_refused(env_id, factory, message):
    with pytest.raises((TypeError, ValueError), match=message):
        enfold.register(env_id, factory)


def test_a_built_in_takes_env_params_and_prints_them_with_its_time_limit():
    env = enfold.create("enfold::CartPole-v1", env_params={"gravity": 5.0})
    assert str(enfold.VmapWrapper(env, 2)) == (
        "VmapWrapper(CartPole(gravity=5.0, max_steps=500), batch_size=2)"
    )
    with pytest.raises(TypeError, match="no field 'gravty'"):
        enfold.create("enfold::CartPole-v1", env_params={"gravty": 5.0})
    with pytest.raises(ValueError, match="given twice"):
        enfold.create("enfold::CartPole-v1", {"dt": 0.1}, env_params={"dt": 0.2})

"""Exported wheels, installed by pip and used in a process that cannot import JAX or enfold."""

import email
import enum
import inspect
import pickle
import subprocess
import sys
import zipfile

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from packaging import tags
from packaging.utils import parse_wheel_filename

import enfold
from enfold import Discrete, PyTreeSpace
from enfold.bridges.gymnasium import to_env, to_vector_env
from enfold.cli import main
from tests.bridges.games import Halving, Lookup, assert_alike, episode_length, play_at_random
from tests.toys import Counter, Echo

TEXT = 'a "b"\nRequires-Dist: other\n"""'
STACK = enfold.MapObservationWrapper(
    enfold.EpisodeStatisticsWrapper(enfold.ObservationNormalizationWrapper(Lookup())),
    lambda obs: {TEXT: obs},
    PyTreeSpace({TEXT: enfold.Continuous(-np.inf, np.inf)}),
)
TEAM = enfold.StackAgentsWrapper(enfold.create("enfold::Rendezvous-v0", max_steps=3))
SCRIPT = """
import copy, multiprocessing, pickle, sys
sys.modules.update(jax=None, enfold=None)
sys.path.insert(0, sys.argv[1])
import gymnasium, numpy as np, halving, lookup, team
from gymnasium.utils.env_checker import check_env
from lookup._runtime import calls
{play}
def refusal(fn, *args):
    try:
        fn(*args)
    except Exception as error:
        return f"{{type(error).__name__}}: {{error}}"
def play(envs):
    return [envs.step(np.ones(envs.num_envs, int)) for _ in range(9)]

machine = __import__("lookup._machine")._machine
host, machine.host = machine.host, lambda: host()._replace(features="+sse2,-sse4.2")
out = {{"old processor": refusal(lookup.make)}}
machine.host = host
modes = ("NextStep", "SameStep", "Disabled")
out |= {{(x, n): play_at_random(lookup.make_vec(n, x)) for x in modes for n in (1, 19)}}
check_env(gymnasium.make("halving:halving-v0", render_mode=None).unwrapped)
out["halving"] = episode_length(halving.make()), np.float32(2.0**-126) / 2
for x in modes:
    limited = gymnasium.make_vec("lookup:lookup-v0", 3, autoreset_mode=x, max_episode_steps=2)
    out[x, "limited"] = play_at_random(limited)
    out[x, "team"] = play_at_random(team.make_vec(5, x), agents=3)
out["one game"] = refusal(team.make)
env = lookup.make()
out["one"] = env.reset(seed=4), env.step(1), env.reset(), env.observation_space, env.action_space
out["refusals"] = [refusal(lookup.make_vec, x) for x in (0, 10**12)] + [refusal(env.step, 2)]
out["render"] = refusal(lookup.make, "rgb_array")

forked = gymnasium.vector.AsyncVectorEnv([lookup.make] * 2, context="fork")
own = gymnasium.make_vec("lookup-v0", 2, render_mode=None)
out["workers"] = [(envs.reset(seed=1)[0], [x[:4] for x in play(envs)]) for envs in (forked, own)]
forked.close()

calls._WORK_FOR_A_THREAD, calls.cores = 1e-12, lambda: 2
envs = lookup.make_vec(70)
envs.reset(seed=2), play(envs)
with multiprocessing.get_context("fork").Pool(1) as pool:
    out["copies"] = pool.apply(play, [envs]), play(copy.deepcopy(envs)), play(envs)
pickle.dump(out, sys.stdout.buffer)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return enfold.export(STACK, "lookup", tmp_path_factory.mktemp("dist") / "new", version="1.2")


@pytest.fixture(scope="module")
def results(wheel):
    others = {"halving": Halving(), "team": TEAM}
    wheels = [wheel, *(enfold.export(env, name, wheel.parent) for name, env in others.items())]
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps"]
    subprocess.run([*install, "--target", site := wheel.parent / "site", *wheels], check=True)
    play = inspect.getsource(play_at_random) + inspect.getsource(episode_length)
    command = [sys.executable, "-c", SCRIPT.format(play=play), site]
    return pickle.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_make_vec_gives_what_the_bridge_gives(results, mode):
    envs = to_vector_env(enfold.with_backend(STACK, "native"), 19, mode)
    assert_alike(results[mode, 19], play_at_random(envs))
    assert results[mode, 1][0][0][TEXT] == results[mode, 19][0][0][TEXT][0]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_agents_are_rows_and_a_time_limit_is_taken_as_in_the_bridge(results, mode, monkeypatch):
    assert_alike(results[mode, "team"], play_at_random(to_vector_env(TEAM, 5, mode), agents=3))
    assert "team.make_vec(1)" in results["one game"]
    monkeypatch.setattr("enfold.bridges.gymnasium._registration.create", lambda _: STACK)
    envs = gymnasium.make_vec("enfold/Maze-v0", 3, autoreset_mode=mode, max_episode_steps=2)
    assert_alike(results[mode, "limited"], play_at_random(envs))
    assert any(x[3].any() for x in results[mode, "limited"] if len(x) == 5)


def test_subnormals_are_flushed_as_on_xla_and_the_callers_mode_stays(results):
    assert results["halving"] == (127, 2.0**-127)


def test_make_gives_what_the_bridge_gives(results):
    env = to_env(enfold.with_backend(STACK, "native"))
    played = env.reset(seed=4), env.step(1), env.reset()
    assert_alike(results["one"], (*played, env.observation_space, env.action_space))


def test_forked_workers_and_pickles_go_on_alike(results):
    forked, own = results["workers"]
    assert_alike(forked, (own[0], [(x[0], x[1].astype(float), *x[2:]) for x in own[1]]))
    for other in results["copies"][:2]:
        assert_alike(other, results["copies"][2])


def test_the_package_refuses_what_it_cannot_do(results):
    assert results["render"].startswith("TypeError: An exported package cannot render")
    assert results["old processor"].startswith("RuntimeError: lookup holds machine code for x86")
    assert "sse4.2" in results["old processor"]
    assert [text[:34] for text in results["refusals"]] == [
        "ValueError: num_envs must be a pos",
        "MemoryError: The batch would need ",
        "ValueError: action holds 2, which ",
    ]


def test_the_metadata_names_what_it_needs_and_what_it_came_from(wheel):
    with zipfile.ZipFile(wheel) as files:
        metadata = email.message_from_bytes(files.read("lookup-1.2.dist-info/METADATA"))
        assert b"MIT" in files.read("lookup-1.2.dist-info/licenses/enfold/LICENSE")
        table = 40_000 * 4
        assert table < len(files.read("lookup/kernels.pickle")) < 2 * table
    needs = [x.partition(">")[0] for x in metadata.get_all("Requires-Dist")]
    assert needs == ["numpy", "gymnasium", "llvmlite"]
    assert "- enfold 0.1.0: MIT" in metadata.get_payload()


def test_the_command_writes_code_for_the_chosen_processor(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("enfold.cli._machine.use_cache", lambda: None)
    words = ["export", "enfold::CartPole-v1", "--name", "cartpole", "--out", str(tmp_path)]
    assert main([*words, "--cpu", "x86-64-v2"]) == 0
    (wheel,) = tmp_path.iterdir()
    assert capsys.readouterr().out == f"{wheel}\n"
    with zipfile.ZipFile(wheel) as files:
        contents = pickle.loads(files.read("cartpole/kernels.pickle"))
    assert "+sse4.2" in contents.features
    assert "+avx" not in contents.features
    assert contents.kernels["NextStep"].code.lanes <= 4


class Narrow(Counter):
    def step(self, state, action):
        state, info = super().step(state, action)
        return state, info.update(reward=jnp.float16(state) * jnp.float16(0.3))


def test_code_that_a_users_process_could_not_link_is_refused(tmp_path):
    with pytest.raises(RuntimeError, match=r"x86-64-v2 does not run by itself.*hf"):
        enfold.export(Narrow(), "narrow", tmp_path, cpu="x86-64-v2")
    assert not list(tmp_path.iterdir())


def test_the_tag_is_one_that_pip_takes_here(wheel):
    assert parse_wheel_filename(wheel.name)[3] <= set(tags.sys_tags())


def test_a_macs_tag_names_its_one_processor(tmp_path, monkeypatch):
    monkeypatch.setattr(tags, "platform_tags", lambda: tags.mac_platforms((14, 2), "arm64"))
    assert enfold.export(Halving(), "mac", tmp_path).name.endswith("-macosx_14_0_arm64.whl")


Side = enum.IntEnum("Side", "LEFT")


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Counter(), {"name": "../x"}, "cannot name a package"),
        (Counter(), {"name": "class"}, "cannot name a package"),
        (Counter(), {"name": "random"}, "would clash"),
        (Counter(), {"version": "1\nName: x"}, "numbers with dots"),
        (Counter(), {"cpu": "z80"}, "x86-64-v3"),
        (enfold.VmapWrapper(Counter(), 2), {}, "Leave out any batch wrapper"),
        (enfold.create("enfold::TicTacToe-v0"), {}, "CurrentPlayerWrapper"),
        (enfold.CheckWrapper(Counter()), {}, "has no callbacks.*Leave it out"),
        (Echo(PyTreeSpace({Side.LEFT: Discrete(2)})), {}, "strings or integers as the keys"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_nothing_is_written(env, options, message, tmp_path):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        enfold.export(env, **{"name": "fine", "out": tmp_path, **options})
    assert not list(tmp_path.iterdir())


def test_a_file_in_place_of_the_folder_is_named_and_kept(tmp_path):
    (tmp_path / "dist").write_text("mine")
    with pytest.raises(NotADirectoryError, match="dist is a file, not a folder"):
        enfold.export(Counter(), "counter", tmp_path / "dist" / "new")
    assert (tmp_path / "dist").read_text() == "mine"

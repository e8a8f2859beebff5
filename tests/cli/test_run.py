import json
import os
import re
import signal
import subprocess
import sys
import termios

import imageio.v2 as imageio
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold import Discrete, Info
from enfold._base import memory
from enfold._compiler.native import choice
from enfold.cli import _commands, _machine, _random_play, main
from tests.toys import Counter, Echo


class Paying(Counter):
    pay: float = 1.0

    def step(self, state, action):
        state, info = super().step(state, action)
        return state, info.update(reward=self.pay)

    def render(self, state):
        return np.full((8, 8, 3), 50 * int(state), np.uint8)


class Guess(Echo):
    """One step an episode, which pays the action. The even actions are illegal."""

    def init(self, key):
        return None, Info(jnp.int32(0), 0, False, action_mask=jnp.arange(4) % 2 == 1)

    def step(self, state, action):
        reward = jnp.where(action % 2 == 1, action, jnp.nan)
        return None, self.init(jax.random.key(0))[1].update(reward=reward, terminated=True)


@pytest.fixture
def command(capsys, monkeypatch):
    """Run the command in this process, on `env` if given; return its status, stdout and stderr."""

    def run(line, env=None):
        if env is not None:
            monkeypatch.setattr(_commands, "load", lambda _: print("loading") or env)
        return main(line.split()), *capsys.readouterr()

    return run


@pytest.fixture
def launch(tmp_path):
    """Start the command as a process whose cache directory is `tmp_path`."""
    hidden = ("JAX_COMPILATION_CACHE_DIR", "JAX_ENABLE_COMPILATION_CACHE", "JAX_NUM_CPU_DEVICES")
    base = {name: value for name, value in os.environ.items() if name not in hidden}
    started = []

    def start(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **settings):
        process = subprocess.Popen(
            [sys.executable, "-m", "enfold", *line.split()],
            env={**base, "JAX_PLATFORMS": "cpu", "XDG_CACHE_HOME": str(tmp_path), **settings},
            stdout=stdout,
            stderr=stderr,
            text=True,
        )
        started.append(process)
        return process

    # A test run in the background would hand on its deafness to Ctrl-C.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield start
    signal.signal(signal.SIGINT, earlier)
    for process in started:
        with process:
            process.kill()


def results(out):
    report = json.loads(out, parse_constant=pytest.fail)
    return report["episodes"], report["mean_return"], report["mean_length"]


def test_json_is_alone_on_stdout_and_counts_whole_episodes(command):
    status, out, err = command("run x --envs 5 --steps 101 --json", Counter())
    assert (status, results(out)) == (0, (5 * 33, 3, 3))
    report = json.loads(out)
    assert report["steps_per_second"] == pytest.approx(505 / report["run_seconds"])
    assert report["compile_seconds"] > 0
    assert err.startswith("loading\n")
    assert re.search(r"100%.* 101/101 .*step/s\]\n$", err)


def test_with_no_finished_episode_the_means_are_none(command):
    assert results(command("run x --envs 2 --steps 2 --json", Counter())[1]) == (0, None, None)
    lines = command("run x --envs 2 --steps 2", Counter())[1].splitlines()
    assert lines[2:5] == ["episodes          0", "mean return       none", "mean length       none"]


def test_a_mean_does_not_favour_short_episodes(command):
    class Uneven(enfold.Environment):
        """Half of the episodes last 1 step, and the others 19."""

        observation_space = action_space = Discrete(2)

        def init(self, key):
            return jax.random.choice(key, np.array([1, 19])), enfold.Info(0, 0.0, False)

        def step(self, left, action):
            return left - 1, enfold.Info(0, 1.0, left == 1)

    for env, steps in ((Uneven(), 40), (enfold.TruncationWrapper(Uneven(), 19), 25)):
        _, reward, length = results(command(f"run x --envs 4096 --steps {steps} --json", env)[1])
        assert reward == length == pytest.approx(10, abs=0.3)
    _, out, err = command("run x --envs 64 --steps 18 --json", Uneven())
    assert results(out)[1:] == (None, None)
    assert "Raise --steps" in err


def test_one_agent_that_plays_every_side_has_a_return_for_each(command):
    env = enfold.CurrentPlayerWrapper(enfold.envs.TicTacToe())
    returns = results(command("run x --envs 64 --steps 40 --json", env)[1])[1]
    assert returns["player_0"] == -returns["player_1"] > 0


def test_a_return_that_is_not_finite_is_null(command):
    out = command("run x --envs 2 --steps 9 --json", Paying(pay=np.inf))[1]
    assert results(out) == (6, None, 3)


def test_it_plays_legal_actions_evenly(command):
    out = command("run x --envs 100 --steps 100 --json", Guess(Discrete(4)))[1]
    assert results(out) == (10_000, pytest.approx(2, abs=0.04), 1)


def test_several_agents_get_a_return_each(command):
    out = command("run enfold::TicTacToe-v0 --envs 64 --steps 500 --json")[1]
    first, second = results(out)[1].values()
    # Random play wins 58.5% of games for the first player and 28.8% for the second.
    assert first == -second == pytest.approx(0.297, abs=0.05)


def test_totals_keep_their_precision_over_many_episodes(command):
    out = command("run x --envs 1 --steps 1000000 --json", Paying(length=1, pay=0.1))[1]
    assert results(out) == (10**6, pytest.approx(float(np.float32(0.1)), rel=1e-7), 1)


def test_totals_over_the_batch_do_not_overflow():
    most, zero = np.full(4, 2**31 - 1, np.int32), np.zeros(4, np.float32)
    summary = _random_play._Totals(most, most, most, zero, zero).summary(1)
    assert summary == {"episodes": 4 * (2**31 - 1), "mean_return": 0, "mean_length": 1}


def test_results_depend_on_the_seed_but_not_on_the_pieces(monkeypatch):
    play = _random_play.RandomPlay(Guess(Discrete(4)), 7, jax.devices()[:1])
    play.compile()
    summaries, pieces = [], []
    for seed, seconds in ((0, 1e-9), (0, 1e9), (1, 1e9)):
        monkeypatch.setattr(_random_play, "_PIECE_SECONDS", seconds)
        pieces.append([])
        summaries.append(play.run(seed, 100, pieces[-1].append)[0])
    assert pieces[:2] == [[1] * 100, [1, 8, 64, 27]]
    assert summaries[0] == summaries[1] != summaries[2]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "required"),
        ("fly", 2, "invalid choice"),
        ("run --envs 0", 2, "--envs: must be from 1"),
        ("run --steps -5", 2, "--steps: must be from 1"),
        ("run --steps 1e3", 2, "invalid integer"),
        ("run --steps 99999999999999999999", 2, "2,147,483,647"),
        ("run --seed 4294967296", 2, "--seed: must be from 0"),
        ("run --devices 0", 2, "--devices: must be from 1"),
        ("run --devices 3 --envs 10", 1, "does not divide over 3 devices"),
        ("run --devices 1000 --envs 1000", 1, "Use at most"),
        ("run enfold::CartPol", 1, "Did you mean CartPole-v1"),
        ("run gymnax::CartPole-v1", 1, 'pip install ".[gymnax]"'),
        ("run enfold::Maze-v0 --envs 2000000000", 1, "2,000,000,000 would need"),
        ("run --video video.txt", 1, ".gif or .mp4"),
        ("list gymnaxx", 1, "Did you mean gymnax"),
        ("check CartPole", 1, "suite::name"),
    ],
)
def test_a_user_error_is_one_line(command, monkeypatch, line, status, message):
    monkeypatch.setitem(sys.modules, "enfold.adapters.gymnax", None)
    actual, out, err = command(line)
    assert (actual, out, err.count("\n")) == (status, "", 1)
    assert err.startswith("enfold: ")
    assert message in err


def test_scratch_memory_is_counted_before_anything_is_allocated(command, monkeypatch):
    class Hungry(Counter):
        def step(self, state, action):
            state, info = super().step(state, action)
            return state, info.update(reward=jnp.sort(jnp.sin(jnp.arange(2**14) * action))[7])

    monkeypatch.setattr(memory, "memory_limit", lambda devices: 2**30)
    monkeypatch.setattr(_random_play.RandomPlay, "run", lambda *_: pytest.fail("it ran"))
    status, _, err = command("run x --envs 65536 --backend xla", Hungry())
    assert status == 1
    assert "but there are 1.0 GiB. Lower --envs." in err


def test_the_video_is_written(command, tmp_path):
    path = tmp_path / "video.gif"
    out = command(f"run x --envs 2 --steps 3 --video {path}", Paying())[1]
    assert out.splitlines()[-1].split() == ["video", str(path)]
    assert [frame[0, 0, 0] for frame in imageio.mimread(path)] == [0, 50, 100, 150]


def test_a_video_that_cannot_be_made_stops_the_run_before_it_compiles(
    command, monkeypatch, tmp_path
):
    monkeypatch.setattr(_random_play.RandomPlay, "compile", lambda _: pytest.fail("it compiled"))
    (tmp_path / "file").touch()
    for env, path, message in (
        (Paying(), tmp_path / "file/video.gif", f"{tmp_path}/file is a file, not a folder"),
        (Counter(), tmp_path / "video.gif", "has no renderer"),
    ):
        status, _, err = command(f"run x --video {path}", env)
        assert (status, message in err) == (1, True), err


def test_list_and_check(command):
    assert "enfold::CartPole-v1" in command("list enfold")[1].splitlines()
    env_id = "enfold::CartPole-v1"
    assert command(f"check {env_id}")[:2] == (0, f"{env_id} keeps the contract.\n")
    status, out, err = command("check x", Counter())  # whose state is a Python integer
    assert (status, out) == (1, "")
    assert "state" in err


def test_version_is_that_of_the_installed_package(command, capsys, monkeypatch, tmp_path):
    (tmp_path / "enfold-9.8.dist-info").mkdir()
    (tmp_path / "enfold-9.8.dist-info/METADATA").write_text("Name: enfold\nVersion: 9.8\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SystemExit, match="0"):
        command("--version")
    assert capsys.readouterr().out == "enfold 9.8\n"


def test_devices_change_no_result_and_programs_are_cached(command, launch, tmp_path):
    line = "run --envs 6 --steps 300 --seed 5 --json"
    expected = results(command(line + " --devices 1")[1])
    assert expected[1] == expected[2] == pytest.approx(22.2, abs=4)
    out = launch(line, JAX_NUM_CPU_DEVICES="4").communicate(timeout=120)[0]
    assert (json.loads(out)["devices"], results(out)) == (3, expected)
    assert list(tmp_path.glob("enfold/*_advance*"))
    assert list(tmp_path.glob("enfold/kernels/*"))


def test_ctrl_c_on_a_terminal_stops_below_the_progress_line(launch, tmp_path):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    process = launch(
        "run enfold::Pendulum-v1 --envs 2 --devices 2 --steps 2000000000",
        stderr=theirs,
        JAX_COMPILATION_CACHE_DIR=str(tmp_path / "own"),
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal:
        while shown.count(b"/2000000000") < 7:
            shown += terminal.read(4096)
        process.send_signal(signal.SIGINT)
        while b"interrupted\r\n" not in shown:
            shown += terminal.read(4096)
        assert process.wait(timeout=60) == 130
    assert shown.endswith(b"\r\nenfold: interrupted\r\n")
    assert not (tmp_path / "enfold").exists()


def test_a_terminal_sees_a_long_wait_while_it_lasts(launch, tmp_path):
    code = "import time, enfold\nclass Slow(enfold.envs.CartPole):\n    def init(self, key):\n"
    (tmp_path / "slow.py").write_text(f"{code}        time.sleep(600)\n", encoding="utf-8")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    process, shown = launch(f"run {tmp_path}/slow.py:Slow --devices 1", stderr=theirs), b""
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        while b"enfold: tracing" not in shown:
            shown += terminal.read(4096)
        assert process.poll() is None
        process.kill()


def test_a_closed_pipe_is_one_line(launch):
    reader, writer = os.pipe()
    os.close(reader)
    process = launch("list enfold", stdout=writer)
    os.close(writer)
    assert process.communicate(timeout=60)[1] == (
        "enfold: the output was closed before all was written\n"
    )
    assert process.returncode == 141


def test_only_the_false_alarm_about_cached_programs_is_dropped(capfd):
    with _machine.quiet_cache():
        os.write(
            2, b"E0000 cpu_aot_loader.cc:220] Target machine feature +prefer-no-gather SIGILL\n"
        )
        os.write(2, b"E0000 cpu_aot_loader.cc:220] Target machine feature +avx512f SIGILL\n")
    assert [line.split()[-2] for line in capfd.readouterr().err.splitlines()] == ["+avx512f"]


def test_the_native_backend_plays_the_same_episodes(command):
    line = "run enfold::Maze-v0 --envs 8 --steps 200 --json"
    plain, native = (command(f"{line} --backend {name}")[1] for name in ("xla", "native"))
    assert json.loads(native)["backend"] == "native"
    assert results(native) == pytest.approx(results(plain))
    assert results(native)[0] > 0


def test_by_default_it_chooses_a_backend_and_says_why(command, monkeypatch):
    monkeypatch.setattr(
        choice, "choose", lambda _, size, shared: choice.Choice("native", f"{size} fit")
    )
    report = json.loads(command("run x --envs 3 --steps 2 --json", Counter())[1])
    assert (report["backend"], report["backend_reason"]) == ("native", "3 fit")
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    out = command("run x --envs 3 --steps 2", Counter())[1]
    assert "backend           xla: llvmlite is not installed" in out


def test_an_environment_on_the_host_has_no_backend(command):
    status, _, err = command("run gymnasium::CartPole-v1 --backend native")
    assert status == 1
    assert "Leave out --backend" in err

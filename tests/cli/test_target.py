import json
import sys
from pathlib import Path

import pytest

from enfold.cli import main

SOURCE = """\
import gymnasium
import jax.numpy as jnp
import enfold
from rules_of_mine import LENGTH

class Mine(enfold.Environment):
    observation_space, action_space = enfold.Discrete(9), enfold.Discrete(2)

    def init(self, key):
        return jnp.int32(0), enfold.Info(jnp.int32(0), 0, False)

    def step(self, state, action):
        state = jnp.minimum(state + 1, LENGTH)
        return state, enfold.Info(state, 2, state >= LENGTH)

class Branching(Mine):
    def step(self, state, action):
        if action == 1:
            return super().step(state, action)

class Old(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 0, 2.0, self.time == LENGTH, False, {}

built = Mine()
make = lambda: enfold.EpisodeStatisticsWrapper(Mine())
resets = lambda: enfold.AutoResetWrapper(Mine())
batch = lambda: enfold.VmapWrapper(resets(), 2)
vector = lambda: gymnasium.vector.SyncVectorEnv([Old] * 2)
needy = lambda size: Mine()
failing = lambda: {}["gravity"]
number = 3

if __name__ == "__main__":
    raise SystemExit("it ran as a script")
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "mine.py").write_text(SOURCE)
    (tmp_path / "lab" / "rules_of_mine.py").write_text("LENGTH = 4")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield lambda line: (main(line.split()), *capsys.readouterr())
    for name in ("mine", "_own_mine", "rules_of_mine"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("name", "envs"),
    [("Mine", 3), ("built", 3), ("make", 3), ("resets", 3), ("Old", 1), ("vector", 2)],
)
def test_run_takes_a_class_an_instance_a_factory_and_what_adapt_takes(name, envs, command):
    status, out, err = command(
        f"run lab/mine.py:{name} --steps 9 --json" + " --envs 3" * (envs > 2)
    )
    assert status == 0, err
    report = json.loads(out)
    assert (report["envs"], report["episodes"], report["mean_return"]) == (envs, 2 * envs, 8)


def test_check_and_info_take_a_module_in_this_folder_or_an_installed_one(command, monkeypatch):
    monkeypatch.chdir("lab")
    assert command("check mine:Mine")[:2] == (0, "mine:Mine keeps the contract.\n")
    assert "int32 from 0 to 8" in command("info mine:built")[1]
    assert "0 up, 1 right" in command("info enfold.envs:Maze")[1]


def test_a_file_does_not_replace_the_package_of_its_name(command):
    Path("lab/gymnasium.py").write_text(SOURCE)
    assert command("info lab/gymnasium.py:Old")[0] == 0
    assert hasattr(sys.modules["gymnasium"], "Env")


@pytest.mark.parametrize("name", ["run", "check", "info", "play"])
def test_a_mistake_shows_the_users_own_line_and_no_librarys(name, command):
    status, out, err = command(f"{name} lab/mine.py:Branching")
    assert (status, out) == (1, "")
    assert 'mine.py", line 18, in step\n    if action == 1:\n' in err
    assert err.count('File "') == 1
    assert "TracerBoolConversionError" in err


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("x = 1\ndef f(:", "line 2\n    def f(:\n"),
        ("x = 1\nimport no_such_thing", "line 2, in <module>\n    import no_such_thing\n"),
        ("from mine import failing as Env", 'line 38, in <lambda>\n    failing = lambda: {}["gr'),
    ],
)
def test_so_does_a_mistake_on_loading(source, shown, command):
    Path("lab/wrong.py").write_text(source)
    status, _, err = command("info lab/wrong.py:Env")
    assert status == 1
    assert shown in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("info lab/mine.py", "as in lab/mine.py:MyEnv"),
        ("info lab/yours.py:Mine", "There is no file lab/yours.py."),
        ("info lab.yours:Mine", "There is no module lab.yours"),
        ("info lab/mine.py:Yours", "has no Yours. It defines Mine, Branching, Old, built, make"),
        ("info lab/mine.py:needy", "missing a required argument: 'size'. Name a function"),
        ("info lab/mine.py:number", "adapt does not know 3"),
        ("info pgx:chess", "Did you mean pgx::chess?"),
        ("run lab/mine.py:batch", "Name one instance"),
        ("run lab/mine.py:vector --envs 3", "is a batch of 2 on the host. Leave out --envs"),
    ],
)
def test_a_refusal_is_one_line_with_the_remedy(line, message, command):
    status, out, err = command(line)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err

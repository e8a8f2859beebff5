import json

import numpy as np
import pytest

import enfold
from enfold import Continuous, Discrete, PyTreeSpace
from enfold.cli import main
from tests.toys import Counter, Echo


@pytest.fixture
def command(capsys):
    return lambda line: (main(line.split()), *capsys.readouterr())


def facts(command, target):
    status, out, _ = command(f"info {target} --json")
    assert status == 0
    return json.loads(out, parse_constant=pytest.fail)


def test_the_text_for_a_puzzle(command):
    *lines, backend = command("info enfold::Maze-v0")[1].splitlines()
    assert lines == [
        "environment   enfold::Maze-v0",
        "agents        one",
        "observation   bool[11, 11, 3]",
        "action        int32 from 0 to 3",
        "action names  0 up, 1 right, 2 down, 3 left",
        "action mask   bool[4]",
        "max steps     200",
        "parameters    size = 11",
        "              step_cost = 0.01",
        "              max_steps = 200",
        "known faults  none",
    ]
    assert backend.startswith('backend       "auto" takes ')


def test_equal_agents_share_a_line_and_json_keeps_them_apart(command):
    out = command("info enfold::TicTacToe-v0")[1]
    assert "agents        player_0, player_1; they move in turns\n" in out
    assert "action        player_0, player_1: int32 from 0 to 8\n" in out
    assert "max steps     no limit\n" in out
    report = facts(command, "enfold::TicTacToe-v0")
    assert report["action_mask"]["parts"]["player_1"] == {"dtype": "bool", "shape": [9]}
    assert (report["turn_based"], report["action_names"][2]) == (True, "top right")
    assert "also seen     global_obs: float32[6]" in command("info enfold::Rendezvous-v0")[1]


def test_a_tree_of_spaces_with_open_and_uneven_bounds(command):
    arm = (Continuous(-np.inf, 0.1), Continuous([-1, -2], [1, 2]))
    space = PyTreeSpace({"arm": arm, "grid": Discrete(np.arange(1, 13).reshape(3, 4))})
    enfold.register("lab::Tree", lambda: Echo(space))
    assert command("info lab::Tree")[1].splitlines()[2:6] == [
        "observation   arm:",
        "                0: float32 from -inf to 0.1",
        "                1: float32[2] from [-1, -2] to [1, 2]",
        "              grid: int32[3, 4], each entry with its own bounds within 0 to 11",
    ]
    parts = facts(command, "lab::Tree")["observation_space"]["parts"]
    leaf = {"type": "Continuous", "dtype": "float32", "shape": [], "low": "-inf", "high": 0.1}
    assert parts["arm"]["parts"]["0"] == leaf
    assert parts["grid"]["high"] == np.arange(12).reshape(3, 4).tolist()


def test_the_backend_is_the_one_that_run_takes(command):
    ran = json.loads(command("run enfold::Maze-v0 --envs 3 --devices 1 --steps 1 --json")[1])
    report = facts(command, "enfold::Maze-v0 --envs 3")
    assert (report["envs"], report["backend"]) == (3, ran["backend"])
    assert report["backend_reason"]


def test_a_batch_is_described_by_one_instance(command):
    report = facts(command, "gymnasium::Taxi-v4")
    assert report["action_names"][4:] == ["pickup", "dropoff"]
    assert (report["action_mask"]["shape"], report["action_space"]["shape"]) == ([6], [])
    assert (report["max_steps"], report["backend"]) == (200, "xla")


def test_names_pass_through_a_wrapper_unless_it_changes_what_an_action_means():
    pendulum, maze = enfold.envs.Pendulum(), enfold.envs.Maze()
    assert enfold.ClipActionWrapper(pendulum).metadata["action_names"] == ("torque",)
    assert enfold.DiscretizeActionWrapper(pendulum, 3).metadata == {"render_fps": 20}
    assert enfold.FlattenActionWrapper(maze).metadata == {"render_fps": 10}
    turned = enfold.MapActionWrapper(maze, lambda x: 3 - x, Discrete(4), mask_fn=lambda x: x[::-1])
    assert turned.metadata == {"render_fps": 10}


def test_list_keeps_the_ids_that_have_every_word(command):
    for name in ("Maze-small", "Maze-large", "Cave-small"):
        enfold.register(f"lab::{name}", Counter)
    assert command("list lab MAZE")[1].split() == ["lab::Maze-small", "lab::Maze-large"]
    assert command("list small lab maze")[1].split() == ["lab::Maze-small"]
    assert command("list maze-small")[1].split() == ["lab::Maze-small"]
    status, out, err = command("list lab pole")
    assert (status, out, err) == (1, "", "enfold: No id of lab has pole.\n")

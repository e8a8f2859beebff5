"""The rules of play with no window, and then the command on a virtual screen."""

import jax
import numpy as np
import pytest

import enfold
from enfold import Continuous, Discrete, PyTreeSpace
from enfold.cli import main
from enfold.cli._game import Game
from enfold.cli._keys import controls_for
from tests.screen import virtual_screen
from tests.toys import Counter, Echo

ATARI = ["NOOP", "FIRE", "UP", "RIGHT", "UPRIGHT", "UPRIGHTFIRE"]


def game_of(env, agent=None, waits=False):
    game = Game(env, 0, agent, waits)
    game.start()
    return game


def typed(controls, text):
    names = {" ": "space", "-": "minus", ".": "period", "<": "backspace"}
    return [controls.press(names.get(x, x), set()) for x in [*text, "return"]][-1]


def test_names_choose_the_keys_and_several_keys_make_one_action():
    controls = controls_for(Discrete(6), ATARI, 0)
    assert controls.legend(None)[::5] == ["0               NOOP", "Up+Right+Space  UPRIGHTFIRE"]
    held = [set(), {"space"}, {"up", "q"}, {"up", "right"}, {"up", "right", "space"}]
    assert [controls.hold(keys) for keys in held] == [0, 1, 2, 4, 5]
    assert [controls.press(key, {"up"}) for key in ("right", "q")] == [4, None]


@pytest.mark.parametrize("space", [Discrete(3, -1), Discrete(39), Discrete(2, dtype=bool)])
def test_each_action_has_a_key_of_its_own(space):
    controls = controls_for(space, None, None)
    signs = {",": "comma", ".": "period", "-": "minus"}
    keys = [line.split()[0].lower() for line in controls.legend(None)]
    actions = [controls.press(signs.get(key, key), set()) for key in keys]
    assert actions == list(range(int(space.low), int(space.high) + 1))


def test_two_keys_push_each_continuous_entry_to_its_bounds():
    controls = controls_for(Continuous([-2, 1, -np.inf], [2, 3, np.inf]), None, None)
    assert controls.hold(set()).tolist() == [0, 1, 0]
    assert controls.hold({"left", "up", "q"}).tolist() == [-2, 3, 1]
    assert controls.hold({"left", "right", "a"}).tolist() == [0, 1, -1]


def test_any_other_action_is_typed():
    tree = controls_for(PyTreeSpace({"a": Discrete([5, 5]), "b": Continuous(-1, 1)}), None, None)
    action = typed(tree, "4 9<2 -0.5")
    assert (action["a"].tolist(), action["b"], action["a"].dtype) == ([4, 2], -0.5, np.int32)
    for text, message in [("1 2", "not 3 numbers"), ("1 5 0", "outside"), ("1 .5 0", "outside")]:
        with pytest.raises(ValueError, match=message):
            typed(tree, text)
    large, mask = controls_for(Discrete(100, 1), None, None), np.arange(100) % 40 == 0
    assert large.legend(mask)[-1] == "Legal: 1, 41, 81"
    assert [large.allows(typed(large, text), mask) for text in ("41", "42")] == [True, False]


def test_no_typed_key_is_dropped_from_a_number():
    controls = controls_for(Discrete(2000, -1000), None, None)

    def keys(*names):
        return [controls.press(name, set()) for name in (*names, "return")][-1]

    assert [keys("minus", "1"), keys("1", "e", "2"), keys("shift_l", "plus", "7")] == [-1, 100, 7]
    with pytest.raises(ValueError, match=r"1\?2 is not 1 number"):
        keys("1", "slash", "2")


def test_names_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="has 1 names, but the action space needs 2"):
        controls_for(Discrete(2), ["only"], None)


def test_a_game_is_played_in_turns_and_an_illegal_move_is_not_made():
    game = game_of(enfold.envs.TicTacToe())
    game.advance(["4", "4"], set())
    assert (game.progress, game.is_running) == ("episode 1, step 1", False)
    assert "That action is illegal now." in game.text()
    game.advance(["0", "5"], set())
    assert "Your move, as player_1." in game.text()
    assert "4  middle centre (illegal)" in game.text()
    game.advance(["1", "3", "8"], set())
    assert game.finished == ["episode 1: terminated after 5 steps, return player_0 1, player_1 -1"]
    game.advance(["return"], set())
    assert game.progress == "episode 2, step 0"


def test_the_other_agents_move_by_themselves():
    game = game_of(enfold.envs.TicTacToe(), "player_1")
    assert game.is_running
    game.advance([], set())
    assert (game.progress, game.is_running) == ("episode 1, step 1", False)
    game.advance(["tab", "tab"], set())
    assert game.progress == "episode 1, step 4"
    with pytest.raises(ValueError, match="The agents are player_0, player_1"):
        game_of(enfold.envs.TicTacToe(), "player_2")


def test_with_an_idle_action_the_clock_runs_from_the_first_key():
    env = enfold.MetadataWrapper(Echo(Discrete(3)), lambda _: {"idle_action": 2})
    game = game_of(env)
    game.advance([], set())
    game.advance(["x"], set())
    assert (game.progress, game.is_running) == ("episode 1, step 0", True)
    seen = []
    for pressed, held in [([], set()), (["1"], set()), ([], {"0"}), ([], set())]:
        game.advance(pressed, held)
        assert game.frame() is None
        seen.append(game.text().split()[-1])  # With no renderer, the observation comes last.
    assert seen == ["2", "1", "0", "2"]
    waiting = game_of(env, waits=True)
    waiting.advance(["1"], set())
    assert (waiting.progress, waiting.is_running) == ("episode 1, step 1", False)


@pytest.mark.parametrize(
    "make",
    [
        lambda: enfold.VmapWrapper(enfold.AutoResetWrapper(Counter(length=2)), 3),
        lambda: enfold.create("gymnasium::CartPole-v1", max_steps=2),
    ],
)
def test_a_batch_that_resets_itself_stops_at_the_end_too(make):
    game = game_of(make())
    game.advance(["tab"] * 3 + ["return"] + ["tab"] * 2, set())
    assert [line.split(" after ")[1] for line in game.finished] == ["2 steps, return 2"] * 2


def test_with_no_screen_it_says_so(monkeypatch, capsys):
    monkeypatch.delenv("DISPLAY", raising=False)
    assert main(["play", "enfold::TicTacToe-v0"]) == 1
    assert "Cannot open a window" in capsys.readouterr().err


def way_out(maze, state):
    """The states and actions on the way to the goal."""
    step, paths, seen = jax.jit(maze.step), [[(state, None)]], set()
    for path in paths:
        for action in range(4):
            after, info = step(path[-1][0], action)
            if info.terminated:
                return [*path[1:], (after, action)]
            if int(after.position) not in seen:
                seen.add(int(after.position))
                paths.append([*path, (after, action)])


@pytest.mark.window
def test_real_keys_solve_a_maze_and_the_window_shows_each_step():
    maze = enfold.envs.Maze()
    start = jax.jit(maze.init)(jax.random.key(1))[0]
    way = way_out(maze, start)
    with virtual_screen() as screen:
        process = screen.python("-m", "enfold", "play", "enfold::Maze-v0", "--seed", "1")
        window = screen.window("Maze-v0: episode 1, step 0$")
        screen.wait_for_frame(window, maze.render(start))
        text = screen.picture(window)[:, -300:]
        for state, action in way:
            screen.xdotool("key", ["Up", "Right", "Down", "Left"][action])
            screen.wait_for_frame(window, maze.render(state))
        screen.until(lambda: not np.array_equal(screen.picture(window)[:, -300:], text))
        screen.xdotool("key", "Return")
        screen.window("episode 2, step 0$")
        screen.xdotool("key", "Escape")
        out, err = process.communicate()
    score = f"{len(way)} steps, return {1 - len(way) / 100:.4g}"
    assert (process.returncode, out) == (0, f"episode 1: terminated after {score}\n"), err


@pytest.mark.window
def test_a_real_key_that_is_held_acts_on_every_step_in_real_time():
    pendulum = enfold.envs.Pendulum()
    run = enfold.rollout(
        pendulum,
        lambda *_: np.float32([2]),
        jax.random.key(0),
        200,
        start=pendulum.init(jax.random.key(0)),
    )
    with virtual_screen() as screen:
        process = screen.python("-m", "enfold", "play", "enfold::Pendulum-v1", "--fps", "1000")
        screen.window("step 0$")
        screen.xdotool("keydown", "Right")
        screen.window("step 200$")
        screen.xdotool("keyup", "Right", "key", "Escape")
        out = process.communicate()[0]
    assert out.startswith("episode 1: truncated after 200 steps, return ")
    assert float(out.split()[-1]) == pytest.approx(float(run.steps.reward.sum()), rel=1e-3)

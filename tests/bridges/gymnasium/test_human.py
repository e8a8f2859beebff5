import pickle

import gymnasium
import jax
import pytest
from gymnasium.utils.env_checker import check_env

import enfold
from enfold.bridges.gymnasium import to_env
from tests.screen import virtual_screen
from tests.toys import Counter

WATCHING = """
import pickle, warnings, gymnasium, enfold.bridges.gymnasium
warnings.simplefilter("error", UserWarning)
env = gymnasium.make("enfold/Maze-v0", render_mode="human")
env.reset(seed=3)
while (line := input()) != "close":
    if line == "step":
        env.step(ACTION)
    assert env.render() is None
assert pickle.loads(pickle.dumps(env.unwrapped)).render_mode == "human"
env.close()
input()
"""


@pytest.mark.window
def test_a_window_shows_each_reset_and_step_until_close():
    maze = enfold.create("enfold::Maze-v0")
    state, info = jax.jit(maze.init)(jax.random.key(3))
    action = int(info.action_mask.argmax())
    with virtual_screen() as screen:
        process = screen.python("-c", WATCHING.replace("ACTION", str(action)))
        window = screen.window("enfold::Maze-v0")
        print("draw", file=process.stdin, flush=True)
        screen.wait_for_frame(window, maze.render(state))
        print("step", file=process.stdin, flush=True)
        screen.wait_for_frame(window, maze.render(jax.jit(maze.step)(state, action)[0]))
        print("close", file=process.stdin, flush=True)
        screen.until(lambda: not screen.windows("enfold::Maze-v0"))
        assert (process.communicate("\n"), process.returncode)[1] == 0


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_with_no_screen_it_warns_once_and_goes_on(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    env = gymnasium.make("enfold/CartPole-v1", render_mode="human")
    with pytest.warns(UserWarning, match="Nothing is drawn. Cannot open a window") as caught:
        assert (env.reset(seed=0), env.step(0))[1][1] == 1
    assert len(caught) == 1
    check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
    assert pickle.loads(pickle.dumps(env.unwrapped)).step(0)[1] == 1


def test_it_needs_a_renderer():
    with pytest.raises(ValueError, match="no renderer"):
        to_env(Counter(), render_mode="human")

"""One frame from each of JaxMARL's visualisers."""

import contextlib
import functools
import io
from typing import Any

import numpy as np
from jaxmarl import environments as suite
from jaxmarl.environments.smax.heuristic_enemy_smax_env import EnemySMAX
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from enfold._base import needs_package
from enfold.adapters._shared.figures import take_pixels
from enfold.adapters._shared.physics import draw_scene


def draw(env: Any, state: Any) -> np.ndarray | None:
    """The state as a uint8 RGB array, or None if JaxMARL cannot draw it."""
    if isinstance(env, suite.SimpleMPE):
        return _draw_particles(env, state)
    if isinstance(env, EnemySMAX):
        return _draw_battle(env._env, state.state)
    if isinstance(env, suite.SMAX):
        return _draw_battle(env, state)
    if isinstance(env, suite.Overcooked | suite.OvercookedV2):
        return _draw_kitchen(env, state)
    if isinstance(env, suite.JaxNav):
        figure = _figure()
        env.init_render(figure.add_subplot(), state, lidar=False)
        return take_pixels(figure)
    if isinstance(env, suite.Hanabi | suite.SwitchRiddle):
        return _draw_text(env, state)
    if isinstance(env, suite.CoinGame):
        return _draw_coins(state)
    if hasattr(state, "pipeline_state"):
        return draw_scene(env.env, env.env.sys.mj_model, state.pipeline_state)
    return _rgb(env.render(state)) if hasattr(env, "render") else None


def _figure() -> Figure:
    return FigureCanvasAgg(Figure(figsize=(5, 5), dpi=100)).figure


def _rgb(picture: Any) -> np.ndarray:
    return np.asarray(picture)[..., :3].astype(np.uint8)


def _draw_particles(env: Any, state: Any) -> np.ndarray:
    with contextlib.redirect_stdout(io.StringIO()):
        figure = suite.mpe.MPEVisualizer(env, [state]).fig
    return take_pixels(figure)


def _draw_battle(env: Any, state: Any) -> np.ndarray:
    figure, no_shots = _figure(), dict.fromkeys(env.agents, 0)
    # It ends by pasting a screenshot of the figure into the axes.
    env.init_render(figure.add_subplot(), (None, state, no_shots), 0, int(state.step)).remove()
    return take_pixels(figure)


def _draw_coins(state: Any) -> np.ndarray:
    """JaxMARL's own drawing calls a method that matplotlib has removed."""
    figure = _figure()
    axes = figure.add_subplot(xlim=(0, 3), ylim=(0, 3), xticks=range(4), yticks=range(4))
    axes.grid()
    for colour, shift in (("red", 0.3), ("blue", 0.7)):
        player, coin = (np.asarray(getattr(state, f"{colour}_{n}")) for n in ("pos", "coin_pos"))
        axes.scatter(player[0] + shift, player[1] + 0.7, s=900, c=colour, marker="s")
        axes.scatter(coin[0] + shift, coin[1] + 0.25, s=300, c=colour)
    return take_pixels(figure)


def _draw_kitchen(env: Any, state: Any) -> np.ndarray:
    with needs_package("Rendering Overcooked", "imageio"):
        from jaxmarl.viz.overcooked_v2_visualizer import OvercookedV2Visualizer
        from jaxmarl.viz.overcooked_visualizer import OvercookedVisualizer
    if isinstance(env, suite.OvercookedV2):
        return _rgb(_shared(OvercookedV2Visualizer)._render_state(state, env.agent_view_size))
    margin = env.agent_view_size - 2
    grid = np.asarray(state.maze_map[margin:-margin, margin:-margin])
    return _rgb(
        OvercookedVisualizer._render_grid(
            grid, agent_dir_idx=state.agent_dir_idx, agent_inv=state.agent_inv
        )
    )


@functools.cache
def _shared(visualizer: type) -> Any:
    """One instance, since each compiles its own drawing."""
    return visualizer()


def _draw_text(env: Any, state: Any) -> np.ndarray:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        env.render(state)
    figure, text = _figure(), printed.getvalue().strip()
    size = min(10, 280 / (text.count("\n") + 3))
    figure.text(0.03, 0.97, text, family="monospace", size=size, va="top", wrap=True)
    return take_pixels(figure)

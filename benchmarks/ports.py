"""Rivals in C and C++, stepped from Python: envpool's ports of the tasks, and MuJoCo's engine."""

import functools
import os
import time
from typing import Any

import numpy as np

_PLAYGROUND = (
    *("CartpoleBalance", "CheetahRun", "HopperHop", "HumanoidStand", "PandaPickCube"),
    *("G1JoystickFlatTerrain", "Go1JoystickFlatTerrain", "LeapCubeReorient"),
)
PORTS = {
    "brax::halfcheetah": "HalfCheetah-v5",
    "brax::ant": "Ant-v5",
    "brax::hopper": "Hopper-v5",
    "brax::inverted_pendulum": "InvertedPendulum-v5",
    "craftax::Craftax-Classic-Symbolic-v1": "Craftax-Classic-Symbolic-v1",
    "craftax::Craftax-Symbolic-v1": "Craftax-Symbolic-v1",
    "gymnax::CartPole-v1": "CartPole-v1",
    "jumanji::Maze-v0": "Maze-v0",
    "jumanji::Minesweeper-v0": "Minesweeper-v0",
    "jumanji::Snake-v1": "Snake-v1",
    **{f"mujoco_playground::{name}": f"{name}-v1" for name in _PLAYGROUND},
    "navix::Navix-DoorKey-8x8-v0": "MiniGrid-DoorKey-8x8-v0",
    "navix::Navix-Dynamic-Obstacles-6x6-v0": "MiniGrid-Dynamic-Obstacles-6x6-v0",
    "pgx::connect_four": "ConnectFour-v1",
    "xminigrid::MiniGrid-DoorKey-8x8": "MiniGrid-DoorKey-8x8-v0",
    "xminigrid::MiniGrid-EmptyRandom-6x6": "MiniGrid-Empty-Random-6x6-v0",
}


class PortRunner:
    """Takes the place of a compiled loop.

    envpool resets in a step of its own, after the one that ends an episode. Those steps are counted
    like any other, which favours it. Its jumanji tasks override `recv` to keep a copy of each
    instance's output for rendering, which takes longer than the step, so that is skipped.
    """

    compile_seconds = 0.0
    peak_bytes = 0

    def __init__(self, env_id: str, actions: np.ndarray, slices: int, **limit: int) -> None:
        import envpool
        from envpool.python.envpool import EnvPoolMixin

        options = {"max_episode_steps": limit["max_steps"]} if limit else {}
        options["num_threads"] = len(os.sched_getaffinity(0))
        self.pool = envpool.make_gymnasium(PORTS[env_id], num_envs=actions.shape[1], **options)
        self.receive = functools.partial(EnvPoolMixin.recv, self.pool)
        self.actions = actions.astype(np.float64 if actions.dtype.kind == "f" else np.int32)
        self.best = np.full(slices, np.inf)
        self.episodes = np.zeros(slices, int)

    def run_slice(self, index: int, length: int) -> None:
        if not index:
            self.pool.reset()
        began, ends = time.perf_counter(), 0
        for t in range(index * length, (index + 1) * length):
            self.pool.send(self.actions[t % len(self.actions)])
            _, _, terminated, truncated, _ = self.receive()
            ends += np.count_nonzero(terminated | truncated)
        self.best[index] = min(self.best[index], time.perf_counter() - began)
        self.episodes[index] = ends


class EngineRunner:
    """`mujoco.rollout` on a Playground task's own model, for as many substeps.

    It starts from the same poses, and its controls are the same actions around the first ones. It
    computes no observation or reward and never resets, which favours it.
    """

    compile_seconds = 0.0
    peak_bytes = 0

    def __init__(self, task: Any, data: Any, actions: np.ndarray, slices: int) -> None:
        import mujoco
        from mujoco import rollout

        self.model, self.substeps = task.mj_model, task.n_substeps
        self.data, self.roll = mujoco.MjData(self.model), rollout.rollout
        size = mujoco.mj_stateSize(self.model, mujoco.mjtState.mjSTATE_FULLPHYSICS)
        known = np.concatenate([np.asarray(data.time)[:, None], data.qpos, data.qvel], 1)
        self.start = np.pad(known.astype(np.float64), [(0, 0), (0, size - known.shape[1])])
        scale = task._config.get("action_scale", 1)
        self.controls = (np.asarray(data.ctrl) + scale * actions).astype(np.float64).swapaxes(0, 1)
        self.best, self.episodes = np.full(slices, np.inf), np.zeros(slices, int)

    def run_slice(self, index: int, length: int) -> None:
        steps = np.arange(index * length, (index + 1) * length) % self.controls.shape[1]
        controls = self.controls[:, steps.repeat(self.substeps)]
        began = time.perf_counter()
        states = self.roll(self.model, self.data, self.state if index else self.start, controls)[0]
        self.best[index] = min(self.best[index], time.perf_counter() - began)
        self.state = states[:, -1]

"""Install each extra alone into an empty environment, and use it once.

python -m tests.extras UV PYTHON [EXTRA ...]
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
START = """
import jax, enfold
key, cartpole = jax.random.key(0), enfold.create("enfold::CartPole-v1")
def play(*ids):
    for env_id in ids:
        assert enfold.rollout(enfold.create(env_id), None, key, 2).steps.terminated.shape[0] == 2
def trace(env_id):
    env = enfold.create(env_id)
    jax.eval_shape(env.step, jax.eval_shape(env.init, key)[0], env.action_space.template)
"""
USES = {
    "brax": 'play("brax::inverted_pendulum"); trace("brax::swimmer"); import enfold.bridges.brax',
    "craftax": 'play("craftax::Craftax-Classic-Symbolic-v1")',
    "gymnax": 'play("gymnax::CartPole-v1"); import enfold.bridges.gymnax',
    "jaxmarl": 'play("jaxmarl::MPE_simple_v3"); import enfold.bridges.jaxmarl',
    "jumanji": 'play("jumanji::Snake-v1"); import enfold.bridges.jumanji, enfold.bridges.mava',
    "kinetix": 'play("kinetix::s/h0_weak_thrust")',
    "mujoco": """open("m.xml", "w").write('<mujoco><worldbody><body><freejoint/><geom size="1"/>'
"</body></worldbody></mujoco>"); enfold.rollout(enfold.from_mujoco("m.xml"), None, key, 2)""",
    "mujoco-playground": 'play("mujoco_playground::PendulumSwingup")\n'
    "import mujoco_playground as m\n"
    'for name in m.dm_control_suite.ALL_ENVS[::4]: trace(f"mujoco_playground::{name}")',
    "ale": 'play("ale::pong")',
    "envpool": 'play("envpool::Pong-v5")',
    "jaxued": 'play("jaxued::random")',
    "octax": 'play("octax::brix")',
    "popgym-arcade": 'play("popgym_arcade::CartPoleEasy")',
    "navix": 'play("navix::Navix-Empty-5x5-v0")',
    "pgx": 'play("pgx::tic_tac_toe")',
    "xminigrid": 'play("xminigrid::MiniGrid-Empty-5x5")',
    "gymnasium": "from enfold.bridges.gymnasium import to_env\n"
    'e = to_env(cartpole); e.reset(); e.step(0); play("gymnasium::CartPole-v1")',
    "pettingzoo": "from enfold.bridges.pettingzoo import to_aec\n"
    'e = to_aec(enfold.create("enfold::TicTacToe-v0")); e.reset(); e.step(0)',
    "sb3": "from enfold.bridges.sb3 import to_vec_env\n"
    "e = to_vec_env(cartpole, 2); e.reset(); e.step([0, 1])",
    "minari": 'import os; os.environ["MINARI_DATASETS_PATH"] = "sets"\n'
    "from enfold.bridges.minari import to_minari\n"
    'assert len(to_minari(cartpole, None, key, 2, "poles-v0")) == 2',
    "torch": "from enfold.bridges.gymnasium import to_vector_env\n"
    'e = to_vector_env(cartpole, 2, arrays="torch"); e.reset(); e.step([0, 1])[0].numpy()',
    "torchrl": "from enfold.bridges.torchrl import to_torchrl; to_torchrl(cartpole, 2).rollout(2)",
    "rsl-rl": "from enfold.bridges.rsl_rl import to_rsl_rl\n"
    'e = to_rsl_rl(enfold.create("enfold::Pendulum-v1"), 2); e.step([[0], [1]])',
    "export": 'import sys; sys.path.append(str(enfold.export(cartpole, "pole")))\n'
    "import pole; e = pole.make(); e.reset(); e.step(0)",
    "stoa": "from enfold.bridges.stoa import to_stoa\n"
    "e = to_stoa(cartpole); e.step(e.reset(key)[0], 0)",
    "native": 'env = enfold.VmapWrapper(enfold.AutoResetWrapper(cartpole), 2, backend="native")\n'
    "assert enfold.rollout(env, None, key, 2).steps.terminated.shape == (2, 2)",
    "checkpoint": 'enfold.save("s", cartpole); assert enfold.load("s", cartpole) == cartpole',
    "video": 'assert enfold.record(cartpole, None, key, "v.mp4", max_steps=2) == 3',
    "examples": f"import sys; sys.path.append({str(ROOT / 'examples')!r})\n"
    'import ppo; ppo.main(["--steps", "1"])',
}
FOR_DEVELOPERS = {"suites", "test", "test-torch", "lint", "docs", "bench"}


def extras():
    text = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    return set(tomllib.loads(text)["project"]["optional-dependencies"]) - FOR_DEVELOPERS


def works_alone(extra, uv, python):
    with tempfile.TemporaryDirectory() as folder:
        commands = [
            [uv, "--system-certs", "venv", "-q", "-p", python, "venv"],
            [uv, "--system-certs", "pip", "install", "-q", "-p", "venv", f"{ROOT}[{extra}]"],
            ["venv/bin/python", "-c", START + USES[extra]],
        ]
        return not any(subprocess.run(command, cwd=folder).returncode for command in commands)


if __name__ == "__main__":
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # Compiling is all of the cost.
    uv, python, *chosen = sys.argv[1:]
    failures = []
    for extra in chosen or sorted(extras()):
        failures += [] if works_alone(extra, Path(uv).resolve(), python) else [extra]
        print(extra, "FAILS" if extra in failures else "works", flush=True)
    sys.exit(f"These fail alone: {', '.join(failures)}" if failures else 0)

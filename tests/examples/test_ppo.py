import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import ppo
import pytest
from PIL import Image
from safetensors.numpy import load_file

import enfold

CARTPOLE = ["enfold::CartPole-v1", "--seeds", "3"]


@pytest.fixture
def optimized(monkeypatch):
    """Other tests compile without optimisation, under which training takes six times as long."""
    options = {"xla_backend_optimization_level": 2, "xla_cpu_use_fusion_emitters": True}
    advance = jax.jit(ppo.advance_seeds.__wrapped__, static_argnums=0, compiler_options=options)
    monkeypatch.setattr(ppo, "advance_seeds", advance)


@pytest.mark.usefixtures("optimized")
@pytest.mark.long
def test_cartpole_is_solved_by_each_seed_and_resumes_bit_for_bit(monkeypatch):
    save = enfold.save

    def keep_a_late_copy(path, state):
        save(path, state)
        if state[2] == ppo.REPORTS - 5:
            save("stopped/checkpoint.safetensors", state)

    monkeypatch.setattr(enfold, "save", keep_a_late_copy)
    scores = ppo.main(CARTPOLE)
    assert len(scores) == 3
    assert min(scores) >= 475

    def arrays(folder):
        stored = load_file(f"{folder}/checkpoint.safetensors")
        return {name: array.tobytes() for name, array in stored.items()}

    unbroken = arrays("runs/enfold-CartPole-v1")
    assert arrays("stopped") != unbroken
    assert ppo.main([*CARTPOLE, "--out", "stopped", "--resume"]) == scores
    assert arrays("stopped") == unbroken

    with pytest.raises(ValueError, match=r"clip=0\.2.*those options"):
        ppo.main([*CARTPOLE, "--resume", "--clip", "0.1"])
    with pytest.raises(ValueError, match="holds a run"):
        ppo.main(CARTPOLE)
    assert arrays("runs/enfold-CartPole-v1") == unbroken


@pytest.mark.usefixtures("optimized")
@pytest.mark.long
def test_pendulum_is_solved_by_each_seed_and_recorded():
    scores = ppo.main(["enfold::Pendulum-v1", "--seeds", "3", "--video", "video.gif"])
    assert len(set(scores)) == 3
    # Random play scores -1,200. One seed in ten, depending on rounding, stops near -290.
    assert np.median(scores) >= -200
    assert min(scores) >= -400
    with Image.open("video.gif") as video, Image.open("runs/enfold-Pendulum-v1/curve.png") as curve:
        assert video.n_frames > 10
        assert np.asarray(curve).std() > 0


def test_a_time_limit_bootstraps_from_the_last_observation_and_an_episode_end_does_not():
    learner = ppo.PPO(None, ppo.Config(gamma=0.5, gae_lambda=1.0))
    ones, no = jnp.ones(4), jnp.zeros(4, bool)
    result = enfold.Info(
        obs=jnp.array([8.0, 100.0, 100.0, 4.0]),
        reward=ones,
        terminated=no.at[2].set(True),
        truncated=no.at[1].set(True),
        final=enfold.Info(obs=6 * ones, reward=ones, terminated=no, truncated=no),
    )
    steps = learner.keep(result, None, result)
    # With each observation as its own value: 1 + 4 + 4 / 2, then 1 + 3, then 1, then 1 + 2.
    np.testing.assert_allclose(learner.advantages(steps, 0 * ones, steps.next_obs), [7, 4, 1, 3])


class Choices(enfold.Environment):
    """Reports the action that reaches it."""

    n: tuple = enfold.static_field()
    mask: np.ndarray | None

    observation_space = enfold.Discrete(2)

    @property
    def action_space(self):
        return enfold.Discrete(self.n, start=[0, 1], joint_mask=self.n == (3, 2))

    def init(self, key):
        extras = {} if self.mask is None else {"action_mask": jnp.asarray(self.mask)}
        return None, enfold.Info(obs=jnp.int32(0), reward=0, terminated=False, **extras)

    def step(self, state, action):
        return state, self.init(jax.random.key(0))[1].update(taken=action)


@pytest.mark.parametrize(
    ("n", "mask", "legal"),
    [
        ([2, 3], None, {(a, b) for a in (0, 1) for b in (1, 2, 3)}),
        ([2, 3], [[0, 1, 0], [1, 0, 1]], {(1, 1), (1, 3)}),
        ([3, 2], [[1, 0], [0, 0], [0, 1]], {(0, 1), (2, 2)}),
    ],
    ids=["unmasked", "rows", "joint"],
)
def test_the_policy_takes_every_legal_action_and_no_other(n, mask, legal):
    task = ppo.flatten(Choices(tuple(n), None if mask is None else np.array(mask, bool)))
    learner = ppo.PPO(task)

    @jax.jit
    def taken(key):
        state, info = task.init(key)
        params = jax.tree.map(jnp.zeros_like, jax.eval_shape(learner.network.init, key, info.obs))
        actions = jax.vmap(lambda k: learner.act(params, k, info))(jax.random.split(key, 200))
        return jax.vmap(lambda action: task.step(state, action)[1].taken)(actions)

    assert set(map(tuple, taken(jax.random.key(0)).tolist())) == legal


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["enfold::Rendezvous-v0"], "several agents"),
        (["--resume"], "no runs/enfold-CartPole-v1/checkpoint"),
        (["--num-envs", "0"], "num_envs must be from 1"),
        (["--gamma", "nan"], "gamma must be from 0 to 1"),
        (["--minibatches", "7"], "must divide"),
        (["--steps", "many"], "invalid int"),
        (["--video", "video.txt"], r"\.gif or \.mp4"),
        (["--num-envs", "2000000000"], "GiB"),
        (["--horizon", "2000000000"], "GiB"),
    ],
)
def test_bad_options_are_refused(argv, message):
    with pytest.raises((ValueError, MemoryError, SystemExit), match=message):
        ppo.main(argv)
    assert not list(Path().rglob("*.safetensors"))


def test_an_error_is_one_line():
    command = [sys.executable, ppo.__file__, "enfold::CartPol"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "Did you mean CartPole-v1" in line


SHORT = [
    "--steps",
    "32",
    "--num-envs",
    "2",
    "--horizon",
    "8",
    "--minibatches",
    "1",
    "--epochs",
    "1",
    "--episodes",
    "2",
]


@pytest.mark.usefixtures("optimized")
@pytest.mark.long
def test_pixels_from_the_host_train_and_resume(monkeypatch):
    create = enfold.create
    monkeypatch.setattr(
        enfold, "create", lambda *args, **kwargs: create(*args, max_steps=9, **kwargs)
    )
    assert ppo.main(["envpool::Pong-v5", *SHORT]) == [0]
    stored = load_file("runs/envpool-Pong-v5/checkpoint.safetensors")
    assert stored["state/0/params/params/Conv_0/kernel"].shape == (1, 8, 8, 4, 32)
    assert ppo.main(["envpool::Pong-v5", *SHORT, "--resume"]) == [0]


class Dial(enfold.Environment):
    """One step, which pays for the right legal choice and for a real number near 3."""

    observation_space = enfold.Continuous(0.0, 1.0)
    action_space = enfold.PyTreeSpace(
        {"gear": enfold.Discrete(3), "turn": enfold.Continuous(2.0, 6.0)}
    )

    def init(self, key):
        mask = {"gear": jnp.array([True, True, False]), "turn": None}
        return None, enfold.Info(jnp.float32(0), 0, False, action_mask=mask)

    def step(self, state, action):
        reward = action["gear"] - abs(action["turn"] - 3)
        return None, self.init(jax.random.key(0))[1].update(reward=reward, terminated=True)


def test_a_mixed_action_is_learnt():
    learner = ppo.PPO(
        ppo.flatten(Dial()), ppo.Config(steps=4096, horizon=4, hidden=8, learning_rate=0.01)
    )
    [run], _ = ppo.train(learner)
    assert 0.7 < enfold.evaluate(*learner.trained(run), jax.random.key(0), 1).returns <= 1

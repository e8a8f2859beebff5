"""Teach Unitree's Go1 to follow a joystick with PPO on a CPU, then play it in MuJoCo's C engine.

python examples/walk.py --seed 0 --out runs/walk
"""

import argparse
import itertools
from pathlib import Path

import imageio
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import optax
from matplotlib.figure import Figure
from tqdm import tqdm, trange

import enfold

HORIZON, EPOCHS, MINIBATCHES, HIDDEN = 24, 3, 8, 128
GAMMA, LAMBDA, CLIP, ENTROPY, TARGET_KL = 0.97, 0.95, 0.2, 0.01, 0.015
# The most noise, by the share of training done. With much, the robot needs it to take a first step.
NOISE = {0.5: 0.5, 0.9: 0.12}
TRACKING = "reward/tracking_lin_vel"  # 1 at the commanded velocity; standing still scores 0.25
JOYSTICK = [(1, 0, 0), (0.6, 0, 1), (0, 0.5, 0), (-0.8, 0, 0)]  # forward, left, turn; 2 s each
OPTIMISER = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())


def new_layers(key, inputs, outputs, gain):
    shapes = [(inputs, HIDDEN, 1.4), (HIDDEN, HIDDEN, 1.4), (HIDDEN, outputs, gain)]
    return [
        (jax.nn.initializers.orthogonal(scale)(key, (rows, columns)), jnp.zeros(columns))
        for key, (rows, columns, scale) in zip(jax.random.split(key, 3), shapes, strict=True)
    ]


def apply(layers, x):
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def value(params, obs):
    return apply(params["critic"], obs["privileged_state"])[..., 0]


def log_prob(params, obs, action):
    mean, std = apply(params["actor"], obs["state"]), jnp.exp(params["log_std"])
    return jax.scipy.stats.norm.logpdf(action, mean, std).sum(-1)


def reward(info):
    """The task clips the sum of its terms at 0, which hides nearly all of a beginner's progress.

    So this is the sum itself. Tracking counts three times, and a bonus makes a fall never pay.
    """
    terms = sum(x for name, x in info.suite.items() if name.startswith("reward/"))
    return 0.03 * (terms + 2 * info.suite[TRACKING] + 1)


def collect(env, params, carry, key):
    """`HORIZON` steps of each instance, as observations, actions and Infos."""

    def step(carry, key):
        state, obs = carry
        mean = apply(params["actor"], obs["state"])
        action = mean + jnp.exp(params["log_std"]) * jax.random.normal(key, mean.shape)
        state, info = env.step(state, jnp.clip(action, -1.5, 1.5))
        return (state, info.obs), (obs, action, info)

    return jax.lax.scan(step, carry, jax.random.split(key, HORIZON))


@jax.jit(static_argnums=0)
def learn(reward, learner, obs, action, info, key, most_noise):
    """PPO's update. The learning rate follows how far the policy moves."""

    def accumulate(later, step):
        error, done = step
        return (error + GAMMA * LAMBDA * later * ~done,) * 2

    def loss(params, obs, action, old_log_prob, advantage, target):
        change = log_prob(params, obs, action) - old_log_prob
        ratio = jnp.exp(change)
        gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage)
        error = (value(params, obs) - target) ** 2
        return (error - gain).mean() - ENTROPY * params["log_std"].sum(), (
            ratio - 1 - change
        ).mean()

    def update(learner, rows):
        params, moments, rate = learner
        grads, kl = jax.grad(loss, has_aux=True)(params, *jax.tree.map(lambda x: x[rows], batch))
        steps, moments = OPTIMISER.update(grads, moments)
        rate *= jnp.select([kl > 2 * TARGET_KL, kl < TARGET_KL / 2], [1 / 1.3, 1.3], 1)
        rate = jnp.clip(rate, 3e-5, 3e-3)
        params = jax.tree.map(lambda x, step: x - rate * step, params, steps)
        params["log_std"] = jnp.minimum(params["log_std"], jnp.log(most_noise))
        return (params, moments, rate), None

    params, size = learner[0], info.reward.size
    now, later = value(params, obs), value(params, info.next_obs) * ~info.terminated
    errors = reward(info) + GAMMA * later - now
    advantage = jax.lax.scan(accumulate, 0 * now[0], (errors, info.done), reverse=True)[1]
    standard = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    batch = obs, action, log_prob(params, obs, action), standard, advantage + now
    batch = jax.tree.map(lambda x: x.reshape(size, *x.shape[2:]), batch)
    orders = jax.vmap(lambda key: jax.random.permutation(key, size))(jax.random.split(key, EPOCHS))
    return jax.lax.scan(update, learner, orders.reshape(EPOCHS * MINIBATCHES, -1))[0]


def train(robot, args, reward, shown, noise):
    """The policy and the stack with its statistics. Saves the policy, and a curve of `shown`."""
    batch = enfold.VmapWrapper(enfold.AutoResetWrapper(robot), args.envs)
    env = enfold.ObservationNormalizationWrapper(batch)
    key, *keys = jax.random.split(jax.random.key(args.seed), 4)
    play = jax.jit(lambda *args: collect(env, *args))
    (state, info), [actions] = jax.jit(env.init)(keys[0]), robot.action_space.shape
    params = {
        "actor": new_layers(keys[1], info.obs["state"].shape[-1], actions, 0.01),
        "critic": new_layers(keys[2], info.obs["privileged_state"].shape[-1], 1, 1.0),
        "log_std": -jnp.ones(actions),
    }
    learner, carry, curve = (
        (params, OPTIMISER.init(params), jnp.float32(1e-3)),
        (state, info.obs),
        [],
    )
    size = args.envs * HORIZON
    for i in (bar := trange(max(1, args.steps // size), unit="step", unit_scale=size)):
        key, play_key, learn_key = jax.random.split(key, 3)
        carry, (obs, action, info) = play(learner[0], carry, play_key)
        most_noise = np.interp(i * size / args.steps, list(noise), list(noise.values()))
        learner = learn(reward, learner, obs, action, info, learn_key, most_noise)
        curve.append(float(info.suite[shown].mean()))
        bar.set_postfix({shown: f"{np.mean(curve[-40:]):.2f}"}, refresh=False)
    env = enfold.freeze(env, carry[0])
    moments = env.frozen["state"]
    policy = {"actor": learner[0]["actor"], "mean": moments.mean, "scale": moments.scale}
    enfold.save(args.out / "policy.safetensors", policy)
    axes = Figure().subplots(subplot_kw={"xlabel": "steps", "ylabel": shown})
    axes.plot(np.arange(1, len(curve) + 1) * size, curve)
    axes.figure.savefig(args.out / "curve.png")
    return jax.device_get(policy), env


@jax.jit
def act(policy, obs):
    """The action with no exploration, for an observation that is not yet normalised."""
    standard = jnp.clip((obs - policy["mean"]) * policy["scale"], -10, 10)
    return jnp.clip(apply(policy["actor"], standard), -1.5, 1.5)


def evaluate(env, policy):
    """The mean tracking reward of whole episodes, with no exploration; and their commands."""

    def choose(key, info):
        return act(policy, info.unnormalized_obs["state"])

    def keep(before, action, info):
        return info.suite[TRACKING], info.done, info.unnormalized_obs["state"][..., -3:]

    run = enfold.rollout(env, choose, jax.random.key(2**31 - 1), env.max_steps, keep=keep)
    tracking, done, commands = jax.device_get(run.steps)
    is_first = done.cumsum(0) - done == 0  # After a fall, the rest of the episode scores 0.
    return (tracking * is_first).mean(), commands.swapaxes(0, 1)


def replay(model, policy, commands):
    """Follow the commands in MuJoCo's C engine. Yields its data and the tracking reward."""
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.keyframe("home").id)
    mujoco.mj_forward(model, data)
    pose, actions, is_up = data.qpos[7:].copy(), np.zeros((2, model.nu)), True
    velocity, gyro = data.sensor("local_linvel").data, data.sensor("gyro").data
    for command in commands:
        down = -data.site("imu").xmat[6:]
        obs = np.hstack(
            [velocity, gyro, down, data.qpos[7:] - pose, data.qvel[6:], actions[0], command]
        )
        actions = actions[1], np.asarray(act(policy, obs))  # The task shows the older one.
        data.ctrl = pose + 0.5 * actions[1]
        mujoco.mj_step(model, data, nstep=5)
        is_up = is_up and down[2] < 0
        yield data, is_up * np.exp(-np.square(command[:2] - velocity[:2]).sum() / 0.25)


def film(renderer, scenes, camera, file):
    """Write every second one of MuJoCo's data to a video."""
    slow, frames = [mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION], []
    renderer.scene.flags[list(map(int, slow))] = False
    for data, _ in tqdm(itertools.islice(scenes, 0, None, 2), "video", unit="frame"):
        renderer.update_scene(data, camera=camera)
        frames.append(renderer.render())
    imageio.mimwrite(file, frames, duration=40, loop=0)
    print(f"Wrote policy.safetensors, curve.png and {file.name} to {file.parent}")


def read_options(argv, about, steps, out):
    parser = argparse.ArgumentParser(description=about.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=steps, help="of all instances together")
    parser.add_argument("--envs", type=int, default=512, help="the number of instances")
    parser.add_argument("--out", type=Path, default=out, help="the folder for the results")
    parser.add_argument("--menagerie", help="MuJoCo Menagerie's folder; by default it is cloned")
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    return args


def main(argv=None):
    args = read_options(argv, __doc__, 10_000_000, "runs/walk")
    robot = enfold.create("mujoco_playground::Go1JoystickFlatTerrain", menagerie=args.menagerie)
    model = robot.suite_env.mj_model
    with mujoco.Renderer(model, 240, 320) as renderer:  # now, in case there is no OpenGL
        policy, env = train(robot, args, reward, TRACKING, NOISE)
        score, commands = evaluate(env, policy)
        in_c = np.mean([x for episode in commands[:64] for _, x in replay(model, policy, episode)])
        print(f"Tracking reward over whole episodes: {score:.2f}; in MuJoCo's C engine: {in_c:.2f}")
        scenes = replay(model, policy, np.repeat(JOYSTICK, 100, axis=0))
        film(renderer, scenes, "track", args.out / "walk.gif")


if __name__ == "__main__":
    main()

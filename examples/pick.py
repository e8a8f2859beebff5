"""Teach Franka's Panda to carry a cube to a target, with the PPO of walk.py, on a CPU.

python examples/pick.py --seed 0 --out runs/pick
"""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from walk import act, film, read_options, train

import enfold

NOISE = {0.5: 0.6, 0.9: 0.15}
NEAR = 0.05  # metres; an episode succeeds if the cube ends so near to the target
# Places in an observation
FINGER, CUBE, TILT, TO_CUBE, TO_TARGET, PUSH = 7, slice(9, 12), 39, slice(46, 49), slice(49, 52), 65


def reward(info):
    """The task's own, and terms for a hand that points down, opens, grips the cube and lifts it."""
    x = jnp.moveaxis(info.unnormalized_obs["state"], -1, 0)
    is_around = jnp.linalg.norm(x[TO_CUBE], axis=0) < 0.02
    grip = jnp.where(is_around, 1 + 3 * jnp.clip(-x[PUSH] / 0.02, 0, 1), x[FINGER] / 0.04)
    lift = is_around * jnp.tanh((x[CUBE][2] - 0.03) / 0.05)
    return 0.01 * (info.reward - 2 * x[TILT] + info.suite["no_floor_collision"] + grip + 6 * lift)


def evaluate(env, policy):
    """The share of episodes that succeed, with no exploration; and where cube and target start."""
    run = enfold.rollout(
        env,
        lambda key, info: act(policy, info.unnormalized_obs["state"]),
        jax.random.key(2**31 - 1),
        env.max_steps,
        keep=lambda before, action, info: (before.unnormalized_obs["state"], info.terminated),
    )
    obs, has_failed = jax.device_get(run.steps)
    is_near = np.linalg.norm(obs[-1, :, TO_TARGET], axis=-1) < NEAR
    cubes, targets = obs[0, :, CUBE], obs[1, :, CUBE] + obs[1, :, TO_TARGET]
    return (is_near & ~has_failed.any(0)).mean(), list(zip(cubes, targets, strict=True))


def replay(model, policy, start, target):
    """An episode in MuJoCo's C engine. Yields its data, and whether the cube is near the target."""
    data, upright = mujoco.MjData(model), np.eye(3).ravel()
    mujoco.mj_resetDataKeyframe(model, data, model.keyframe("home").id)
    data.qpos[CUBE], data.mocap_pos[:] = start, target
    cube, hand = data.body("box"), data.site("gripper")
    for _ in range(150):
        poses = [data.qpos, data.qvel, hand.xpos, hand.xmat[3:], cube.xmat[3:]]
        gaps = [cube.xpos - hand.xpos, target - cube.xpos, (upright - cube.xmat)[:6]]
        action = act(policy, np.hstack([*poses, *gaps, data.ctrl - data.qpos[:8]]))
        data.ctrl = np.clip(data.ctrl + 0.04 * np.asarray(action), *model.actuator_ctrlrange.T)
        mujoco.mj_step(model, data, nstep=4)
        yield data, np.linalg.norm(target - cube.xpos) < NEAR


def main(argv=None):
    args = read_options(argv, __doc__, 6_000_000, "runs/pick")
    arm = enfold.create("mujoco_playground::PandaPickCube", menagerie=args.menagerie)
    model, camera = arm.suite_env.mj_model, mujoco.MjvCamera()
    camera.lookat, camera.distance, camera.azimuth, camera.elevation = (
        (0.45, 0, 0.25),
        1.3,
        140,
        -20,
    )
    both = functools.partial(dict.fromkeys, ["state", "privileged_state"])  # for actor and critic
    robot = enfold.MapObservationWrapper(arm, both, enfold.PyTreeSpace(both(arm.observation_space)))
    with mujoco.Renderer(model, 240, 320) as renderer:  # now, in case there is no OpenGL
        policy, env = train(robot, args, reward, "box_target", NOISE)
        score, places = evaluate(env, policy)
        in_c = np.mean([list(replay(model, policy, *x))[-1][1] for x in places[:128]])
        print(f"Episodes that end at the target: {score:.0%}; in MuJoCo's C engine: {in_c:.0%}")
        scenes = (scene for x in places[:3] for scene in replay(model, policy, *x))
        film(renderer, scenes, camera, args.out / "pick.gif")


if __name__ == "__main__":
    main()

"""octax, jaxued and Gymnasium's functional environments."""

import jax
import pytest

import enfold
from tests.adapters import contract, sweep
from tests.adapters.originals import original


@pytest.mark.parametrize(
    ("env_id", "max_steps", "flag"),
    [
        ("octax::brix", 9, "truncated"),
        ("jaxued::SixteenRooms", 9, "truncated"),
        ("gymnasium::phys2d/CartPole-v1", "default", "terminated"),
        ("gymnasium::tabular/Blackjack-v0", "default", "terminated"),
        ("gymnasium::tabular/CliffWalking-v0", 12, "truncated"),
    ],
)
def test_an_episode_equals_the_suites(env_id, max_steps, flag):
    env = enfold.create(env_id, max_steps=max_steps)
    played = contract.check_contract(
        lambda: enfold.create(env_id, max_steps=max_steps), 40, x64=False
    )
    sweep.compare(env, original(env_id, {}), played, 0, is_chaotic=False)
    assert contract.at(played[3], contract.episode_length(played[3]) - 1).get(flag)
    assert type(enfold.adapt(env.suite_env)) is type(env)


@pytest.mark.parametrize("env_id", ["octax::pong", "jaxued::random"])
def test_render(env_id):
    contract.check_render(enfold.create(env_id))


@pytest.mark.parametrize(("limit", "flags"), [(2, (True, False)), (1, (False, True))])
def test_jaxueds_goal_on_the_last_allowed_step_is_terminated_alone(limit, flags):
    from jaxued.environments.maze import Level

    env = enfold.create("jaxued::TrivialMaze", max_steps=limit)
    env = env.replace(level=Level.from_str(">.G").pad_to_shape(13, 13))
    steps = enfold.rollout(env, lambda *_: 2, jax.random.key(0), limit).steps
    assert (steps.terminated[-1], steps.truncated[-1]) == flags

"""POPGym Arcade, which runs in an environment of its own."""

import jax
import pytest

import enfold
from tests.adapters import contract, sweep
from tests.adapters.originals import original
from tests.test_public_api import check_listing


@pytest.mark.parametrize(
    ("env_id", "max_steps", "flag"),
    [
        ("popgym_arcade::CartPoleEasy", "default", "terminated"),
        ("popgym_arcade::NavigatorEasy", 2, "truncated"),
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


def test_the_games_own_limit_is_truncated_and_cannot_be_lengthened():
    env = enfold.create("popgym_arcade::BattleShipEasy")
    run = enfold.rollout(
        env,
        lambda *_: 0,
        jax.random.key(0),
        env.max_steps,
        keep=lambda *x: (x[2].terminated, x[2].truncated),
    )
    assert (run.steps[0].sum(), run.steps[1].sum(), run.info.truncated) == (0, 1, True)
    assert (env.render(run.state) == run.info.obs).all()
    with pytest.raises(ValueError, match="cannot be more"):
        env.replace(max_steps=env.max_steps + 1)


def test_the_public_names_are_as_listed():
    check_listing("public_popgym")

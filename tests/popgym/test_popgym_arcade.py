"""POPGym Arcade, which runs in an environment of its own."""

import jax
import pytest

import enfold
from tests.adapters import contract, sweep
from tests.adapters.originals import original
from tests.docstrings import check_docstrings

KEY = jax.random.key(0)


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
    with pytest.raises(ValueError, match="is fixed at"):
        env.replace(max_steps=env.max_steps + 1)


@pytest.mark.parametrize(
    "game", ["AutoEncode", "BattleShip", "CountRecall", "MineSweeper", "Navigator"]
)
def test_max_steps_is_the_games_own_length(game):
    env = enfold.create(f"popgym_arcade::{game}Easy")

    def step(state, _):
        _, state, _, done, _ = env.suite_env.step_env(KEY, state, 0, env.env_params)
        return state, done

    start = env.init(KEY)[0].suite_state
    done = jax.jit(lambda x: jax.lax.scan(step, x, length=2000)[1])(start)
    assert done.argmax() + 1 == env.max_steps - (game == "MineSweeper")  # A hit may come later.


@pytest.mark.parametrize("game", ["Breakout", "Tetris"])
def test_the_limit_comes_from_the_parameters_in_use(game):
    env = enfold.create(f"popgym_arcade::{game}Easy", env_params={"max_steps_in_episode": 3500})
    assert env.max_steps == 3500
    state = env.init(KEY)[0]
    step = jax.jit(lambda state: env.step(state, 0)[1].truncated)
    for made in (3498, 3499):
        late = state.suite_state.replace(time=made + 0 * state.steps)
        assert step(state.replace(suite_state=late, steps=late.time)) == (made == 3499)
    for limit in (10, 4000):
        assert env.replace(env_params={"max_steps_in_episode": limit}).max_steps == limit
    assert env.replace(max_steps=7).replace(env_params=None).max_steps == 7


def test_each_public_name_is_documented():
    check_docstrings("enfold.adapters.popgym_arcade")

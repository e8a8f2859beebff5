"""The names that are listed by hand are held against what the actions do."""

import jax
import numpy as np
import pytest

import enfold

KEY = jax.random.key(0)
MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}  # row and column


@pytest.mark.parametrize(
    ("env_id", "expected", "idle"),
    [
        ("ale::breakout", "NOOP FIRE RIGHT LEFT", 0),
        ("brax::hopper", "thigh_joint leg_joint foot_joint", None),
        ("craftax::Craftax-Classic-Symbolic-v1", "NOOP LEFT RIGHT UP DOWN DO SLEEP", None),
        ("gymnasium::ale_py:ALE/Freeway-v5", "NOOP UP DOWN", 0),
        ("gymnax::SpaceInvaders-MinAtar", "noop left right fire", 0),
        ("jaxmarl::overcooked", "up down right left stay interact", None),
        ("jumanji::Snake-v1", "UP RIGHT DOWN LEFT", None),
        ("navix::Navix-Empty-5x5-v0", "rotate_ccw rotate_cw forward pickup drop toggle done", None),
        ("pgx::minatar-freeway", "noop up down", 0),
    ],
)
def test_names_come_from_the_suite(env_id, expected, idle):
    metadata = enfold.create(env_id).metadata
    assert (" ".join(metadata["action_names"][:7]), metadata.get("idle_action")) == (expected, idle)


def test_names_follow_the_constructors_arguments_and_are_absent_where_they_do_not_fit():
    full = enfold.create("gymnax::Breakout-MinAtar", {"use_minimal_action_set": False})
    assert full.metadata["action_names"] == ("noop", "left", "up", "right", "down", "fire")
    assert "action_names" not in enfold.create("jaxmarl::MPE_simple_crypto_v3").metadata


@pytest.mark.parametrize(
    ("env_id", "place"),
    [
        ("gymnax::FourRooms-misc", lambda state: state.pos),
        ("jumanji::Maze-v0", lambda state: state.agent_position),
        ("jumanji::PacMan-v1", lambda state: state.player_locations),
        ("gymnasium::tabular/CliffWalking-v0", lambda state: state.player_position),
    ],
)
def test_a_direction_moves_that_way(env_id, place):
    sure = {"env_params": {"fail_prob": 0.0}} if "Rooms" in env_id else {}
    env = enfold.create(env_id, **sure)
    state, step, moved = jax.jit(env.init)(KEY)[0], jax.jit(env.step), 0
    for action, name in enumerate(env.metadata["action_names"]):
        after = step(state, np.full(env.action_space.shape, action))[0]
        before, now = (np.ravel(jax.tree.leaves(place(x.suite_state))) for x in (state, after))
        assert tuple(now - before) in [(0, 0), MOVES.get(name)]
        moved += np.any(now != before)
    assert moved


def test_xminigrid_turns_as_its_names_say():
    env = enfold.create("xminigrid::MiniGrid-Empty-5x5")
    state, step = jax.jit(env.init)(KEY)[0], jax.jit(env.step)
    before = state.suite_state.agent
    after = {
        name: step(state, i)[0].suite_state.agent
        for i, name in enumerate(env.metadata["action_names"])
    }
    assert (before.direction, before.position.tolist()) == (1, [1, 1])  # It faces right.
    assert after["move_forward"].position.tolist() == [1, 2]
    assert (after["turn_clockwise"].direction, after["turn_counterclockwise"].direction) == (2, 0)

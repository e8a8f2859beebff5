"""The observation and action options that the sweep tries, each once for a family of tasks."""

import re

import enfold


def navix():
    from navix import observations

    names = (
        "categorical",
        "categorical_first_person",
        "symbolic_first_person",
        "rgb",
        "rgb_first_person",
        "none",
    )
    families = {}
    for env_id in enfold.list_envs("navix"):
        families.setdefault(re.match(r"navix::Navix-[A-Za-z]+?(?=-|S?\d)", env_id)[0], env_id)
    return [
        (x, {"observation_fn": getattr(observations, n)}) for x in families.values() for n in names
    ]


def xminigrid():
    from xminigrid import wrappers

    direction, rules = (
        wrappers.DirectionObservationWrapper,
        wrappers.RulesAndGoalsObservationWrapper,
    )
    return [
        ("xminigrid::MiniGrid-DoorKey-5x5", {"wrapper": direction}),
        ("xminigrid::MiniGrid-DoorKey-5x5", {"view_size": 3}),
        ("xminigrid::XLand-MiniGrid-R1-9x9", {"wrapper": direction}),
        ("xminigrid::XLand-MiniGrid-R1-9x9", {"wrapper": rules}),
        ("xminigrid::XLand-MiniGrid-R1-9x9", {"view_size": 3}),
    ]


def jaxmarl():
    from jaxmarl.environments.overcooked_v2.overcooked import ObservationType

    return [
        ("jaxmarl::SMAX", {"observation_type": "conic"}),
        ("jaxmarl::SMAX", {"action_type": "continuous"}),
        ("jaxmarl::HeuristicEnemySMAX", {"see_enemy_actions": False}),
        ("jaxmarl::MPE_simple_spread_v3", {"action_type": "Continuous"}),
        ("jaxmarl::overcooked_v2", {"observation_type": ObservationType.FEATURIZED}),
        ("jaxmarl::overcooked_v2", {"agent_view_size": 1}),
        ("jaxmarl::coin_game", {"cnn": True}),
        ("jaxmarl::jaxnav", {"act_type": "Discrete"}),
        ("jaxmarl::ant_4x2", {"homogenisation_method": "max"}),
        ("jaxmarl::ant_4x2", {"homogenisation_method": "concat"}),
    ]


def kinetix():
    kinds = "symbolic_flat_padded", "symbolic_entity", "pixels"
    actions = "discrete", "multi_discrete", "continuous"
    pairs = zip(kinds, actions, strict=True)
    return [
        ("kinetix::s/h0_weak_thrust", {"observation_type": k, "action_type": a}) for k, a in pairs
    ]


def gymnax():
    return [
        ("gymnax::FourRooms-misc", {"use_visual_obs": True}),
        ("gymnax::Breakout-MinAtar", {"use_minimal_action_set": False}),
    ]


def jumanji():
    return [
        ("jumanji::LevelBasedForaging-v0", {"grid_observation": True}),
        ("jumanji::BinPack-v2", {"normalize_dimensions": False}),
    ]


def brax():
    return [("brax::hopper", {"exclude_current_positions_from_observation": False})]


def jaxued():
    return [
        ("jaxued::random", {name: True}) for name in ("fully_obs", "see_agent", "normalize_obs")
    ]


def popgym_arcade():
    easy = [x for x in enfold.list_envs("popgym_arcade") if x.endswith("Easy")]
    return [(env_id, {"partial_obs": True, "obs_size": 256}) for env_id in easy]


def options(suite):
    """Pairs of an id and the suite's arguments."""
    return globals().get(suite, list)()

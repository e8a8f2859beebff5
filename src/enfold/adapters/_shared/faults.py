"""What is known to be wrong in the suites themselves, for `enfold info`.

An adapter never changes a task, so these stay. The manual's pages on the suites have them too.
"""

import re

# By a pattern for the whole id.
_FAULTS = {
    r"envpool::Highway.*": "The task keeps its own end, so max_steps can only shorten an episode.",
    r"gymnax::(BernoulliBandit|GaussianBandit|MemoryChain|MetaMaze|MNISTBandit)-.*": (
        "Observations leave the bounds that gymnax declares. The space here is wider."
    ),
    r"gymnax::Catch-bsuite": (
        "A step after the end of an episode drops a new ball, so check_env needs find_resets=False."
    ),
    r"jaxmarl::(coin_game|storm.*)": "JaxMARL zeroes the last reward of each round.",
    r"jaxmarl::(MPE_.*|.*SMAX)": "An episode lasts one step more than JaxMARL's max_steps says.",
    r"jaxmarl::jaxnav": "JaxMARL fails with normalise_obs=False.",
    r"jumanji::PacMan-.*": "jumanji's documentation swaps the actions left and right.",
    r"jumanji::Tetris-.*": "obs.step_count stays 0.",
    r"jumanji::TSP-.*": "obs.position leaves its declared bounds. The space here is wider.",
    r"kinetix::.*": "A NaN in the simulation ends the episode, as if the task had ended.",
    r"mujoco_playground::FingerSpin": "Two start joints share one key, so their correlation is 1.",
    r"navix::Navix-DoorKey-5x5-v0": "The door can lie in rows 1 to 3; in MiniGrid, in 1 and 2.",
    r"octax::.*": "Every episode starts from one stored state.",
    r"pgx::kuhn_poker": "The opener's and the responder's views can be equal.",
    r"xminigrid::XLand-.*": 'There is no goal until you pass env_kwargs={"ruleset": ruleset}.',
}


def known_faults(env_id: str | None) -> list[str]:
    """A sentence or two for each fault of the environment with this id."""
    return [text for pattern, text in _FAULTS.items() if re.fullmatch(pattern, env_id or "")]

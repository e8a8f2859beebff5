"""Time one `step` of MPE's simple spread with each agent as a row, beside SuperSuit.

python -m benchmarks.agents [--games 1 8 64]

It needs the extra bench. enfold steps JaxMARL's port of the task, and SuperSuit steps PettingZoo's
own, in one process. Both reset in the step that ends a game, and take the same random actions.
"""

import argparse
from typing import Any

import numpy as np
import supersuit
from mpe2 import simple_spread_v4

import enfold
from benchmarks.bridges import cell, compare
from enfold.bridges.gymnasium import to_vector_env


def build(games: int) -> dict[str, Any]:
    """The rivals, each reset."""
    team = enfold.StackAgentsWrapper(enfold.create("jaxmarl::MPE_simple_spread_v3"))
    one = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
    rivals = {
        "enfold": to_vector_env(team, games, "SameStep"),
        "SuperSuit": supersuit.concat_vec_envs_v1(one, games),
    }
    for envs in rivals.values():
        assert envs.reset(seed=0)[0].shape == (3 * games, 18)
    return rivals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--games", nargs="+", type=int, default=[1, 8, 64])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print("| Games | enfold | SuperSuit |\n|---|---|---|")
    for games in args.games:
        actions = np.random.default_rng(0).integers(5, size=(251, 3 * games))
        # A round lasts whole games, so that it has its share of resets.
        calls = compare(build(games), actions, args.rounds, 0.02, multiple=25)
        print(f"| {games:,} | {cell(calls, 'enfold')} | {cell(calls, 'SuperSuit')} |", flush=True)


if __name__ == "__main__":
    main()

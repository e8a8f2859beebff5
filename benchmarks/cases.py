"""What the benchmark runs. Steps are enough for episodes to end, where that takes seconds."""

from typing import NamedTuple

from benchmarks.contenders import ALL


class Case(NamedTuple):
    """One run of `benchmarks.measure`."""

    id: str
    steps: int
    envs: int = 1024
    contenders: str = ALL
    flags: tuple[str, ...] = ()


PEERS = "enfold,envelope,suite"
# These compile for a minute or so each, so they leave out the lesser comparisons.
HEAVY = "enfold,envelope,raw,enfold-noreset,reset"
SHORT = ("--max-steps", "16")

HEADLINE = [
    Case("gymnax::CartPole-v1", 1000),
    Case("gymnax::Breakout-MinAtar", 200),
    Case("navix::Navix-DoorKey-8x8-v0", 640),
    Case("jumanji::Snake-v1", 200),
    Case("jumanji::Maze-v0", 200),
    Case("craftax::Craftax-Classic-Symbolic-v1", 256, 256, f"{HEAVY},envelope-pooled"),
]

LIGHT = [
    Case("navix::Navix-Dynamic-Obstacles-6x6-v0", 64),
    Case("xminigrid::MiniGrid-DoorKey-8x8", 640),
    Case("xminigrid::MiniGrid-EmptyRandom-6x6", 288),
    Case("pgx::connect_four", 128),
    Case("pgx::minatar-breakout", 128),
    Case("jaxmarl::MPE_simple_spread_v3", 104),
    Case("jaxmarl::switch_riddle", 128),
    Case("jumanji::Minesweeper-v0", 64),
]

PHYSICS = [
    Case("brax::inverted_pendulum", 32),
    Case("brax::hopper", 32, contenders=HEAVY),
    Case("mujoco_playground::CartpoleBalance", 32, contenders=HEAVY, flags=SHORT),
    Case("mujoco_playground::PendulumSwingup", 32, contenders=HEAVY, flags=SHORT),
    Case("craftax::Craftax-Symbolic-v1", 32, 64, "enfold,envelope", SHORT),
    Case("kinetix::s/h0_weak_thrust", 32, 64, "enfold,envelope,raw,enfold-noreset", SHORT),
    Case("kinetix::s/h1_thrust_over_ball", 32, 64, "enfold,envelope", SHORT),
]

_RESIZED = HEADLINE[:5] + LIGHT[1::2] + PHYSICS[:1]

GROUPS = {
    "headline": HEADLINE,
    "wrappers": [
        Case("gymnax::Breakout-MinAtar", 200, contenders="enfold,enfold-wrapped"),
        Case("gymnax::Breakout-MinAtar", 64, contenders="enfold-normalized,envelope-normalized"),
        Case("gymnax::CartPole-v1", 1000, contenders="enfold-normalized,envelope-normalized"),
    ],
    "builtins": [
        Case("enfold::CartPole-v1", 1000, contenders="enfold,gymnax,gymnax-suite"),
        Case("enfold::Pendulum-v1", 1000, contenders="enfold,gymnax,gymnax-suite"),
    ],
    "endings": [
        case._replace(steps=16, contenders=PEERS, flags=("--max-steps", "1"))
        for case in HEADLINE[:5]
    ],
    "suites": LIGHT + PHYSICS,
    "sizes": [
        *(case._replace(envs=1, contenders=PEERS) for case in HEADLINE[:2]),
        *(case._replace(envs=64, contenders=PEERS) for case in _RESIZED),
        *(
            case._replace(envs=16384, contenders=PEERS, steps=min(case.steps, 32), flags=SHORT)
            for case in _RESIZED
        ),
    ],
}

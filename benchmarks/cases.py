"""What the benchmark runs. Steps are enough for episodes to end, where that takes seconds."""

from typing import NamedTuple

from benchmarks.rivals import ALL


class Case(NamedTuple):
    """One run of `benchmarks.measure`."""

    id: str
    steps: int
    envs: int = 1024
    rivals: str = ALL
    flags: tuple[str, ...] = ()


PEERS = "enfold,envelope,suite"
# These compile for a minute or so each, so they leave out the lesser comparisons.
FLOOR = "enfold,envelope,raw,reset"
HEAVY = f"{FLOOR},envelope-pooled"
SHORT = ("--max-steps", "16")

HEADLINE = [
    Case("gymnax::CartPole-v1", 1000),
    Case("gymnax::Breakout-MinAtar", 200),
    Case("navix::Navix-DoorKey-8x8-v0", 640),
    Case("jumanji::Snake-v1", 200),
    Case("jumanji::Maze-v0", 200),
    Case("craftax::Craftax-Classic-Symbolic-v1", 256, 256, HEAVY),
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
    Case("brax::inverted_pendulum", 32, rivals=HEAVY),
    Case("brax::reacher", 32, rivals=FLOOR, flags=SHORT),
    Case("mujoco_playground::CartpoleBalance", 32, rivals=HEAVY, flags=SHORT),
    Case("mujoco_playground::PendulumSwingup", 32, rivals=FLOOR, flags=SHORT),
    Case("kinetix::s/h0_weak_thrust", 16, rivals=f"{HEAVY},suite", flags=SHORT),
    Case("kinetix::s/h1_thrust_over_ball", 16, rivals=FLOOR, flags=SHORT),
]

CRAFTAX = [
    Case("craftax::Craftax-Classic-Symbolic-v1", 16, 1024, PEERS, SHORT),
    Case("craftax::Craftax-Symbolic-v1", 16, 1024, "enfold,envelope", SHORT),
]

_QUICK = HEADLINE[:5] + LIGHT


def _resized(cases: list[Case], envs: int, **changes: object) -> list[Case]:
    """The cases at another size, against the peer; the quick ones against the suite too."""
    return [
        case._replace(envs=envs, rivals=PEERS if case in _QUICK else "enfold,envelope", **changes)
        for case in cases
    ]


GROUPS = {
    "headline": HEADLINE,
    "wrappers": [
        Case("gymnax::Breakout-MinAtar", 200, rivals="enfold,enfold-wrapped"),
        Case("gymnax::Breakout-MinAtar", 64, rivals="enfold-normalized,envelope-normalized"),
        Case("gymnax::CartPole-v1", 1000, rivals="enfold-normalized,envelope-normalized"),
    ],
    "builtins": [
        Case("enfold::CartPole-v1", 1000, rivals="enfold,gymnax,gymnax-suite"),
        Case("enfold::Pendulum-v1", 1000, rivals="enfold,gymnax,gymnax-suite"),
    ],
    "endings": [
        *(
            Case(id, min(steps // 4, 128), envs, f"{PEERS},suite-last", ("--max-steps", "1"))
            for id, steps, envs, *_ in HEADLINE[:5]
        ),
        Case("pgx::othello", 64, rivals=PEERS),
    ],
    "suites": LIGHT + PHYSICS + CRAFTAX,
    "sizes": [
        *_resized(HEADLINE[:5] + LIGHT[1::2] + PHYSICS[:1], 1, steps=1000),
        *_resized(_QUICK + PHYSICS + CRAFTAX, 64),
        # At this size, Craftax needs more memory than the 8 GB that a case may have.
        *_resized(_QUICK, 16384, steps=32, flags=SHORT),
        *_resized(PHYSICS, 16384, steps=16, flags=SHORT),
    ],
    "growth": [
        case._replace(envs=envs, rivals="enfold,raw", steps=512, flags=SHORT)
        for case in (HEADLINE[0], HEADLINE[1], HEADLINE[4])
        for envs in (1024, 10240, 102400)
    ],
}

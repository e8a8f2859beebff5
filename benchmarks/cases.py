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
PARTS = "enfold-xla,enfold-select"
# The rivals that reset every instance would take minutes for one pass.
PORT = "enfold,envpool"
ENGINE = f"{PORT},mujoco"
SHORT = ("--max-steps", "16")

HEADLINE = [
    Case("gymnax::CartPole-v1", 1000),
    Case("gymnax::Breakout-MinAtar", 200),
    Case("navix::Navix-DoorKey-8x8-v0", 640),
    Case("jumanji::Snake-v1", 200),
    Case("jumanji::Maze-v0", 200),
    Case("xminigrid::MiniGrid-DoorKey-8x8", 640),
    Case("craftax::Craftax-Classic-Symbolic-v1", 256, 256, PORT),
    Case("brax::hopper", 64, 256, PORT),
]

LIGHT = [
    Case("navix::Navix-Dynamic-Obstacles-6x6-v0", 64),
    Case("xminigrid::MiniGrid-EmptyRandom-6x6", 288),
    Case("pgx::connect_four", 128),
    Case("pgx::minatar-breakout", 128),
    Case("jaxmarl::MPE_simple_spread_v3", 104),
    Case("jaxmarl::switch_riddle", 128),
    Case("jumanji::Minesweeper-v0", 64),
]

HEAVY = [
    Case("brax::inverted_pendulum", 32),
    Case("mujoco_playground::CartpoleBalance", 1000, 64, PORT),
    Case("kinetix::s/h0_weak_thrust", 16, flags=SHORT),
    Case("brax::ant", 32, 128, PORT),
    Case("brax::halfcheetah", 32, 128, PORT),
    Case("mujoco_playground::CheetahRun", 1000, 32, PORT),
    Case("craftax::Craftax-Symbolic-v1", 256, 128, PORT),
]

ROBOTS = [
    Case(f"mujoco_playground::{name}", 64, 32, ENGINE)
    for name in (
        *("Go1JoystickFlatTerrain", "G1JoystickFlatTerrain", "HumanoidStand"),
        *("PandaPickCube", "LeapCubeReorient"),
    )
]

_SMALL = [HEADLINE[0], HEADLINE[1], HEADLINE[3], HEADLINE[4], LIGHT[2], LIGHT[5]]

GROUPS = {
    "headline": HEADLINE,
    "robots": ROBOTS,
    "gain": [case._replace(rivals=PARTS) for case in HEADLINE[:6]],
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
        # Nearly every move that is drawn is illegal, and ends the game.
        Case("pgx::othello", 64, rivals=PEERS),
    ],
    "suites": LIGHT + HEAVY,
    "sizes": [
        case._replace(envs=envs, steps=steps, rivals=f"{PEERS},suite-last")
        for case in _SMALL
        for envs, steps in ((1, 2000), (64, 1000), (16384, 32))
    ],
    "growth": [
        case._replace(envs=envs, rivals="enfold,raw", steps=512, flags=SHORT)
        for case in (HEADLINE[0], HEADLINE[1], HEADLINE[4])
        for envs in (1024, 10240, 102400)
    ],
}

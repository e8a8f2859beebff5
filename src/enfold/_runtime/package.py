"""What an exported package offers: `make` and `make_vec`, from the file that holds its kernels."""

import dataclasses
import functools
import importlib
import importlib.resources
import numbers
import pickle
from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode, VectorEnv

from .actions import ActionReader
from .kernels import Kernel, KernelBatch
from .limits import check_room, host_memory
from .runner import Runner
from .single import SingleEnv
from .trees import Tree, leaves_by_path
from .vector import BatchEnv, read_mode

FILE = "kernels.pickle"
NO_LIMIT = 2**31 - 1


@dataclasses.dataclass
class Contents:
    """What that file holds.

    Attributes:
        cpu: The processor that the code is for.
        features: The instructions that it needs, in LLVM's words.
        agents: How many there are, each with a row of its own; 0 if the environment has one.
        kernels: The starts, and the step of each auto-reset mode under the mode's value. Their one
            parameter is a time limit.
    """

    cpu: str
    features: list[str]
    bounds: dict[str, Tree]
    agents: int
    kernels: dict[str, Kernel]


class Package:
    """The exported package called `name`. Making one registers `name-v0` with Gymnasium."""

    def __init__(self, name: str) -> None:
        self.name = name
        gymnasium.register(f"{name}-v0", f"{name}:make", vector_entry_point=f"{name}:make_vec")

    def make(self, render_mode: None = None) -> gymnasium.Env:
        """Return one instance, which takes and gives NumPy arrays. It cannot render."""
        _check_render_mode(render_mode)
        if agents := _open(self.name)[0].agents:
            raise ValueError(
                f"{self.name} has {agents} agents. Write {self.name}.make_vec(1), which shows each "
                "agent as a row."
            )
        return SingleEnv(_PackageRunner(self.name, (), "Disabled", NO_LIMIT))

    def make_vec(
        self,
        num_envs: int,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        arrays: str = "numpy",
        render_mode: None = None,
        max_episode_steps: int | None = None,
    ) -> VectorEnv:
        """Return a batch. Instance `i` plays what `make()` plays from the seed `seed + i`.

        Args:
            num_envs: The number of instances. With several agents, each agent is a row.
            autoreset_mode: Any `AutoresetMode`, or its value.
            arrays: "numpy", or "torch" for tensors.
            render_mode: Only None, since a package cannot render.
            max_episode_steps: A time limit, which applies beside the environment's own.
        """
        _check_render_mode(render_mode)
        limit = NO_LIMIT if max_episode_steps in (None, -1) else max_episode_steps
        shape, limit = (_count("num_envs", num_envs),), _count("max_episode_steps", limit)
        if arrays not in ("numpy", "torch"):
            raise ValueError(f"arrays must be 'numpy' or 'torch', got {arrays!r}.")
        mode = read_mode(autoreset_mode)
        return BatchEnv(_PackageRunner(self.name, shape, mode.value, limit), mode, arrays)

    def try_out(self) -> None:
        """Link every kernel and, if this processor has their instructions, step in every mode."""
        contents, machine = _open(self.name)
        for kernel in contents.kernels.values():
            machine.load(kernel.code.files, "instances")
        for mode in () if _lacking(contents, machine) else AutoresetMode:
            envs = self.make_vec(1, mode)
            envs.reset(seed=0)
            envs.step(envs.action_space.sample())


def _count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, got {value!r}.")
    return int(value)


def _check_render_mode(render_mode: object) -> None:
    # On a TypeError, Stable-Baselines3's make_vec_env tries again without a render mode.
    if render_mode is not None:
        raise TypeError(
            f"An exported package cannot render, so it has no render_mode {render_mode!r}. Use "
            "None, or draw with enfold's own to_env."
        )


class _PackageRunner(Runner):
    def build(self, *options: Any) -> tuple[KernelBatch, dict[str, Tree], ActionReader]:
        name, shape, mode, limit = options
        contents, machine = _open(name)
        if lacking := _lacking(contents, machine):
            raise RuntimeError(
                f"{name} holds machine code for {contents.cpu}, but this processor lacks "
                f"{', '.join(lacking)}. Export it again, on this machine or with a lower --cpu."
            )
        step, rows = contents.kernels[mode], contents.agents or 1
        needed = sum(row.size for row in step.inputs["state"])
        needed += rows * sum(row.size for row in leaves_by_path(step.results).values())
        needed *= 2 * max(shape, default=1)
        check_room(needed, host_memory(), "The batch", "Use fewer instances.")
        starts = {key: x for key, x in contents.kernels.items() if key in ("init", "start")}
        limit, self.metadata = min(limit, NO_LIMIT), {"render_modes": []}
        batch = KernelBatch(starts | {"step": step}, shape, rows, [limit], machine.load)
        return batch, contents.bounds, ActionReader(contents.bounds["action"], shape, rows)


class _Unpickler(pickle.Unpickler):
    """The file names this package's classes as they are named in enfold."""

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(module.replace("enfold._runtime", str(__package__), 1), name)


@functools.cache
def _open(name: str) -> tuple[Contents, Any]:
    """The contents, and the package's copy of the module that loads machine code."""
    with importlib.resources.files(name).joinpath(FILE).open("rb") as file:
        return _Unpickler(file).load(), importlib.import_module(f"{name}._machine")


def _lacking(contents: Contents, machine: Any) -> list[str]:
    present = machine.host().features.split(",")
    return [x[1:] for x in contents.features if x not in present]

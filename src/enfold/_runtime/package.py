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
from .kernels import KernelBatch, Plan, Program, Row
from .limits import check_room, host_memory
from .single import SingleEnv
from .stepper import Stepper
from .trees import Tree, leaves_by_path
from .vector import BatchEnv, read_mode

FILE = "kernels.pickle"


@dataclasses.dataclass
class Contents:
    """What that file holds.

    Attributes:
        cpu: The processor that the code is for.
        features: The instructions that it needs, in LLVM's words.
        state: Its last array says who waits for a reset, in next-step mode.
        programs: "init", "restart", and the step of each auto-reset mode under the mode's value.
    """

    cpu: str
    features: list[str]
    bounds: dict[str, Tree]
    state: list[Row]
    action: list[Row]
    programs: dict[str, Program]


class Package:
    """The exported package called `name`. Making one registers `name-v0` with Gymnasium."""

    def __init__(self, name: str) -> None:
        self.name = name
        gymnasium.register(f"{name}-v0", f"{name}:make", vector_entry_point=f"{name}:make_vec")

    def make(self, render_mode: None = None) -> gymnasium.Env:
        """Return one instance, which takes and gives NumPy arrays. It cannot render."""
        _check_render_mode(render_mode)
        return SingleEnv(_Stepper(self.name, (), "Disabled"))

    def make_vec(
        self,
        num_envs: int,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        arrays: str = "numpy",
        render_mode: None = None,
    ) -> VectorEnv:
        """Return a batch. Instance `i` plays what `make()` plays from the seed `seed + i`.

        Args:
            num_envs: The number of instances.
            autoreset_mode: Any `AutoresetMode`, or its value.
            arrays: "numpy", or "torch" for tensors.
            render_mode: Only None, since a package cannot render.
        """
        _check_render_mode(render_mode)
        if isinstance(num_envs, bool) or not isinstance(num_envs, numbers.Integral) or num_envs < 1:
            raise ValueError(f"num_envs must be a positive integer, got {num_envs!r}.")
        if arrays not in ("numpy", "torch"):
            raise ValueError(f"arrays must be 'numpy' or 'torch', got {arrays!r}.")
        mode = read_mode(autoreset_mode)
        return BatchEnv(_Stepper(self.name, (int(num_envs),), mode.value), mode, arrays)


def _check_render_mode(render_mode: object) -> None:
    # On a TypeError, Stable-Baselines3's make_vec_env tries again without a render mode.
    if render_mode is not None:
        raise TypeError(
            f"An exported package cannot render, so it has no render_mode {render_mode!r}. Use "
            "None, or draw with enfold's own to_env."
        )


class _Stepper(Stepper):
    def __init__(self, name: str, batch_shape: tuple[int, ...], mode: str) -> None:
        self._options, self.metadata = (name, batch_shape, mode), {"render_modes": []}
        self.build()

    def build(self) -> None:
        name, self.batch_shape, mode = self._options
        contents, machine = _open(name)
        programs = contents.programs | {"step": contents.programs[mode]}
        rows = [*contents.state, *leaves_by_path(programs["step"].results).values()]
        needed = 2 * sum(row.size for row in rows) * max(self.batch_shape, default=1)
        check_room(needed, host_memory(), "The batch", "Use fewer instances.")
        plan = Plan(contents.state, contents.action, programs["init"].results, programs.__getitem__)
        self.batch = KernelBatch(plan, self.batch_shape, machine.load)
        self.bounds = contents.bounds
        self.read_action = ActionReader(self.bounds["action"], self.batch_shape)


class _Unpickler(pickle.Unpickler):
    """The file names this package's classes as they are named in enfold."""

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(module.replace("enfold._runtime", str(__package__), 1), name)


@functools.cache
def _open(name: str) -> tuple[Contents, Any]:
    """The contents, and the package's copy of the module that loads machine code."""
    machine = importlib.import_module(f"{name}._machine")
    with importlib.resources.files(name).joinpath(FILE).open("rb") as file:
        contents = _Unpickler(file).load()
    present = machine.host().features.split(",")
    if lacking := [x[1:] for x in contents.features if x not in present]:
        raise RuntimeError(
            f"{name} holds machine code for {contents.cpu}, but this processor lacks "
            f"{', '.join(lacking)}. Export it again, on this machine or with a lower --cpu."
        )
    return contents, machine

"""A batch as a `gymnasium.vector.VectorEnv`."""

from typing import Any, Literal

import jax
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from enfold._base import PyTree, needs_package
from enfold._runtime.vector import BatchEnv, read_mode
from enfold.bridges._stateful.runner import HasRunner, StackRunner, count_instances
from enfold.core import Environment


def to_vector_env(
    env: Environment,
    num_envs: int | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    arrays: Literal["numpy", "jax", "torch"] = "numpy",
    *,
    render_mode: str | None = None,
) -> VectorEnv:
    """Return a `VectorEnv` that makes one compiled call a step, and resets only what ended.

    Instance `i` plays the episodes that `to_env(env)` plays from the seed `seed + i`. Under
    `StackAgentsWrapper`, each agent is a row, game by game, and `infos["alive"]` marks the living.

    Args:
        env: One instance, or a batch with one axis; with one agent, or stacked agents.
        num_envs: The number of instances. A batch may leave it out.
        autoreset_mode: Any `AutoresetMode`, or its value.
        arrays: Whether results are NumPy arrays, stay on JAX's device, or are PyTorch's tensors.
        render_mode: "rgb_array" or None.

    Returns:
        The `VectorEnv`.
    """
    num_envs = count_instances(env, num_envs, "to_vector_env")
    if arrays not in ("numpy", "jax", "torch"):
        raise ValueError(f"arrays must be 'numpy', 'jax' or 'torch', got {arrays!r}.")
    if arrays == "torch":
        with needs_package('arrays="torch"', extra="torch"):
            import torch  # noqa: F401
    return EnfoldVectorEnv(env, num_envs, read_mode(autoreset_mode), arrays, render_mode)


class EnfoldVectorEnv(HasRunner, BatchEnv, VectorEnv):  # skrl looks at the direct bases.
    """What `to_vector_env` returns."""

    def __init__(
        self,
        env: Environment,
        num_envs: int,
        mode: AutoresetMode,
        arrays: str,
        render_mode: str | None,
    ) -> None:
        self._for_host = arrays != "jax"
        runner = StackRunner(
            env, render_mode, num_envs, mode.value, self._for_host, "to_vector_env"
        )
        super().__init__(runner, mode, arrays)
        self.render_mode = render_mode

    def _keep_finals(self, rows: list[PyTree], info: PyTree) -> tuple[list[PyTree], PyTree]:
        return super()._keep_finals(rows, info) if self._for_host else (jax.device_put(rows), info)

    def render(self) -> tuple[Any, ...] | None:
        frames = self._frames(self.num_envs)
        return tuple(frames) if frames else None

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """For each instance, `render`, or an attribute or method of the enfold environment."""
        if name == "render":
            return self.render() or (None,) * self.num_envs
        if name in ("init", "reset", "step"):
            raise ValueError(f"The instances {name} together. Use this bridge's reset or step.")
        own = f"single_{name}" if name in ("observation_space", "action_space") else name
        is_own = own != name or name in ("render_mode", "metadata", "spec")
        value = getattr(self, own) if is_own else getattr(self._runner.env, name)
        return tuple(value(*args, **kwargs) if callable(value) else value for _ in self._all)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """As `call`, with no arguments."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Change a parameter, to one value or a list of equal ones. The step compiles again."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs or not all(np.array_equal(x, values[0]) for x in values):
            raise ValueError(
                f"The instances share their parameters, so give one value or {self.num_envs} equal "
                "ones. For parameters that differ, pass a VmapEnvsWrapper to to_vector_env."
            )
        self._runner.replace(**{name: values[0]})

    def close_extras(self, **kwargs: Any) -> None:
        if hasattr(self, "_runner"):
            self._runner.env.close()

"""Any Gymnasium vector environment as an `Engine`, whichever mode it resets in."""

from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from enfold._base import PyTree
from enfold.adapters._shared.action_names import named_actions
from enfold.adapters._shared.gymnasium_spaces import arrange, from_gymnasium
from enfold.adapters.host.infos import fill, layout_of, merged, with_rows
from enfold.adapters.host.partial_resets import reset_some
from enfold.spaces import flatten_space


class VectorEngine:
    """Restarts an instance as soon as it ends, so that no step is spent on a reset.

    `probe` is a like environment that may be stepped, to see which numbers its infos hold.
    """

    def __init__(self, env: Any, probe: Any, max_steps: int | None = None) -> None:
        self.env, self.size, self.max_steps = env, env.num_envs, max_steps
        self._observed, self._acted = env.single_observation_space, env.single_action_space
        self.observation_space, self.action_space = map(
            from_gymnasium, (self._observed, self._acted)
        )
        self.metadata = {name: x for name, x in env.metadata.items() if name.startswith("render_")}
        first = getattr(env.unwrapped, "envs", [env])[0]
        self.metadata |= named_actions(first, lambda: self.action_space)
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self.mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self.extras: dict[str, PyTree] = {}
        if probe is not None:
            self.find_extras(probe)

    def find_extras(self, probe: Any) -> None:
        """Take a step in a like environment, and note the arrays of numbers in its info."""

        def nearest_zero(space: Any) -> np.ndarray:
            return np.clip(np.zeros((probe.num_envs, *space.shape)), space.low, space.high)

        probe.reset(**{} if hasattr(probe, "all_env_ids") else {"seed": 0})
        leaves, structure = flatten_space(self.action_space)
        action = structure.unflatten(map(nearest_zero, leaves))
        *_, info = probe.step(arrange(self._acted, action, to_host=True))
        found = layout_of({**info, **info.get("final_info", {})})
        if isinstance(self._acted, spaces.Discrete) and "action_mask" in found:
            self.extras["action_mask"] = jax.ShapeDtypeStruct(found.pop("action_mask").shape, bool)
        self.extras["suite"] = found

    def reset(self, seeds: np.ndarray) -> dict[str, PyTree]:
        return self.seen(*self.seed(seeds))

    def seed(self, seeds: np.ndarray) -> tuple[Any, dict[str, Any]]:
        """The engine's own reset. Not every engine takes a list of seeds."""
        takes_list = isinstance(
            self.env.unwrapped, gymnasium.vector.SyncVectorEnv | gymnasium.vector.AsyncVectorEnv
        )
        return self.env.reset(
            seed=seeds.tolist() if takes_list and not in_a_row(seeds) else int(seeds[0])
        )

    def seen(self, obs: Any, info: dict[str, Any]) -> dict[str, PyTree]:
        """What the agent sees."""
        seen = {"obs": arrange(self._observed, obs, to_host=False)}
        return seen | {"action_mask": info["action_mask"]} if "action_mask" in self.extras else seen

    def step(self, action: PyTree) -> tuple[dict[str, PyTree], dict[str, PyTree]]:
        action = arrange(self._acted, action, to_host=True)
        obs, reward, terminated, truncated, info = self.advance(action)
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        ended, last = terminated | truncated, self.seen(obs, info)
        fields = {
            "reward": np.array(reward),
            "terminated": terminated,
            "truncated": truncated & ~terminated,
        }
        first, rows = last, np.flatnonzero(ended)
        if rows.size and self.mode is AutoresetMode.SAME_STEP:
            finals = (arrange(self._observed, info["final_obs"][i], to_host=False) for i in rows)
            info = merged(info, info.get("final_info", {}), ended)
            last = self.seen(obs, info) | {
                "obs": with_rows(last["obs"], rows, jax.tree.map(lambda *x: np.stack(x), *finals))
            }
        if "suite" in self.extras:
            fields["suite"] = fill(self.extras["suite"], info, self.size)
        if rows.size and self.mode is not AutoresetMode.SAME_STEP:
            last = jax.tree.map(np.array, last)
            first = self.restart(ended, action, last)
        return fields | last, first

    def advance(self, action: Any) -> tuple[Any, ...]:
        """The engine's own step."""
        return self.env.step(action)

    def restart(self, ended: np.ndarray, action: Any, last: dict[str, PyTree]) -> dict[str, PyTree]:
        """Start the next episode of the instances that ended, and give what all then see."""
        fresh, rows = self.seen(*reset_some(self.env, ended)), np.flatnonzero(ended)
        return with_rows(last, rows, jax.tree.map(lambda x: x[rows], fresh))

    def render(self, index: int) -> np.ndarray:
        if getattr(self.env, "render_mode", None) != "rgb_array":
            raise NotImplementedError(
                "The environment draws nothing. Make it with render_mode='rgb_array'."
            )
        own = getattr(self.env, "envs", None)
        return own[index].render() if own else self.env.render()[index]

    def close(self) -> None:
        self.env.close()


def in_a_row(seeds: np.ndarray) -> bool:
    """Whether these are the seeds that an engine makes of the first."""
    return bool(np.all(np.diff(seeds.astype(int)) == 1))

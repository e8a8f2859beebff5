"""Which key is which action. Keys have Tk's names, in lower case."""

import re
import string
from collections.abc import Sequence, Set
from typing import Any

import jax
import numpy as np

from enfold._base import PyTree
from enfold.spaces import Continuous, Discrete, Space, flatten_space
from enfold.spaces.composite import allowed_parts

# An action of such a name gets this key. Atari's, such as UPLEFTFIRE, get several keys together.
_BY_NAME = {
    **dict.fromkeys(["turn_counterclockwise", "rotate_ccw", "turn_left"], "left"),
    **dict.fromkeys(["turn_clockwise", "rotate_cw", "turn_right"], "right"),
    **dict.fromkeys(["forward", "move_forward"], "up"),
    **dict.fromkeys(["do", "interact", "toggle"], "space"),
}
_JOYSTICK = re.compile("(up|down)?(left|right)?(fire)?")
_SIGNS = {"comma": ",", "period": ".", "minus": "-", "plus": "+", "space": " "}
_SPARE = (*string.ascii_lowercase, *string.digits, "comma", "period", "minus")
# For each entry of a continuous action, the key that lowers it and the key that raises it.
_PAIRS = (
    ("left", "right"),
    ("down", "up"),
    *zip("asdfghjklzxcvbnm", "qwertyuio1234567", strict=True),
)
_MOST_LISTED = 48


class Controls:
    """Typed numbers, which can spell any action: one for each entry, in the order of the space."""

    idle: PyTree = None  # the action while no key is held, if there is one

    def __init__(self, space: Space) -> None:
        self.space, self._typed = space, ""

    def legend(self, mask: PyTree) -> list[str]:
        """Lines that say what the keys do."""
        count = sum(np.size(leaf.low) for leaf in flatten_space(self.space)[0])
        lines = [f"Type {count} number{'s' * (count > 1)}, then Enter:", f"> {self._typed}_", ""]
        space = self.space
        if not (mask is not None and isinstance(space, Discrete)) or (
            space.shape and not space.mask_is_joint(mask.shape)
        ):
            return [*lines, f"The action is {space!r}"]
        legal = np.argwhere(mask) + space.low
        listed = ["\N{NO-BREAK SPACE}".join(map(str, action)) for action in legal[:_MOST_LISTED]]
        return [*lines, "Legal: " + ", ".join(listed + ["..."] * (len(legal) > _MOST_LISTED))]

    def press(self, key: str, held: Set[str]) -> PyTree:
        """The action that this key completes, or None. A `ValueError` says why there is none."""
        if key == "backspace":
            self._typed = self._typed[:-1]
        elif key == "return" and self._typed:
            typed, self._typed = self._typed, ""
            return self._read(typed)
        elif key != "return" and "_" not in key:  # as shift_l and num_lock have
            # Any other key is shown, or else 1/2 would be taken for 12.
            self._typed += _SIGNS.get(key, key if len(key) == 1 else "?")
        return None

    def hold(self, held: Set[str]) -> PyTree:
        """The action while these keys are down, in real time."""
        return self.idle

    def _read(self, typed: str) -> PyTree:
        leaves, structure = flatten_space(self.space)
        ends = np.cumsum([np.size(leaf.low) for leaf in leaves])
        try:
            numbers = np.array(typed.replace(",", " ").split(), float).reshape(ends[-1])
        except ValueError:
            raise ValueError(
                f"{typed} is not {ends[-1]} number{'s' * int(ends[-1] > 1)}."
            ) from None
        parts = zip(np.split(numbers, ends[:-1]), leaves, strict=True)
        action = structure.unflatten([x.reshape(leaf.shape) for x, leaf in parts])
        if not self.space.contains(action):
            raise ValueError(f"{typed} is outside the action space.")
        return jax.tree.map(lambda x, like: x.astype(like.dtype), action, self.space.template)

    def allows(self, action: PyTree, mask: PyTree) -> bool:
        """Whether the mask, if there is one, lets the agent take this action."""
        return all(jax.tree.leaves(allowed_parts(self.space, action, mask)))


class _Buttons(Controls):
    """A key, or a few keys together, for each value of one discrete action."""

    space: Discrete

    def __init__(
        self, space: Discrete, names: Sequence[str], chords: list[tuple[str, ...]], idle: Any
    ) -> None:
        super().__init__(space)
        self._names, self._chords = names, chords
        self.idle = None if idle is None else space.dtype.type(idle)

    def legend(self, mask: PyTree) -> list[str]:
        keys = ["+".join(map(_label, chord)) for chord in self._chords]
        width, legal = max(map(len, keys)), [True] * len(keys) if mask is None else mask
        rows = zip(keys, self._names, legal, strict=True)
        return [f"{key:<{width}}  {name}{'' if ok else ' (illegal)'}" for key, name, ok in rows]

    def press(self, key: str, held: Set[str]) -> PyTree:
        return self._longest([x for x in self._chords if key in x and set(x) <= {key, *held}])

    def hold(self, held: Set[str]) -> PyTree:
        action = self._longest([x for x in self._chords if set(x) <= held])
        return self.idle if action is None else action

    def _longest(self, chords: list[tuple[str, ...]]) -> Any:
        if not chords:
            return None
        return self.space.dtype.type(int(self.space.low) + self._chords.index(max(chords, key=len)))


class _Levers(Controls):
    """Two keys for each entry of a continuous action, which push it to its bounds."""

    space: Continuous

    def __init__(self, space: Continuous, names: Sequence[str]) -> None:
        super().__init__(space)
        self._names, self.idle = names, np.clip(0, space.low, space.high).astype(space.dtype)
        ends = ((space.low, self.idle - 1), (space.high, self.idle + 1))
        self._ends = [np.where(np.isfinite(bound), bound, near).ravel() for bound, near in ends]

    def legend(self, mask: PyTree) -> list[str]:
        rows = zip(_PAIRS, self._names, *self._ends, strict=False)
        return [
            f"{'/'.join(map(_label, keys)):<10}  {name} = {low:g}/{high:g}"
            for keys, name, low, high in rows
        ]

    def press(self, key: str, held: Set[str]) -> PyTree:
        is_ours = key == "space" or any(key in pair for pair in _PAIRS[: len(self._names)])
        return self.hold({key, *held}) if is_ours else None

    def hold(self, held: Set[str]) -> PyTree:
        lower, higher = np.array([[key in held for key in x] for x in _PAIRS[: len(self._names)]]).T
        action = np.select([lower & ~higher, higher & ~lower], self._ends, np.ravel(self.idle))
        return action.reshape(self.space.shape).astype(self.space.dtype)


def controls_for(space: Space, names: Sequence[str] | None, idle: Any) -> Controls:
    """Keys where there are enough of them, and else typed numbers."""
    if isinstance(space, Continuous) and 0 < (size := np.size(space.low)) <= len(_PAIRS):
        return _Levers(space, _checked(names, size) or [f"entry {i}" for i in range(size)])
    if isinstance(space, Discrete) and not space.shape and space.n <= len(_SPARE) + 5:
        first, count = int(space.low), int(space.n)
        names = _checked(names, count) or [f"action {first + i}" for i in range(count)]
        if chords := _chords(names, first):
            return _Buttons(space, names, chords, idle)
    return Controls(space)


def _checked(names: Sequence[str] | None, count: int) -> list[str] | None:
    if names is not None and len(names) != count:
        raise ValueError(
            f'metadata["action_names"] has {len(names)} names, but the action space needs {count}.'
        )
    return None if names is None else list(map(str, names))


def _chords(names: Sequence[str], first: int) -> list[tuple[str, ...]] | None:
    """Arrows and the space bar go by name; then an action's own digit; then any spare key."""
    chords: dict[int, tuple[str, ...]] = {}
    for i, name in enumerate(name.lower() for name in names):
        match = _JOYSTICK.fullmatch(name)
        words = filter(None, match.groups() if match else [_BY_NAME.get(name)])
        chord = tuple(word.replace("fire", "space") for word in words)
        if chord and chord not in chords.values():
            chords[i] = chord
    rest = [i for i in range(len(names)) if i not in chords]
    chords |= {i: (str(first + i),) for i in rest if 0 <= first + i <= 9}
    spare = [(key,) for key in _SPARE if (key,) not in chords.values()]
    chords |= dict(zip([i for i in rest if i not in chords], spare, strict=False))
    return [chords[i] for i in range(len(names))] if len(chords) == len(names) else None


def _label(key: str) -> str:
    return _SIGNS.get(key, "").strip() or key.capitalize()

"""A person at the keyboard plays an environment: `enfold play`."""

import itertools
import textwrap
from collections.abc import Sequence, Set
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree
from enfold.cli._keys import Controls, controls_for
from enfold.core import Environment, Info, State, call
from enfold.core.agents import is_per_agent
from enfold.tools.policies import random_action
from enfold.tools.window import Window

_FPS, _POLL_SECONDS = 10, 0.02
_COLUMNS, _ROWS = 44, 22  # of the text; a longer list of keys goes on in a second column


class Game:
    """The episodes that a person plays. In a batch, all instances act alike and the first is shown.

    A "seat" is an agent's name, or None where there is one agent. The agents that the person does
    not play take random legal actions.
    """

    def __init__(self, env: Environment, seed: int, agent: str | None, waits: bool) -> None:
        space = env.action_space.unbatched
        agents = env.agents if is_per_agent(space.template, env.agents) else ()
        if agent is not None and agent not in agents:
            remedy = f"The agents are {', '.join(agents)}." if agents else "Leave out --agent."
            raise ValueError(f"There is no agent {agent!r} to play. {remedy}")
        seats: Sequence[Any] = [agent] if agent else agents if env.turn_based else agents[:1]
        names, idle = (env.metadata.get(name) for name in ("action_names", "idle_action"))
        self._controls: dict[str | None, Controls] = {
            seat: controls_for(_part(space, seat), names, idle) for seat in seats or [None]
        }
        can_idle = all(controls.idle is not None for controls in self._controls.values())
        self._real_time = can_idle and not (waits or env.turn_based)
        self._env, self._key, self._index = env, jax.random.key(seed), (0,) * len(env.batch_shape)
        self._init = jax.jit(lambda key: call(env, "init", key))
        self._step = jax.jit(self._traced_step)
        self._reset = jax.jit(lambda key, state: call(env, "reset", key, state))
        self.finished: list[str] = []
        self._starts, self._draws = 0, True
        # A mistake in the environment shows here, before a window opens.
        first = self._init.eval_shape(self._key)
        self._traced = self._step.trace(self._key, *first, *self._choice(None))

    def start(self) -> None:
        """Begin the first episode. The step is compiled now, so that no key waits for that."""
        self._begin(*self._init(self._start_key()))
        self._traced.lower().compile()

    def _restart(self) -> None:
        key, keeps_state = self._start_key(), self._env.traits.keeps_state
        self._begin(*(self._reset(key, self._state) if keeps_state else self._init(key)))

    def _start_key(self) -> Key:
        """The first episode is `env.init(jax.random.key(seed))`."""
        return jax.random.fold_in(self._key, self._starts) if self._starts else self._key

    def _begin(self, state: State, info: Info) -> None:
        self._starts += 1
        self._policy_key = jax.random.fold_in(self._key, 2**32 - self._starts)
        self._steps, self._has_begun, self._note = 0, False, ""
        self._see(state, info)
        self._return = jax.tree.map(lambda x: np.zeros_like(x, float), self._seen.reward)

    def _see(self, state: State, info: Info) -> None:
        self._state, self._info = state, info
        self._seen = jax.tree.map(lambda x: np.asarray(x)[self._index], _shown(info))
        # After an auto-reset, the state is the next episode's.
        self._is_drawn = bool(self._seen.done) and self._env.traits.auto_resets

    def _traced_step(self, key: Key, state: State, info: Info, own: Any, uses: Any) -> Any:
        key, now = jax.random.split(key)
        action = random_action(self._env, now, info.get("action_mask"))
        for seat, mine, is_used in zip(self._controls, own, uses, strict=True):
            part = jax.tree.map(
                lambda a, b, c=is_used: jnp.where(c, a, b), mine, _part(action, seat)
            )
            action = part if seat is None else {**action, seat: part}
        return key, *call(self._env, "step", state, action)

    def _choice(self, action: PyTree) -> tuple[list[PyTree], list[Any]]:
        """An action for each seat, and whether it stands in place of a random one."""
        uses = [action is not None and x is self._mover for x in self._controls.values()]
        blanks = [x.space.template for x in self._controls.values()]
        blanks = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), blanks)
        own = [action if used else blank for used, blank in zip(uses, blanks, strict=True)]
        return own, list(map(np.bool_, uses))

    @property
    def _seats_to_move(self) -> list[str | None]:
        active = self._seen.get("active")
        return [x for x in self._controls if x is None or active is None or active[x]]

    @property
    def _mover(self) -> Controls | None:
        """The controls of the person's agent that is to move, if any is."""
        return next((self._controls[seat] for seat in self._seats_to_move), None)

    @property
    def _mask(self) -> PyTree:
        mask = self._seen.get("action_mask")
        return None if mask is None else _part(mask, self._seats_to_move[0])

    @property
    def is_running(self) -> bool:
        """Whether the next step comes with no key: in real time, or on another agent's turn."""
        return not self._seen.done and (
            self._mover is None or (self._real_time and self._has_begun)
        )

    def advance(self, pressed: Sequence[str], held: Set[str]) -> None:
        """Take the keys that came since the last call, and make the steps that are due."""
        was_running = self.is_running
        for key in pressed:
            self._note = ""
            if key == "f5" or (key == "return" and self._seen.done):
                self._restart()
            elif self._real_time:
                self._has_begun = True
            elif not self._seen.done:
                self._press(key, held)
        if was_running and self.is_running:
            mover = self._mover
            action = None if mover is None or "tab" in held else mover.hold({*pressed, *held})
            is_legal = mover is None or action is None or mover.allows(action, self._mask)
            self._act(action if is_legal or mover is None else mover.idle)

    def _press(self, key: str, held: Set[str]) -> None:
        while self._mover is None and not self._seen.done:  # The key is for the person's next turn.
            self._act(None)
        if (mover := self._mover) is None or self._seen.done:
            return
        if key == "tab":
            return self._act(None)
        try:
            action = mover.press(key, held)
        except ValueError as error:
            self._note, action = str(error), None
        if action is not None and mover.allows(action, self._mask):
            self._act(action)
        elif action is not None:
            self._note = "That action is illegal now."

    def _act(self, action: PyTree) -> None:
        args = self._policy_key, self._state, self._info, *self._choice(action)
        self._policy_key, state, info = self._step(*args)
        self._see(state, info)
        self._steps += 1
        self._return = jax.tree.map(np.add, self._return, self._seen.reward)
        if self._seen.done:
            self.finished.append(
                f"episode {self._starts}: {self._ending} after {self._steps:,} steps, "
                f"return {', '.join(_figures(self._return))}"
            )

    @property
    def _ending(self) -> str:
        return "terminated" if self._seen.terminated else "truncated"

    @property
    def progress(self) -> str:
        """The episode and the step."""
        return f"episode {self._starts}, step {self._steps:,}"

    def frame(self) -> np.ndarray | None:
        """The picture, unless there is none or it has not changed."""
        if self._is_drawn or not self._draws:
            return None
        self._is_drawn = True
        try:
            return np.asarray(self._env.render(self._state, *self._index))
        except NotImplementedError:
            self._draws = False
            return None

    def text(self) -> str:
        """The score, what to do next, and the keys. With no renderer, the observation too."""
        lines, mover = [self.progress, ""], self._mover
        for label, values in (("reward", self._seen.reward), ("return", self._return)):
            own = values if None in self._controls else {x: values[x] for x in self._controls}
            lines += [f"{'' if i else label:<8}{x}" for i, x in enumerate(_figures(own))]
        lines += ["", self._note or self._prompt(), ""]
        if mover is not None and not self._seen.done:
            lines += _in_columns(_wrapped(mover.legend(self._mask)))
        lines += ["", "Tab  a random action", "F5   a new episode", "Esc  quit"]
        if not self._draws:
            seat = next(iter(self._seats_to_move or self._controls))
            with np.printoptions(precision=3, suppress=True, threshold=200, linewidth=2 * _COLUMNS):
                shown = str(_part(self._seen.obs, seat)).splitlines()[:_ROWS]
            lines += ["", "There is no renderer. The observation is", *shown]
        return "\n".join(line.ljust(_COLUMNS) for line in lines)

    def _prompt(self) -> str:
        if self._seen.done:
            return f"The episode is {self._ending}. Press Enter."
        if not self._seats_to_move:
            return "The others move."
        if self._real_time and not self._has_begun:
            return "Press a key to start the clock."
        seat = self._seats_to_move[0]
        return "Your move." if seat is None else f"Your move, as {seat}."


def play_in(window: Window, game: Game, name: str, fps: float | None) -> None:
    """Show the game and hand it the keys, until the person quits."""
    has_changed = True
    while window.is_open:
        if has_changed:
            window.show(f"{name}: {game.progress}", game.frame(), game.text())
        has_changed = game.is_running
        pressed = window.wait(1 / (fps or _FPS) if game.is_running else _POLL_SECONDS)
        keys = list(itertools.takewhile(lambda key: key != "escape", pressed))
        game.advance(keys, window.held)
        has_changed |= bool(keys)
        if keys != pressed:
            return


def _part(value: Any, seat: str | None) -> Any:
    return value if seat is None else value[seat]


def _shown(info: Info) -> Info:
    """The fields that the host reads."""
    known = {name: info.get(name) for name in ("action_mask", "active")}
    extras = {name: value for name, value in known.items() if value is not None}
    return Info(info.obs, info.reward, info.terminated, info.truncated, **extras)


def _figures(values: PyTree) -> list[str]:
    """A line for each reward, with its agent's name if it has one."""
    return [
        " ".join(
            [jax.tree_util.keystr(path, simple=True), *map("{:.4g}".format, np.ravel(x))]
        ).strip()
        for path, x in jax.tree.leaves_with_path(values)
    ]


def _wrapped(lines: list[str]) -> list[str]:
    return [part for line in lines for part in textwrap.wrap(line, _COLUMNS) or [""]]


def _in_columns(lines: list[str]) -> list[str]:
    width = max(map(len, lines[:_ROWS])) + 3
    pairs = itertools.zip_longest(lines[:_ROWS], lines[_ROWS : 2 * _ROWS], fillvalue="")
    return [f"{left:<{width}}{right}" for left, right in pairs]

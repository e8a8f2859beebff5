"""Where an adapter keeps its time limit: in the suite's parameters, or in a field of its own."""

from typing import Any, ClassVar, Self

import jax
import numpy as np

from enfold._base import PyTree, check_count, is_default, is_traced
from enfold.adapters._shared.base import NO_LIMIT, SuiteAdapter, refuse_no_limit
from enfold.adapters._shared.options import with_fields
from enfold.adapters._shared.spaces import convert_space
from enfold.spaces import Space
from enfold.struct import assign, copy_with


class ParamsAdapter(SuiteAdapter):
    """An adapter whose suite has the limit among its parameters, and gymnax's `action_space`."""

    _limit_name: ClassVar[str] = "max_steps_in_episode"
    _no_limit: ClassVar[int] = NO_LIMIT  # what the suite is given for None

    @property
    def max_steps(self) -> Any:
        return getattr(self.env_params, self._limit_name, None)

    @property
    def action_space(self) -> Space:
        with jax.ensure_compile_time_eval():
            return convert_space(self.suite_env.action_space(self._params))

    @property
    def _params(self) -> PyTree:
        return self._with_limit(self._no_limit) if self.max_steps is None else self.env_params

    def _with_limit(self, limit: Any) -> PyTree:
        if not hasattr(self.env_params, self._limit_name):
            return self.env_params
        return with_fields(self.env_params, **{self._limit_name: limit})


class LimitedAdapter(SuiteAdapter):
    """An adapter with a field for the limit.

    Attributes:
        max_steps: The time limit, or None. By default it is the suite's own.
    """

    max_steps: Any = "default"

    # Whether a limit that is built into the task may be undercut.
    _may_shorten: ClassVar[bool] = False

    def __post_init__(self) -> None:
        given = self.max_steps
        if is_default(given):
            assign(self, max_steps=self._own_limit())
        if self.max_steps is not None:
            check_count("max_steps", self.max_steps, traceable=True)
        if is_default(given) or not (reason := self._limit_in_task()):
            return
        if given is None:
            refuse_no_limit(self._name, reason)
        own = self._own_limit()
        if is_traced((given, own)) or np.any(given > own if self._may_shorten else given != own):
            shown = "traced" if is_traced(given) else given
            raise ValueError(
                f"The time limit of {self._name} {reason}, so it is fixed at {own} when the "
                f"environment is built, and max_steps cannot be {shown}. "
                "Build it with another limit, or shorten its episodes with a TruncationWrapper."
            )

    def replace(self, **changes: Any) -> Self:
        if "max_steps" in changes or not is_traced((self.max_steps, self.env_params)):
            return super().replace(**changes)
        # The limit was checked before it became traced.
        return copy_with(super().replace(**changes, max_steps="default"), max_steps=self.max_steps)

    def _own_limit(self) -> Any:
        """The number of steps that the suite allows an episode, or None."""
        return None

    def _limit_in_task(self) -> str | None:
        """If the suite's object has its limit built in, why: it completes "its time limit ..."."""
        return None

    @property
    def _name(self) -> str:
        return self.id or type(self.suite_env).__name__

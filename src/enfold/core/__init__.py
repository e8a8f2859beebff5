"""The contract: what to read to write an environment or a wrapper."""

from enfold.core.conforming import conform
from enfold.core.environment import Environment, Result, State, Traits, call, check_environment
from enfold.core.info import Info
from enfold.core.state import AutoResetState, Fresh, HookState, WrappedState
from enfold.core.wrapper import WrapperHooks, wrappers_of

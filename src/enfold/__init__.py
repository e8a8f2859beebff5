"""One JAX-native environment interface, with wrappers that are right in any order."""

from enfold.core.environment import Environment
from enfold.core.info import Info, InfoContainer
from enfold.core.state import AutoResetState, HookState, WrappedState, find_state
from enfold.core.wrapper import Wrapper
from enfold.registry import create, list_envs, list_suites
from enfold.spaces import BatchedSpace, Continuous, Discrete, PyTreeSpace, Space
from enfold.struct import Container, FrozenPyTreeNode, field, static_field
from enfold.wrappers.batches import PooledInitVmapWrapper, VmapEnvsWrapper, VmapWrapper
from enfold.wrappers.episodes import (
    ActionRepeatWrapper,
    AutoResetWrapper,
    EpisodeStatistics,
    EpisodeStatisticsWrapper,
    TruncationWrapper,
)

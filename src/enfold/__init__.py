"""One JAX-native environment interface, with wrappers that are right in any order."""

from enfold import envs
from enfold.checking import ContractError, check_env
from enfold.checkpoint import CheckpointError, load, save
from enfold.core.environment import Environment
from enfold.core.info import Info, InfoContainer
from enfold.core.state import AutoResetState, HookState, WrappedState, find_state
from enfold.core.wrapper import Wrapper
from enfold.evaluation import Evaluation, evaluate
from enfold.recording import record
from enfold.registry import MissingSuiteError, create, list_envs, list_suites
from enfold.rollout import Rollout, Transition, rollout
from enfold.spaces import BatchedSpace, Continuous, Discrete, PyTreeSpace, Space
from enfold.struct import Container, FrozenPyTreeNode, field, static_field
from enfold.transforms.moments import Moments
from enfold.wrappers.actions import (
    ClipActionWrapper,
    FlattenActionWrapper,
    MapActionWrapper,
    RescaleActionWrapper,
    ScaleActionWrapper,
)
from enfold.wrappers.agents import CurrentPlayerWrapper, StackAgentsWrapper
from enfold.wrappers.batches import PooledInitVmapWrapper, VmapEnvsWrapper, VmapWrapper
from enfold.wrappers.episodes import (
    ActionRepeatWrapper,
    AutoResetWrapper,
    EpisodeStatistics,
    EpisodeStatisticsWrapper,
    TruncationState,
    TruncationWrapper,
)
from enfold.wrappers.mapping import MapInfoWrapper, MapRewardWrapper, MetadataWrapper
from enfold.wrappers.normalization import (
    NormalizationState,
    NormalizationWrapper,
    ObservationNormalizationState,
    ObservationNormalizationWrapper,
    RewardNormalizationState,
    RewardNormalizationWrapper,
    freeze,
)
from enfold.wrappers.observations import (
    ClipObservationWrapper,
    ContinuousObservationWrapper,
    FlattenObservationWrapper,
    FrameStackWrapper,
    MapObservationWrapper,
    ObserveHistoryWrapper,
)
from enfold.wrappers.starts import (
    InjectionState,
    RandomizeState,
    RandomizeWrapper,
    StateInjectionWrapper,
)

__all__ = [
    "ActionRepeatWrapper",
    "AutoResetState",
    "AutoResetWrapper",
    "BatchedSpace",
    "CheckpointError",
    "ClipActionWrapper",
    "ClipObservationWrapper",
    "Container",
    "Continuous",
    "ContinuousObservationWrapper",
    "ContractError",
    "CurrentPlayerWrapper",
    "Discrete",
    "Environment",
    "EpisodeStatistics",
    "EpisodeStatisticsWrapper",
    "Evaluation",
    "FlattenActionWrapper",
    "FlattenObservationWrapper",
    "FrameStackWrapper",
    "FrozenPyTreeNode",
    "HookState",
    "Info",
    "InfoContainer",
    "InjectionState",
    "MapActionWrapper",
    "MapInfoWrapper",
    "MapObservationWrapper",
    "MapRewardWrapper",
    "MetadataWrapper",
    "MissingSuiteError",
    "Moments",
    "NormalizationState",
    "NormalizationWrapper",
    "ObservationNormalizationState",
    "ObservationNormalizationWrapper",
    "ObserveHistoryWrapper",
    "PooledInitVmapWrapper",
    "PyTreeSpace",
    "RandomizeState",
    "RandomizeWrapper",
    "RescaleActionWrapper",
    "RewardNormalizationState",
    "RewardNormalizationWrapper",
    "Rollout",
    "ScaleActionWrapper",
    "Space",
    "StackAgentsWrapper",
    "StateInjectionWrapper",
    "Transition",
    "TruncationState",
    "TruncationWrapper",
    "VmapEnvsWrapper",
    "VmapWrapper",
    "WrappedState",
    "Wrapper",
    "check_env",
    "create",
    "envs",
    "evaluate",
    "field",
    "find_state",
    "freeze",
    "list_envs",
    "list_suites",
    "load",
    "record",
    "rollout",
    "save",
    "static_field",
]

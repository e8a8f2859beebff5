"""One JAX-native environment interface, with wrappers that are right in any order."""

from enfold import _moved, adapters, envs
from enfold._compiler.boundary import fast_path
from enfold.adapters._choosing import adapt
from enfold.core.environment import Environment
from enfold.core.info import EpisodeStatistics, Info, InfoContainer
from enfold.core.state import AutoResetState, HookState, RandomizeState, WrappedState, find_state
from enfold.registry import MissingSuiteError, create, list_envs, list_suites, runs_on_host
from enfold.spaces import BatchedSpace, Continuous, Discrete, PyTreeSpace, Space
from enfold.struct import Container, FrozenPyTreeNode, field, static_field
from enfold.tools.checking import ContractError, check_env
from enfold.tools.checkpoint import CheckpointError, load, save
from enfold.tools.evaluation import Evaluation, evaluate
from enfold.tools.recording import record
from enfold.tools.rollout import Rollout, Transition, rollout
from enfold.transforms.moments import Moments
from enfold.wrappers.actions import (
    ClipActionWrapper,
    FlattenActionWrapper,
    MapActionWrapper,
    RescaleActionWrapper,
    ScaleActionWrapper,
)
from enfold.wrappers.agents import CurrentPlayerWrapper, StackAgentsWrapper
from enfold.wrappers.base import Wrapper
from enfold.wrappers.batches import PooledInitVmapWrapper, VmapEnvsWrapper, VmapWrapper
from enfold.wrappers.checks import CheckWrapper
from enfold.wrappers.episodes import (
    ActionRepeatWrapper,
    AutoResetWrapper,
    TruncationState,
    TruncationWrapper,
)
from enfold.wrappers.freezing import freeze
from enfold.wrappers.mapping import MapInfoWrapper, MapRewardWrapper, MetadataWrapper
from enfold.wrappers.normalization import (
    NormalizationState,
    NormalizationWrapper,
    ObservationNormalizationState,
    ObservationNormalizationWrapper,
    RewardNormalizationState,
    RewardNormalizationWrapper,
)
from enfold.wrappers.observations import (
    ClipObservationWrapper,
    ContinuousObservationWrapper,
    FlattenObservationWrapper,
    FrameStackWrapper,
    GrayscaleWrapper,
    MapObservationWrapper,
    ObserveHistoryWrapper,
    ResizeWrapper,
)
from enfold.wrappers.starts import InjectionState, RandomizeWrapper, StateInjectionWrapper
from enfold.wrappers.statistics import EpisodeStatisticsWrapper

__all__ = [
    "ActionRepeatWrapper",
    "AutoResetState",
    "AutoResetWrapper",
    "BatchedSpace",
    "CheckWrapper",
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
    "GrayscaleWrapper",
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
    "ResizeWrapper",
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
    "adapt",
    "adapters",
    "check_env",
    "create",
    "envs",
    "evaluate",
    "fast_path",
    "field",
    "find_state",
    "freeze",
    "list_envs",
    "list_suites",
    "load",
    "record",
    "rollout",
    "runs_on_host",
    "save",
    "static_field",
]


_moved.keep_old_names()

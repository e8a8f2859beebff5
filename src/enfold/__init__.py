"""One JAX-native environment interface, with wrappers that are right in any order."""

from enfold import _stored, adapters, envs
from enfold._compiler.entry import fast_path, vmap
from enfold.adapters._choosing import adapt
from enfold.adapters.mujoco import from_mujoco
from enfold.bridges.exporting import export
from enfold.core.environment import Environment, with_backend
from enfold.core.info import EpisodeStatistics, Info, InfoContainer
from enfold.core.reseeding import reseed
from enfold.core.state import (
    AutoResetState,
    HookState,
    NormalizationState,
    RandomizeState,
    WrappedState,
    find_state,
)
from enfold.registry import (
    MissingSuiteError,
    create,
    list_envs,
    list_suites,
    register,
    runs_on_host,
)
from enfold.spaces import BatchedSpace, Continuous, Discrete, PyTreeSpace, Space
from enfold.struct import Container, FrozenPyTreeNode, field, static_field
from enfold.tools.checking import ContractError, check_env
from enfold.tools.checkpoint import CheckpointError, load, save
from enfold.tools.evaluation import Evaluation, EvaluationWithKept, evaluate
from enfold.tools.recording import record
from enfold.tools.rollout import Rollout, Transition, TransitionWithExtras, rollout
from enfold.tools.summary import summarize_episodes
from enfold.transforms.moments import Moments
from enfold.wrappers.actions import (
    ClipActionWrapper,
    DiscretizeActionWrapper,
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
from enfold.wrappers.meta import MetaEpisodeState, MetaEpisodeWrapper
from enfold.wrappers.multitask import MultiTaskState, MultiTaskWrapper
from enfold.wrappers.normalization import (
    ExtraNormalizationState,
    ExtraNormalizationWrapper,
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
    OneHotObservationWrapper,
    ResizeWrapper,
)
from enfold.wrappers.perturbations import (
    ActionDelayWrapper,
    ActionNoiseWrapper,
    ObservationDelayWrapper,
    ObservationNoiseWrapper,
    StickyActionWrapper,
)
from enfold.wrappers.privileged import ObserveStateWrapper
from enfold.wrappers.randomization import RandomizeWrapper
from enfold.wrappers.starts import InjectionState, StateInjectionWrapper
from enfold.wrappers.statistics import EpisodeStatisticsWrapper

__all__ = [
    "ActionDelayWrapper",
    "ActionNoiseWrapper",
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
    "DiscretizeActionWrapper",
    "Environment",
    "EpisodeStatistics",
    "EpisodeStatisticsWrapper",
    "Evaluation",
    "EvaluationWithKept",
    "ExtraNormalizationState",
    "ExtraNormalizationWrapper",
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
    "MetaEpisodeState",
    "MetaEpisodeWrapper",
    "MetadataWrapper",
    "MissingSuiteError",
    "Moments",
    "MultiTaskState",
    "MultiTaskWrapper",
    "NormalizationState",
    "NormalizationWrapper",
    "ObservationDelayWrapper",
    "ObservationNoiseWrapper",
    "ObservationNormalizationState",
    "ObservationNormalizationWrapper",
    "ObserveHistoryWrapper",
    "ObserveStateWrapper",
    "OneHotObservationWrapper",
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
    "StickyActionWrapper",
    "Transition",
    "TransitionWithExtras",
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
    "export",
    "fast_path",
    "field",
    "find_state",
    "freeze",
    "from_mujoco",
    "list_envs",
    "list_suites",
    "load",
    "record",
    "register",
    "reseed",
    "rollout",
    "runs_on_host",
    "save",
    "static_field",
    "summarize_episodes",
    "vmap",
    "with_backend",
]


_stored.open_old_pickles()

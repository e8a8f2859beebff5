"""enfold environments as PettingZoo's, and action scaling for any PettingZoo environment."""

from enfold.bridges.pettingzoo._aec import to_aec
from enfold.bridges.pettingzoo._parallel import to_parallel
from enfold.bridges.pettingzoo._scale import ScaleActionParallelV1, ScaleActionV1

__all__ = ["ScaleActionParallelV1", "ScaleActionV1", "to_aec", "to_parallel"]

"""TorchRL's specs, which hold every value of a space and no other."""

from typing import Any, Self

import numpy as np
import torch
from torchrl.data import Bounded, Categorical, MultiCategorical, TensorSpec, Unbounded
from torchrl.data.tensor_specs import BoundedContinuous

from enfold._base import Shape
from enfold._runtime.spaces import Bounds


def value_spec(bounds: Bounds | None, shape: Shape, dtype: torch.dtype) -> TensorSpec:
    """That of an observation or a continuous action. The bounds may lack the batch axis."""
    if bounds is None:
        return (
            Categorical(2, shape, dtype=dtype)
            if dtype == torch.bool
            else Unbounded(shape, dtype=dtype)
        )
    if np.all(np.isneginf(bounds.low) & np.isposinf(bounds.high)):
        return Unbounded(shape, dtype=dtype)
    if dtype == torch.bool and np.all(bounds.low < bounds.high):
        return Categorical(2, shape, dtype=dtype)
    # Categorical compares with its count in the value's own dtype, in which 256 may be 0.
    is_count = bounds.low.dtype.kind in "iu" and not bounds.low.shape and bounds.low == 0
    if is_count and bounds.high < torch.iinfo(dtype).max:
        return Categorical(int(bounds.counts), shape, dtype=dtype)
    low, high = (_spread(x, shape).to(dtype) for x in (bounds.low, bounds.high))
    is_narrow = bounds.is_discrete or (high - low).isfinite().all()
    return (Bounded if is_narrow else WideBounded)(low, high, shape, dtype=dtype)


def choice_spec(counts: np.ndarray, shape: Shape, has_mask: bool) -> TensorSpec:
    """That of an action whose choices count from 0."""
    if has_mask:
        exists = torch.arange(most := int(counts.max())) < _spread(counts, shape)[..., None]
        return MaskedCategorical(most, shape, mask=exists)
    if counts.min() == counts.max():
        return Categorical(int(counts.max()), shape)
    return MultiCategorical(_spread(counts, shape), shape)


def _spread(values: np.ndarray, shape: Shape) -> torch.Tensor:
    tensor = torch.tensor(values)
    return tensor.reshape(shape) if tensor.numel() == np.prod(shape) else tensor.expand(shape)


class MaskedCategorical(Categorical):
    """Its clones share its mask, since a collector's random policy draws from a clone."""

    @property
    def mask(self) -> torch.Tensor | None:
        return self._shared["mask"]

    @mask.setter
    def mask(self, mask: torch.Tensor | None) -> None:
        # Where nothing is legal, as for a player who waits, the action is not used.
        drawable = None if mask is None else mask | ~mask.any(-1, keepdim=True)
        self.__dict__.setdefault("_shared", {})["mask"] = drawable

    def clone(self) -> Self:
        other = super().clone()
        other._shared = self._shared
        return other


class _KeepsClass(type(Bounded)):  # type: ignore[misc]
    __call__ = type.__call__


class WideBounded(BoundedContinuous, metaclass=_KeepsClass):
    """TorchRL's own draws NaN where the bounds are infinitely far apart."""

    def rand(self, shape: Any = None) -> torch.Tensor:
        uniform, low, high = super().rand(shape), self.low, self.high
        normal = self._project(self._project(torch.zeros_like(low)) + torch.randn_like(uniform))
        return torch.where((high - low).isfinite(), uniform, normal)

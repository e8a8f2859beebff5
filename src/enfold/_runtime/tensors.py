"""Between NumPy's arrays and PyTorch's tensors on the CPU, which share their memory."""

from typing import Any

import numpy as np
import torch

from .trees import Tree, map_tree


def torch_generator() -> np.random.Generator:
    """A source of seeds that follows `torch.manual_seed`."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def to_tensors(arrays: Tree) -> Tree:
    """Each array as a tensor."""
    if isinstance(arrays, dict):
        return {name: to_tensors(part) for name, part in arrays.items()}
    return map_tree(to_tensors, arrays) if type(arrays) is tuple else torch.from_numpy(arrays)


def to_arrays(action: Any) -> Any:
    """Each tensor of an action as an array, even if it has a gradient or is on another device."""
    if isinstance(action, torch.Tensor):
        return (action.float() if action.dtype == torch.bfloat16 else action).numpy(force=True)
    if hasattr(action, "keys"):
        return {name: to_arrays(part) for name, part in action.items()}
    return list(map(to_arrays, action)) if isinstance(action, tuple | list) else action

"""Pickled bridges to PyTorch's trainers. This file runs where PyTorch is installed."""

import pickle

import numpy as np

from tests.stored import torch_cases, unpickle


def test_pickled_bridges_to_torch_trainers_go_on_as_they_did():
    for name, (stored, rewards) in unpickle("torch_bridges", 3).items():
        np.testing.assert_allclose(torch_cases.step(name, pickle.loads(stored)), rewards, 1e-4)

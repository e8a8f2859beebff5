import pytest

import enfold
from enfold.adapters._shared.faults import _FAULTS, known_faults
from enfold.registry import _ADAPTERS
from tests.docstrings import check_docstrings


@pytest.mark.parametrize("suite", [name for name in _ADAPTERS if name != "popgym_arcade"])
def test_each_public_name_is_documented(suite):
    check_docstrings(f"enfold.adapters.{suite}")


def test_each_known_fault_belongs_to_some_id():
    found = {text for env_id in enfold.list_envs() for text in known_faults(env_id)}
    assert found == set(_FAULTS.values())
    assert known_faults("jumanji::Tetris-v0") == ["obs.step_count stays 0."]

import enfold
from enfold.adapters._faults import _FAULTS, known_faults
from tests.test_public_api import check_listing


def test_the_adapters_are_as_listed():
    check_listing("public_adapters")


def test_the_bridges_to_trainers_are_as_listed():
    check_listing("public_trainers")


def test_each_known_fault_belongs_to_some_id():
    found = {text for env_id in enfold.list_envs() for text in known_faults(env_id)}
    assert found == set(_FAULTS.values())
    assert known_faults("jumanji::Tetris-v0") == ["obs.step_count stays 0."]

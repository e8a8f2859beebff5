import jax
import pytest


@pytest.fixture(autouse=True)
def _leave_this_process_as_it_is(monkeypatch):
    jax.devices()  # Once the backend has started, the command does not change its devices.
    monkeypatch.setattr("enfold.cli._machine.use_cache", lambda: None)

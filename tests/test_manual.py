import pytest

from tests.pages import CORE_COMMANDS, NEED_NOTHING, run_command, run_examples


@pytest.mark.parametrize("page", NEED_NOTHING, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page) > 0


@pytest.mark.parametrize("line", CORE_COMMANDS)
def test_the_commands_run(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_command(line, monkeypatch) == 0

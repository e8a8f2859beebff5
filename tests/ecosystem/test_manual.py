import pytest

from tests.pages import NEED_SUITES, SUITE_COMMANDS, run_command, run_examples


@pytest.mark.parametrize("page", NEED_SUITES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page) > 0


@pytest.mark.parametrize("line", SUITE_COMMANDS)
def test_the_commands_run(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_command(line, monkeypatch) == 0

import pytest

from tests.pages import NEED_SUITES, run_examples


@pytest.mark.parametrize("page", NEED_SUITES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page) > 0

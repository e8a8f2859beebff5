import pytest

from tests.pages import NEED_SB3, run_examples


@pytest.mark.parametrize("page", NEED_SB3, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page) > 0

"""The docstrings of the public names that need no suite or trainer."""

from tests.docstrings import check_docstrings

BRIDGES = ("gymnasium", "minari", "pettingzoo")
MODULES = ["enfold", "enfold.envs", "enfold.adapters", *(f"enfold.bridges.{x}" for x in BRIDGES)]


def test_docstrings_give_arguments_and_results_and_their_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert sum(map(check_docstrings, MODULES)) > 30

from tests.test_public_api import check_listing


def test_the_adapters_are_as_listed():
    check_listing("public_adapters")


def test_the_bridges_to_trainers_are_as_listed():
    check_listing("public_trainers")

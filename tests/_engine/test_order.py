import itertools
import re

import pytest

import enfold as e
from tests._engine.kinds import EpisodeBonus, Tip
from tests.toys import Counter
from tests.wrappers.helpers import stack

ARGUMENTS = {
    e.AutoResetWrapper: (),
    e.PooledInitVmapWrapper: (4, 2),
    e.VmapWrapper: (2,),
    e.TruncationWrapper: (5,),
    e.StateInjectionWrapper: (),
    e.RewardNormalizationWrapper: (),
    EpisodeBonus: (),
    Tip: (),
}


def build(order):
    return stack(Counter(), *((cls, *ARGUMENTS[cls]) for cls in order))


def refusal(order):
    try:
        build(order)
    except ValueError as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    "wrapper",
    [(e.TruncationWrapper, 3), (e.ActionRepeatWrapper, 2), (e.RandomizeWrapper, max), (Tip,)],
)
def test_a_wrapper_that_controls_episodes_is_refused_outside_auto_reset(wrapper):
    order = f"Write VmapWrapper(AutoResetWrapper({wrapper[0].__name__}(env)))."
    with pytest.raises(ValueError, match=re.escape(order)):
        stack(Counter(), e.AutoResetWrapper, (e.VmapWrapper, 2), wrapper)


def test_every_refusal_gives_an_order_that_constructs_unless_there_is_none():
    by_name, suggested, impossible = {cls.__name__: cls for cls in ARGUMENTS}, 0, set()
    valid = [()]
    for _ in range(4):
        orders, valid = [(*order, cls) for order in valid for cls in ARGUMENTS], []
        for order in orders:
            message = refusal(order)
            if message is None:
                valid.append(order)
            elif written := re.search(r"Write (\S+)\(env\)+\.", message):
                names = written[1].split("(")
                assert sorted(names) == sorted(cls.__name__ for cls in order)
                assert refusal([by_name[name] for name in reversed(names)]) is None, message
                suggested += 1
            else:
                assert "keep one" in message
                impossible.add(tuple(sorted(order, key=lambda cls: cls.__name__)))
    assert suggested > 500
    for order in impossible:
        assert all(map(refusal, set(itertools.permutations(order))))


def test_the_first_argument_must_be_an_environment():
    with pytest.raises(TypeError, match=r"enfold\.create"):
        e.VmapWrapper("enfold::CartPole-v1", 4)


def test_replace_checks_the_order_again():
    with pytest.raises(ValueError, match="cannot wrap AutoResetWrapper"):
        e.TruncationWrapper(Counter(), 3).replace(env=e.AutoResetWrapper(Counter()))

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold as e
from tests.toys import Counter
from tests.wrappers.helpers import KEY, Hunt, close, run, stack

OBSERVE = (e.ObserveStateWrapper, lambda count: 10.0 * count.astype(float))
BATCH = (e.VmapWrapper, 2)
POOL = (e.PooledInitVmapWrapper, 2, 1)


@pytest.mark.parametrize(
    "order",
    [
        (OBSERVE, e.AutoResetWrapper, BATCH),
        (BATCH, e.AutoResetWrapper, OBSERVE),
        (e.AutoResetWrapper, BATCH, e.ObservationNormalizationWrapper, OBSERVE, OBSERVE),
        (POOL, OBSERVE),
    ],
)
def test_an_observed_state_follows_the_new_episode_and_has_a_true_successor(order):
    env = stack(Counter(), *order)
    first, _, infos = run(env, 4)
    close(first.critic_obs, [0, 0])
    close(infos.critic_obs[:, 1], [10, 20, 0, 10])
    close(infos.next_critic_obs[:, 1], [10, 20, 30, 10])
    assert [name for name, _ in infos.items() if "state" in name] == []
    assert env.extra_observation_spaces["critic_obs"].shape == (2,)


class Secret(Counter):
    @property
    def extra_observation_spaces(self):
        return {"secret": e.Continuous(0, 9)}

    def init(self, key):
        state, info = super().init(key)
        return jnp.int32(state), info.update(secret=info.obs, plain=info.obs)

    def step(self, state, action):
        state, info = super().step(state, action)
        return state, info.update(secret=info.obs, plain=info.obs)


def test_an_environment_declares_which_extras_belong_with_obs():
    env = e.AutoResetWrapper(Secret())
    infos = run(env, 3)[2]
    close(infos.secret, [1, 2, 0])
    close(infos.plain, [1, 2, 3])
    assert not hasattr(infos, "next_absent")
    injected = e.StateInjectionWrapper(Secret())
    with pytest.raises(ValueError, match="Pass secret="):
        injected.set_reset_state(injected.init(KEY)[0], 1, 1.0)
    with pytest.raises(e.ContractError, match=r"info\.secret is outside"):
        e.check_env(Secret(start=8.0), num_steps=3)


class Clock(e.Wrapper):
    @property
    def extra_observation_spaces(self):
        return {**self.env.extra_observation_spaces, "clock": e.Discrete(9)}

    def on_env_state(self, env_state, info):
        return info.update(clock=env_state)


def test_a_wrapper_observes_the_state_for_each_agent():
    env = stack(Hunt(), e.AutoResetWrapper, BATCH, Clock)
    infos = run(env, 3)[2]
    close(infos.clock["hare"][:, 0], [1, 2, 0])
    close(infos.next_global_obs[:, 0], [1, 2, 3])
    spaces = env.extra_observation_spaces
    assert spaces["clock"].shape == {"hare": (2,), "wolf": (2,)}
    assert spaces["global_obs"].shape == (2,)
    assert spaces["clock"].contains(jax.tree.map(lambda x: x[0], infos.clock))


def test_an_extra_is_normalised_as_an_observation_is_and_can_be_frozen():
    normalisers = (e.ExtraNormalizationWrapper, "secret"), e.ObservationNormalizationWrapper
    env = stack(Secret(), e.AutoResetWrapper, BATCH, *normalisers)
    _, state, infos = run(env, 5)
    close(infos.secret, infos.obs)
    close(infos.next_secret, infos.next_obs)
    close(infos.unnormalized_secret[:, 0], [1, 2, 0, 1, 2])
    first = e.freeze(stack(Secret(), *normalisers), state).init(KEY)[1]
    assert first.secret == first.obs < 0


def test_global_obs_is_normalised_once_for_all_agents():
    group = e.create("enfold::Rendezvous-v0", max_steps=2)
    env = stack(group, e.AutoResetWrapper, (e.VmapWrapper, 64))
    env = e.StackAgentsWrapper(e.ExtraNormalizationWrapper(env, "global_obs"))
    first, _, infos = run(env, 2)
    close(first.global_obs.std(0), np.ones(6), 1e-3)
    assert not np.allclose(infos.global_obs[1], infos.next_global_obs[1])
    assert env.extra_observation_spaces["global_obs"].contains(first.global_obs)
    assert env.extra_observation_spaces["unnormalized_global_obs"].unbatched.high.max() == 1


def test_bad_extras_are_refused():
    with pytest.raises(
        ValueError, match="not an extra that belongs with obs; this stack has secret"
    ):
        e.ExtraNormalizationWrapper(Secret(), "plain")
    with pytest.raises(ValueError, match="cannot name an extra"):
        e.ObserveStateWrapper(Counter(), abs, name="reward")
    with pytest.raises(ValueError, match=r"critic_obs has shape \(\)"):
        e.ObserveStateWrapper(Counter(), abs, e.Discrete([2, 2])).init(KEY)

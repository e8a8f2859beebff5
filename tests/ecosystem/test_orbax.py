import jax
import orbax.checkpoint as ocp

import enfold
from tests.toys import assert_trees_match


def test_a_state_and_its_info_go_through_orbax(tmp_path):
    env = enfold.EpisodeStatisticsWrapper(enfold.create("enfold::CartPole-v1"))
    env = enfold.VmapWrapper(enfold.AutoResetWrapper(env), 4)
    env = enfold.ObservationNormalizationWrapper(env)
    run = enfold.rollout(env, None, jax.random.key(0), 30, keep=None)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "run", {"state": run.state, "info": run.info})
        checkpointer.wait_until_finished()
        state, info = jax.jit(env.init)(jax.random.key(1))
        restored = checkpointer.restore(tmp_path / "run", {"state": state, "info": info})
    assert_trees_match(restored, {"state": run.state, "info": run.info}, tolerance=0)

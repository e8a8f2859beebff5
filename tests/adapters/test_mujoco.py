"""`from_mujoco`, against MuJoCo's C engine. This runs on the newest MuJoCo too."""

import json
import pickle
import re
from importlib.resources import files

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import enfold
from enfold.cli import main

KEY = jax.random.key(0)
ARM = """<mujoco>{}
  <worldbody>
    <body name="arm">
      <joint name="elbow" axis="0 1 0" {}/>
      <geom name="bone" size=".1" pos=".5 0 0"/> <site name="tip" pos=".5 0 0"/>
    </body>
    <body name="target" mocap="true"/>
  </worldbody>
  <actuator><motor joint="elbow" ctrlrange="-2 3"/> <motor name="free" joint="elbow"/></actuator>
  <sensor><accelerometer site="tip"/></sensor>
</mujoco>"""
TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
FILES = {
    "robot.xml": """<?xml version="1.0" encoding="utf-8"?>
<mujoco><compiler meshdir="meshes"/>
  <asset><mesh file="foot.obj"/></asset> <include file="parts/leg.xml"/>
  <actuator><motor name="genou_é" joint="knee"/></actuator>
</mujoco>""",
    "parts/leg.xml": """<mujoco><worldbody>
  <body><joint name="knee"/><geom name="foot" type="mesh" mesh="foot"/></body>
</worldbody></mujoco>""",
    "meshes/foot.obj": TETRAHEDRON,
}


def arm(extra="", joint=""):
    return mujoco.MjModel.from_xml_string(ARM.format(extra, joint))


def write(folder, encode=str.encode, **changes):
    for name, text in FILES.items():
        for old, new in changes.items():
            text = text.replace(old, new)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(encode(text))
    return folder / "robot.xml"


def test_half_cheetah_steps_as_gymnasiums():
    real = gymnasium.make("HalfCheetah-v5").unwrapped
    env = enfold.from_mujoco(
        files("gymnasium") / "envs/mujoco/assets/half_cheetah.xml",
        observe=lambda data: jnp.concatenate([data.qpos[1:], data.qvel]),
        reward=lambda before, action, after: (
            (after.qpos[0] - before.qpos[0]) / 0.05 - 0.1 * action @ action
        ),
        substeps=5,
    )
    assert (env.max_steps, env.metadata["render_fps"]) == (1000, 20)
    assert env.metadata["action_names"] == ("bthigh", "bshin", "bfoot", "fthigh", "fshin", "ffoot")
    assert env.action_space == enfold.Continuous.from_shape(-1, 1, (6,))
    real.reset(seed=0)
    state, step, contacts = jax.jit(env.init)(KEY)[0], jax.jit(env.step), 0
    for action in np.random.default_rng(0).uniform(-1, 1, (100, 6)).astype(np.float32):
        now = {name: np.float32(getattr(real.data, name)) for name in state.suite_state}
        info = step(state.replace(suite_state=now), action)[1]
        obs, reward, *_ = real.step(action)
        np.testing.assert_allclose([*info.obs, info.reward], [*obs, reward], atol=1e-3)
        contacts += real.data.ncon
    assert contacts > 20


def test_a_function_sees_one_moment_and_the_state_holds_only_what_the_next_step_reads():
    model = arm()
    env = enfold.from_mujoco(
        model,
        observe=lambda data: {"tip": data.site_xpos[0], "felt": data.sensordata},
        reward=lambda before, action, after: (after.site_xpos - before.site_xpos)[0, 2],
        terminated=lambda data: data.site_xpos[0, 2] < data.mocap_pos[0, 2],
        start=lambda key, data: data.replace(mocap_pos=jnp.array([[0, 0, -0.1]])),
        substeps=25,
    )
    assert env.metadata["action_names"] == ("elbow", "free")
    assert env.action_space == enfold.Continuous([-2, -np.inf], [3, np.inf])
    model.opt.gravity = 0  # The environment has a copy.
    model, (state, info) = arm(), env.init(KEY)
    data, step = mujoco.MjData(model), jax.jit(pickle.loads(pickle.dumps(env)).step)
    for ends in (False, False, True):
        data.ctrl, height = [1, 0], info.obs["tip"][2]
        mujoco.mj_step(model, data, 25)
        mujoco.mj_forward(model, data)
        state, info = step(state, jnp.array([1.0, 0]))
        np.testing.assert_allclose(info.obs["tip"], data.site_xpos[0], atol=1e-5)
        np.testing.assert_allclose(info.obs["felt"], data.sensordata, atol=1e-3)
        assert (info.reward, info.terminated) == (info.obs["tip"][2] - height, ends)
    carried = {"time", "qpos", "qvel", "act", "ctrl", "qacc_warmstart"}
    assert (state.suite_state.keys(), state.key) == (carried | {"mocap_pos"}, None)


def with_gravity(env, gravity):
    model = env.env_params["mjx_model"].tree_replace({"opt.gravity": jnp.array([0, 0, gravity])})
    return env.replace(env_params={"mjx_model": model})


def test_a_batch_draws_the_models_numbers_for_each_episode():
    env = enfold.from_mujoco(arm(), max_steps=1)
    env = enfold.RandomizeWrapper(env, lambda key, env: with_gravity(env, jax.random.normal(key)))
    env = enfold.VmapWrapper(enfold.AutoResetWrapper(env), 8, backend="native")
    state, first = jax.jit(env.init)(KEY)
    info = jax.jit(env.step)(state, jnp.zeros((8, 2)))[1]
    gravity, later = (x.drawn_params["mjx_model.opt.gravity"][:, 2] for x in (first, info))
    np.testing.assert_allclose(info.next_obs[:, 1], -gravity * 0.002 * 0.5 / 0.254, rtol=1e-4)
    assert len({*gravity.tolist(), *later.tolist()}) == 16


def test_grad_reaches_actions_and_parameters_through_the_solver():
    env = enfold.from_mujoco(arm(joint='range="-1 0.01"'), substeps=10)

    @jax.jit
    @jax.value_and_grad
    def speed(x):
        varied = with_gravity(env, x[0])
        return varied.step(varied.init(KEY)[0], x[1:])[1].obs[1]

    at = jnp.array([-9.8, 1.0, 0.0])
    changes = [(speed(at + 0.05 * x)[0] - speed(at - 0.05 * x)[0]) / 0.1 for x in np.eye(3)]
    assert speed(at)[0] < 0.3  # The joint's limit holds it back.
    np.testing.assert_allclose(speed(at)[1], changes, rtol=0.02)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("\n" + text.replace("parts/", "parts\\")).encode("cp1252"),
    ],
)
def test_a_file_is_the_same_however_it_was_saved_and_wherever_it_lies(
    encode, tmp_path, monkeypatch
):
    clean = enfold.from_mujoco(write(tmp_path / "clean"))
    monkeypatch.chdir(write(tmp_path / "mön robot", encode).parent / "parts")
    saved = enfold.from_mujoco("../robot.xml")
    assert saved.metadata["action_names"] == ("genou_é",)
    assert saved.mj_model.body_mass[1] == pytest.approx(1000 / 6)
    for name in ("mesh_vert", "body_inertia", "geom_pos"):
        np.testing.assert_array_equal(getattr(saved.mj_model, name), getattr(clean.mj_model, name))


def test_a_mesh_that_has_just_changed_is_read_again(tmp_path):
    paths = (write(tmp_path, **{"v 1 0": f"v {size} 0"}) for size in (1, 2))
    masses = [enfold.from_mujoco(path).mj_model.body_mass[1] for path in paths]
    assert masses == pytest.approx([1000 / 6, 2000 / 6])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<motor", "<motr", r"robot.xml: .*'motr', line 4"),
        ("<joint", "<jont", r"robot.xml: .*'jont'.* Look in .*leg.xml"),
        ("</body>", "", r"robot.xml: .* Look in .*leg.xml"),
        ('"foot.obj"', '"foot.stl"', r"robot.xml: .*foot.stl"),
    ],
)
def test_a_broken_file_is_named_with_the_element(old, new, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        enfold.from_mujoco(write(tmp_path, **{old: new}))


@pytest.mark.parametrize(
    ("extra", "element"),
    [
        ('<option integrator="implicit"/>', "<option>"),
        ('<option noslip_iterations="3"/>', "noslip_iterations in <option>"),
        ('<sensor><user name="mine" dim="1"/></sensor>', '<sensor name="mine">'),
        ('<option density="1"/><default><geom fluidshape="ellipsoid"/></default>', 'name="bone"'),
        ('<default><general delay="0.01" nsample="3"/></default>', '<actuator name="free">'),
        (
            """<worldbody><geom name="wall" type="box" size="1 1 1"/>
            <body name="can"><freejoint/><geom type="cylinder" size="1 1"/></body></worldbody>""",
            '<geom> number 1 in body "can"',
        ),
    ],
)
def test_what_mjx_lacks_is_named(extra, element, tmp_path):
    (tmp_path / "arm.xml").write_text(ARM.format(extra, ""))
    with pytest.raises(NotImplementedError, match=f"arm.xml uses .*{re.escape(element)}"):
        enfold.from_mujoco(tmp_path / "arm.xml")


def test_mistakes_in_the_arguments_are_named():
    mistakes = {
        "start must return data": {"start": lambda key, data: data.qpos},
        r"qpos the shape \(2,\)": {"start": lambda key, data: data.replace(qpos=jnp.zeros(2))},
        "reward must return one value": {"reward": lambda before, action, after: action},
        "observe": {"observe": 3},
        "substeps": {"substeps": 0},
    }
    for message, options in mistakes.items():
        with pytest.raises((TypeError, ValueError), match=message):
            enfold.from_mujoco(arm(), **options)
    with pytest.raises(FileNotFoundError, match=r"no model file .*nothing\.xml"):
        enfold.from_mujoco("nothing.xml")


def test_the_commands_take_a_file_and_info_says_what_is_slow(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("enfold.cli._machine.use_cache", lambda: None)
    path = write(tmp_path, **{"<body>": '<geom type="plane" size="1 1 1"/><body>'})
    assert main(["info", str(path)]) == 0
    assert 'will be slow  Meshes collide: <geom name="foot">' in capsys.readouterr().out
    (tmp_path / "arm.xml").write_text(ARM.format("", ""))
    assert main(["run", str(tmp_path / "arm.xml"), "--envs", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_length"] == 1000

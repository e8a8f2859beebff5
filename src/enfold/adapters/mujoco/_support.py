"""What MJX lacks, and what it does slowly, by the model's elements."""

import re
from typing import Any

import mujoco
import numpy as np

# Settings that MJX ignores with no error, by their field of the model.
_IGNORED = {
    "actuator_actearly": "actearly",
    "actuator_armature": "armature",
    "actuator_damping": "damping",
    "actuator_dampingpoly": "damping",
    "actuator_delay": "delay",
    "dof_dampingpoly": "polynomial damping",
    "geom_adhesion": "adhesion",
    "geom_surfacevel": "surfacevel",
    "jnt_stiffnesspoly": "polynomial stiffness",
    "pair_adhesion": "adhesion",
    "sensor_delay": "delay",
    "tendon_dampingpoly": "polynomial damping",
    "tendon_stiffnesspoly": "polynomial stiffness",
}
# For the prefix of a constant that MJX's errors name: its enum, and the field that holds it.
_KINDS = {
    "BIAS": ("mjtBias", "actuator_biastype"),
    "DYN": ("mjtDyn", "actuator_dyntype"),
    "EQ": ("mjtEq", "eq_type"),
    "GAIN": ("mjtGain", "actuator_gaintype"),
    "GEOM": ("mjtGeom", "geom_type"),
    "SENS": ("mjtSensor", "sensor_type"),
    "TRN": ("mjtTrn", "actuator_trntype"),
}
_TAGS = {"jnt": "joint", "eq": "equality"}
_MOST_NAMED = 4
_MANY_CONTACTS = 100


def refuse_ignored(model: Any) -> None:
    """Raise, as MJX does for other features, for those that it would leave out in silence."""
    for field, setting in _IGNORED.items():
        if np.any(values := getattr(model, field, 0)):
            raise NotImplementedError(f"the {setting} of {_elements(model, field, values)}")
    if (model.opt.density or model.opt.viscosity) and model.geom_fluid.any():
        raise NotImplementedError(f"the fluidshape of {_elements(model, 'geom', model.geom_fluid)}")
    if model.opt.noslip_iterations or model.opt.disableactuator:
        setting = "noslip_iterations" if model.opt.noslip_iterations else "actuatorgroupdisable"
        raise NotImplementedError(f"{setting} in <option>")
    if model.nplugin:
        raise NotImplementedError("<plugin>")


def with_elements(model: Any, message: str) -> str:
    """MJX's message, which names only a kind, and the model's elements of that kind."""
    found = []
    named = message.replace("Contact sensor", "mjSENS_CONTACT")
    for name, prefix in dict.fromkeys(re.findall(r"\b(mj([A-Z]+)_\w+)", named)):
        if prefix not in _KINDS:
            found.append("<tendon>" if prefix == "WRAP" else "<option>")
            continue
        enum, field = _KINDS[prefix]
        chosen = getattr(model, field) == int(getattr(getattr(mujoco, enum), name))
        found.append(
            _elements(model, field, chosen & _collides(model) if prefix == "GEOM" else chosen)
        )
    if "Flex" in message:
        found.append(_elements(model, "flex", np.ones(model.nflex)))
    if re.search("implicitfast|Cone", message):
        found.append("<option>")
    return message.rstrip(".") + (f"; see {' and '.join(found)}" if found else "")


def slow_parts(model: Any, contacts: int) -> list[str]:
    """A sentence or two for each thing that makes MJX's step of this model slow."""
    found, meshes = [], _collides(model) & (model.geom_type == mujoco.mjtGeom.mjGEOM_MESH)
    if contacts and meshes.any():
        found.append(
            f"Meshes collide: {_elements(model, 'geom', meshes)}. Set their contype and "
            "conaffinity to 0, and let capsules or spheres collide in their place."
        )
    if contacts > _MANY_CONTACTS:
        found.append(
            f"Every step solves for {contacts:,} possible contacts, touching or not. Keep only "
            "those that can happen, with contype and conaffinity or with <contact><pair>."
        )
    return found


def _collides(model: Any) -> np.ndarray:
    is_paired = np.isin(np.arange(model.ngeom), [model.pair_geom1, model.pair_geom2])
    return (model.geom_contype | model.geom_conaffinity != 0) | is_paired


def _elements(model: Any, field: str, values: Any) -> str:
    """The elements whose row of `values`, an array like the model's `field`, is not zero."""
    kind, rows = field.partition("_")[0], np.unique(np.nonzero(values)[0])
    if kind == "dof":
        kind, rows = "jnt", np.unique(model.dof_jntid[rows])
    tag = _TAGS.get(kind, kind)

    def describe(row: int) -> str:
        if name := mujoco.mj_id2name(model, mujoco.mju_str2Type(tag), row):
            return f'<{tag} name="{name}">'
        body = (
            model.body(getattr(model, f"{kind}_bodyid")[row]).name
            if tag in ("geom", "joint")
            else ""
        )
        return f"<{tag}> number {row}" + (f' in body "{body}"' if body else "")

    more = f" and {len(rows) - _MOST_NAMED} more" * (len(rows) > _MOST_NAMED)
    return ", ".join(map(describe, rows[:_MOST_NAMED])) + more

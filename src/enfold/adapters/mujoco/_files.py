"""Reading a model's files, however an editor saved them."""

import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import mujoco

_NAMED_FILE = re.compile(r"""<(include|model|mesh)\b[^<>]*?\bfile\s*=\s*["']([^"'<>]+)""")
_MESH_FOLDER = re.compile(r"""\b(?:meshdir|assetdir)\s*=\s*["']([^"'<>]+)""")


def read_model(path: Path) -> mujoco.MjModel:
    """Compile a file, with the files that it names."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file {path}.")
    texts = _texts(path)
    # MuJoCo reads UTF-8 alone, and with a byte order mark it loses the first line of a mesh.
    clean = {str(file): text.encode() for file, text in texts.items()}
    is_clean = all(Path(file).read_bytes() == data for file, data in clean.items())
    mujoco.mj_clearCache(mujoco.mj_getCache())  # It misses a mesh's change within one second.
    try:
        return mujoco.MjModel.from_xml_path(str(path), None if is_clean else clean)
    except ValueError as error:
        message = " ".join(str(error).replace(", line 0", "").split())
        included = [x for x in list(texts)[1:] if _is_suspect(x, texts[x], message)]
        where = f" Look in {' and '.join(map(str, included))} too." if included else ""
        raise ValueError(f"MuJoCo cannot read {path}: {message.rstrip('.')}.{where}") from None


def _texts(path: Path) -> dict[Path, str]:
    """The model's file, those that it includes, and its meshes that are text."""
    texts, files, meshes = {}, [path], []
    for file in files:
        if file not in texts and file.is_file():
            texts[file] = _decode(file)
            for tag, name in _NAMED_FILE.findall(texts[file].replace("\\", "/")):
                if tag != "mesh":
                    files += [Path(os.path.normpath(x.parent / name)) for x in (path, file)]
                elif name.lower().endswith(".obj"):
                    meshes += [(file.parent, name), (path.parent, name)]
    folders = ["", *_MESH_FOLDER.findall("".join(texts.values()).replace("\\", "/"))]
    places = {Path(os.path.normpath(root / x / name)) for root, name in meshes for x in folders}
    return texts | {file: _decode(file) for file in places if file.is_file()}


def _decode(file: Path) -> str:
    data = file.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def _is_suspect(file: Path, text: str, message: str) -> bool:
    """Whether the error may lie in this file. MuJoCo does not say which included file it was."""
    if "Include error" not in message:
        names = re.findall(r"Element (?:name )?'([^']+)'", message)
        return any(re.search(rf"""[<"']{re.escape(name)}\b""", text) for name in names)
    try:
        return file.suffix.lower() != ".obj" and ElementTree.fromstring(text.strip()) is None
    except ElementTree.ParseError:
        return True

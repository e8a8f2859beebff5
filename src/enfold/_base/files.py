"""Writing a file so that it is either whole or as it was."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of `path` if the block succeeds.

    Missing folders are made. A link is followed, and an existing file keeps its permissions.
    """
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{path} exists and is not a regular file. Give the name of a file.")
    if blocking := [folder for folder in target.parents if folder.is_file()]:
        raise NotADirectoryError(f"{blocking[0]} is a file, not a folder. Choose another path.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".enfold-draft-", dir=target.parent) as folder:
        draft = Path(folder, Path(path).name)
        draft.touch()
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file)
        draft.chmod(mode)
        draft.replace(target)
    if os.name == "posix":  # elsewhere a folder cannot be opened
        os.fsync(folder_id := os.open(target.parent, os.O_RDONLY))
        os.close(folder_id)

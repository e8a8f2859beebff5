import lzma
import pickle
from pathlib import Path

FOLDERS = {n: Path(__file__).parents[1] / "data" / f"release_{n}" for n in (1, 2, 3)}


def unpickle(name, release):
    return pickle.loads(lzma.decompress((FOLDERS[release] / f"{name}.pickle.xz").read_bytes()))

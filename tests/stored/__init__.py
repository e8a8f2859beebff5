import lzma
import pickle
from pathlib import Path

FOLDERS = {release: Path(__file__).parents[1] / "data" / f"release_{release}" for release in (1, 2)}


def unpickle(name, release):
    return pickle.loads(lzma.decompress((FOLDERS[release] / f"{name}.pickle.xz").read_bytes()))

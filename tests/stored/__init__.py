import lzma
import pickle
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "data" / "release_1"


def unpickle(name):
    return pickle.loads(lzma.decompress((FOLDER / f"{name}.pickle.xz").read_bytes()))

"""Pictures from the suites that draw with matplotlib."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg


def take_pixels(figure: Any) -> np.ndarray:
    """Close a figure, and return it as a uint8 RGB array."""
    plt.close(figure)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]

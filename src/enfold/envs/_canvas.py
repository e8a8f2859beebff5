"""Drawing smooth shapes with NumPy alone."""

import numpy as np
from numpy.typing import ArrayLike

Color = tuple[int, int, int]

PAPER, INK, GREY = (250, 249, 245), (45, 50, 62), (205, 205, 200)
BLUE, ORANGE, GREEN = (0, 114, 178), (230, 140, 20), (0, 158, 115)
PALETTE = (BLUE, ORANGE, GREEN, (204, 121, 167), (86, 180, 233), (213, 70, 0))


class Canvas:
    """A picture centred on the origin, with y upward, that shows x from `-reach` to `reach`."""

    def __init__(self, reach: float, width: int = 256, height: int = 256) -> None:
        self._pixel = 2 * reach / width
        self._x = self._pixel * (np.arange(width) - (width - 1) / 2)[None, :]
        self._y = self._pixel * ((height - 1) / 2 - np.arange(height))[:, None]
        self.image = np.full((height, width, 3), PAPER, np.uint8)

    def disc(self, centre: ArrayLike, radius: float, color: Color) -> None:
        """Draw a filled circle."""
        self._fill(np.hypot(*self._offsets(centre)) - radius, color)

    def box(self, centre: ArrayLike, width: float, height: float, color: Color) -> None:
        """Draw a filled upright rectangle."""
        x, y = self._offsets(centre)
        self._fill(np.maximum(abs(x) - width / 2, abs(y) - height / 2), color)

    def line(self, start: ArrayLike, end: ArrayLike, width: float, color: Color) -> None:
        """Draw a line with round ends."""
        (x, y), (dx, dy) = self._offsets(start), np.subtract(end, start)
        along = np.clip((x * dx + y * dy) / (dx**2 + dy**2), 0, 1)
        self._fill(np.hypot(x - along * dx, y - along * dy) - width / 2, color)

    def _offsets(self, point: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        x, y = np.asarray(point)
        return self._x - x, self._y - y

    def _fill(self, distance: np.ndarray, color: Color) -> None:
        """Paint where the signed distance is negative, and blend over the edge's one pixel."""
        inside = distance < self._pixel / 2
        cover = np.minimum(0.5 - distance[inside] / self._pixel, 1)[:, None]
        self.image[inside] = np.rint((1 - cover) * self.image[inside] + cover * np.array([color]))

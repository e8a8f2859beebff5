"""A window that shows a picture beside some text, and reports the keyboard."""

import time
from typing import Any

import numpy as np

_KEYPAD = {
    "kp_enter": "return",
    "kp_subtract": "minus",
    "kp_add": "plus",
    "kp_decimal": "period",
    "kp_separator": "comma",
}
_PICTURE_SIZE = 600  # A smaller picture is enlarged by a whole factor, up to so many pixels.
_PAPER, _INK = "#fafaf7", "#202428"


class Window:
    """A Tk window. Suites that draw with pygame shut pygame down after a frame, so it is not that.

    Attributes:
        is_open: False once the user or `close` has closed it.
        held: The keys that are down now, by Tk's names in lower case.
    """

    def __init__(self) -> None:
        try:
            import tkinter
        except ImportError as error:
            raise OSError(
                "A window needs Python's module tkinter, which this Python lacks. On Debian and "
                "Ubuntu, run: apt install python3-tk"
            ) from error
        try:
            self._root = root = tkinter.Tk(className="enfold")
        except tkinter.TclError as error:
            raise OSError(
                f"Cannot open a window: {error}. Use a machine with a screen, or record a video "
                "with enfold.record or enfold run --video."
            ) from error
        self.is_open, self.held = True, set[str]()
        self._pressed: list[str] = []
        self._due = 0.0
        self._image = tkinter.PhotoImage(master=root)
        self._picture = tkinter.Label(root, image=self._image, borderwidth=0)
        self._text = tkinter.Label(root, bg=_PAPER, fg=_INK, font="TkFixedFont", justify="left")
        self._picture.grid(row=0, column=0, sticky="n")
        root.configure(bg=_PAPER)
        root.protocol("WM_DELETE_WINDOW", self.close)
        root.bind("<KeyPress>", self._press)
        root.bind("<KeyRelease>", lambda event: self.held.discard(_name(event)))
        root.bind("<FocusOut>", lambda _: self.held.clear())  # The release goes elsewhere.

    def _press(self, event: Any) -> None:
        self.held.add(_name(event))
        self._pressed.append(_name(event))

    def show(self, title: str, frame: np.ndarray | None, text: str = "") -> None:
        """Draw a uint8 RGB frame, with the text to its right. With no frame, the last one stays."""
        if frame is not None:
            room = self._root.winfo_screenheight() - 100, self._root.winfo_screenwidth() * 2 // 3
            frame = _fitted(frame, room)
            height, width = frame.shape[:2]
            data = f"P6 {width} {height} 255\n".encode() + frame.tobytes()
            self._image.configure(data=data, format="ppm", width=width, height=height)
        if text:
            self._text.configure(text=text)
            self._text.grid(row=0, column=1, sticky="n", padx=16, pady=12)
        self._root.update_idletasks()
        self._root.title(title)

    def wait(self, seconds: float) -> list[str]:
        """Wait until so long after the last wait ended, and give the keys pressed since then."""
        self._due = max(self._due + seconds, time.monotonic())
        while self.is_open:
            self._root.update()
            if (left := self._due - time.monotonic()) <= 0:
                break
            time.sleep(min(left, 0.01))
        pressed, self._pressed = self._pressed, []
        return pressed

    def close(self) -> None:
        """Close the window, if it is still open."""
        if self.is_open:
            self.is_open = False
            self._root.destroy()


def _name(event: Any) -> str:
    """The key's name; one on the keypad has that of its twin."""
    name = event.keysym.lower()
    return _KEYPAD.get(name, name.removeprefix("kp_"))


def _fitted(frame: np.ndarray, room: tuple[int, int]) -> np.ndarray:
    """The frame at the size to show it in: enlarged if it is small, and within `room`."""
    if frame.dtype != np.uint8 or frame.shape[2:] != (3,) or not frame.size:
        raise ValueError(
            f"render gave {frame.dtype}{list(frame.shape)}. Return a uint8 array of shape "
            "(height, width, 3)."
        )
    sizes = frame.shape[:2]
    scale = min(max(1, _PICTURE_SIZE // max(sizes)), *np.divide(room, sizes))
    rows, columns = ((np.arange(max(1, int(n * scale))) / scale).astype(int) for n in sizes)
    return frame.take(rows, 0).take(columns, 1)

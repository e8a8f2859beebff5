"""A virtual screen of the tests' own, with a keyboard and a camera."""

import contextlib
import os
import re
import subprocess
import sys
import time

import numpy as np
from PIL import ImageGrab


class Screen:
    def __init__(self, display, stack):
        self.display, self._stack = display, stack
        self._settings = {**os.environ, "DISPLAY": display}

    def python(self, *args):
        """Start Python on this screen."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen([sys.executable, *args], env=self._settings, text=True, **pipes)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        self._process = process
        return process

    def xdotool(self, *args):
        done = subprocess.run(
            ["xdotool", *args], env=self._settings, capture_output=True, text=True
        )
        return done.stdout

    def windows(self, title):
        return self.xdotool("search", "--onlyvisible", "--name", title).split()

    def until(self, condition):
        """The first true result of `condition`."""
        deadline = time.monotonic() + 240
        while not (result := condition()):
            assert self._process.poll() is None, self._process.communicate()
            assert time.monotonic() < deadline, "the screen never showed it"
            time.sleep(0.05)
        return result

    def window(self, title):
        """Wait for a window whose title matches, and give it the keyboard."""
        window = self.until(lambda: self.windows(title))[0]
        self.xdotool("windowfocus", "--sync", window)
        return window

    def picture(self, window):
        geometry = dict(
            re.findall(r"(\w+)=(\d+)", self.xdotool("getwindowgeometry", "--shell", window))
        )
        x, y, width, height = (int(geometry[name]) for name in ("X", "Y", "WIDTH", "HEIGHT"))
        return np.asarray(ImageGrab.grab((x, y, x + width, y + height), xdisplay=self.display))

    def wait_for_frame(self, window, frame):
        """Wait until the window's corner is `frame`, enlarged by a whole factor."""
        factor = max(1, 600 // max(frame.shape[:2]))
        large = np.repeat(np.repeat(frame, factor, 0), factor, 1)
        height, width = large.shape[:2]
        self.until(lambda: np.array_equal(self.picture(window)[:height, :width], large))


@contextlib.contextmanager
def virtual_screen():
    command = [
        "Xvfb",
        "-displayfd",
        "1",
        "-screen",
        "0",
        "1280x900x24",
        "-nolisten",
        "tcp",
        "-noreset",
    ]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(server.terminate)
        yield Screen(f":{int(server.stdout.readline())}", stack)

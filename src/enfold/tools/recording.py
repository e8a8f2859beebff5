"""A video of a policy's episode."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from enfold._base import (
    Key,
    PyTree,
    Shape,
    as_key,
    check_count,
    check_fits,
    fix_dtypes,
    needs_package,
    summarize,
)
from enfold._base.files import replacing
from enfold.core import Environment, State, check_environment
from enfold.core.compiling import call_compiled, compiled_now
from enfold.tools.policies import Policy, begin, check_frozen, restarted, take_turn

_FPS = 30


def record(
    env: Environment,
    policy: Policy,
    key: Key,
    path: str | os.PathLike[str],
    *,
    carry: PyTree = None,
    state: State = None,
    max_steps: int = 500,
    index: int | tuple[int, ...] = 0,
    fps: float | None = None,
) -> int:
    """Record one episode as a video. A failure leaves `path` as it was.

    There is a frame for the start and one for each step, except the last step in a stack that
    auto-resets, whose state is already the next episode's.

    Args:
        env: Any environment or stack that has a renderer, frozen as for `evaluate`.
        policy: `policy(key, info) -> action`, or None for random legal actions.
        key: Seeds the start and the policy.
        path: A `.gif` or `.mp4` file.
        carry: Makes the policy recurrent: `policy(carry, key, info) -> (carry, action)`.
        state: Start with `env.reset(key, state)`, which keeps an injected level.
        max_steps: Stop here if the episode has not ended.
        index: Which instance of a batch to record.
        fps: Frames per second; by default the environment's `metadata["render_fps"]`, or 30.

    Returns:
        The number of frames.
    """
    check_environment(env, "record")
    check_count("max_steps", max_steps)
    check_frozen(env, policy, carry, "record")
    fps = env.metadata.get("render_fps", _FPS) if fps is None else fps
    if not (isinstance(fps, int | float | np.number) and 0.01 <= fps <= 1000):
        raise ValueError(f"fps must be a number from 0.01 to 1000, got {fps!r}.")
    suffix = Path(path).suffix.lower()
    if suffix not in (".gif", ".mp4"):
        raise ValueError(f"Cannot tell the format of {path}. End the name with .gif or .mp4.")
    frames = _frames(env, policy, as_key(key), carry, state, max_steps, _instance(env, index))
    with needs_package(f"Writing {suffix}", extra="video"):
        import imageio.v2 as imageio

        if suffix == ".mp4":
            import imageio_ffmpeg

    first = next(frames)
    if suffix == ".gif":
        check_fits(
            2 * first.nbytes * (max_steps + 1),
            f"A GIF of up to {max_steps + 1:,} frames",
            "Lower max_steps, or write .mp4, which holds no frames in memory.",
        )
        # A GIF counts hundredths of a second, and viewers slow down anything under two.
        options: dict[str, Any] = {"duration": 10 * max(2, round(100 / fps)), "loop": 0}
    else:
        options = {"format": "FFMPEG", "fps": fps, "macro_block_size": 2}

    with replacing(path) as draft:
        with imageio.get_writer(draft, **options) as writer:
            with warnings.catch_warnings():
                # JAX warns of any fork, but this one only starts ffmpeg.
                warnings.filterwarnings("ignore", r"os\.fork\(\)", RuntimeWarning)
                writer.append_data(first)
            count = 1
            for frame in frames:
                writer.append_data(frame)
                count += 1
        if suffix == ".mp4":  # the encoder's failures are not reported on closing
            written = 0
            with contextlib.suppress(RuntimeError):
                written = imageio_ffmpeg.count_frames_and_secs(draft)[0]
            if written != count:
                raise OSError(f"Cannot write {path}: ffmpeg stopped early. Is the disk full?")
    return count


def _instance(env: Environment, index: int | tuple[int, ...]) -> tuple[int, ...]:
    """The index with one entry for each batch axis."""
    shape = env.batch_shape
    given = index if isinstance(index, tuple) else (index,)
    padded = given + (0,) * (len(shape) - len(given))
    sizes = shape or (1,)
    if len(padded) > len(sizes) or not all(
        isinstance(i, int | np.integer) and -n <= i < n for i, n in zip(padded, sizes, strict=False)
    ):
        raise IndexError(f"index={index!r} names no instance of a batch of shape {shape}.")
    return padded[: len(shape)]


def _frames(
    env: Any, policy: Policy, key: Key, carry: PyTree, state: State, steps: int, index: Shape
) -> Iterator[np.ndarray]:
    key, state, info, carry = call_compiled(_start, env, key, state, carry)
    step, shape = compiled_now(_step, (env, policy), key, state, info, carry), None
    for time in range(steps + 1):
        if time:
            key, state, info, carry = step(key, state, info, carry)
        done = np.asarray(info.done)[index]
        if done and env.traits.auto_resets:
            return
        frame = np.array(env.render(state, index) if index else env.render(state))
        shape = shape or (*frame.shape[:2], 3)
        if frame.dtype != np.uint8 or frame.shape != shape:
            raise ValueError(
                f"render gave {summarize(frame)} for frame {time}. Return uint8 arrays of one "
                "shape, (height, width, 3)."
            )
        yield frame
        if done:
            return


def _start(env: Environment, key: Key, state: State, carry: PyTree) -> Any:
    start_key, key = jax.random.split(key)
    return fix_dtypes((key, *begin(env, start_key, state), carry))


def _step(setup: Any, key: Key, state: State, info: Any, carry: PyTree) -> Any:
    env, policy = setup
    policy_key, key = jax.random.split(key)
    before = state, info, carry
    before = restarted(env, key, 0, before) if env.batch_shape else before
    return key, *take_turn(env, policy, policy_key, before)[0]

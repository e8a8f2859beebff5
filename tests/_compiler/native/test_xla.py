"""The layout of XLA's C interface is read from jaxlib's header, and another one is refused."""

import ctypes
from pathlib import Path

import jax
import pytest

from enfold._compiler.native.cpu import usable, xla

HEADER = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
SCHEDULE = "  _XLA_FFI_API_STRUCT_FIELD(XLA_FFI_ThreadPool_Schedule);\n"


def test_the_installed_header_has_the_layout_that_the_runtime_expects():
    found = xla.read_header(HEADER)
    assert f"#define XLA_FFI_API_MINOR {found['MINOR']}\n" in HEADER
    assert (found["Error_Create"], found["ThreadPool_Schedule"]) == (6, 17)
    assert usable.unusable.__wrapped__() is None


def test_a_function_that_moves_is_followed():
    moved = HEADER.replace(SCHEDULE, SCHEDULE.replace("Schedule", "Other") + SCHEDULE)
    assert xla.read_header(moved)["ThreadPool_NumThreads"] == 19


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("  void* data;\n  int64_t rank;", "  int64_t rank;\n  void* data;", "XLA_FFI_Buffer"),
        ("  XLA_FFI_Args args;", "  int64_t flags;\n  XLA_FFI_Args args;", "XLA_FFI_CallFrame"),
        ("  void** args;", "  void** args;\n  void* more;", "XLA_FFI_Args"),
        ("XLA_FFI_API_MAJOR 0", "XLA_FFI_API_MAJOR 1", "XLA_FFI_Api"),
        (SCHEDULE, "", "XLA_FFI_Api"),
    ],
)
def test_another_layout_makes_kernels_unusable(old, new, named, monkeypatch):
    monkeypatch.setattr(xla, "interface", lambda: xla.read_header(HEADER.replace(old, new)))
    assert f"{named} has changed" in usable.unusable.__wrapped__()


def test_a_frame_that_is_too_short_gets_an_error():
    word, messages = ctypes.c_void_p, []

    @ctypes.CFUNCTYPE(word, ctypes.POINTER(ctypes.c_char_p))
    def create_error(request):
        messages.append(request[2])
        return 1

    api = (word * 32)()
    api[xla.interface()["Error_Create"]] = ctypes.cast(create_error, word)
    frame = (word * 4)(32, None, ctypes.addressof(api), None)
    assert ctypes.CFUNCTYPE(word, word, word)(xla._runtime())(frame, None) == 1
    assert b'backend="xla"' in messages[0]

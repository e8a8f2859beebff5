"""All contact with XLA's C interface: the check of its layout, and registering a kernel with it."""

import functools
import importlib.resources
import re
import string
import threading
from pathlib import Path

import jax

from enfold._compiler.native.cpu import machine
from enfold._compiler.native.cpu.kernel import Kernel

_HEAD = "size_t struct_size, * extension_start"
# The first fields of each struct that `runtime.ll` reads or writes. Every pointer is alike.
_LAYOUT = {
    "Api": f"{_HEAD}, Api_Version api_version, * internal_api",
    "Api_Version": f"{_HEAD}, int major_version, int minor_version",
    "Args": f"{_HEAD}, int64_t size, * types, * args",
    "Rets": f"{_HEAD}, int64_t size, * types, * rets",
    "Buffer": f"{_HEAD}, DataType dtype, * data, int64_t rank, * dims",
    "CallFrame": f"{_HEAD}, * api, * ctx, ExecutionStage stage, Args args, Rets rets",
    "Error_Create_Args": f"{_HEAD}, * message, Error_Code errc",
    "Error_Destroy_Args": f"{_HEAD}, * error",
    "Extension_Base": "size_t struct_size, Extension_Type type, * next",
    "Metadata": "size_t struct_size, Api_Version api_version, Handler_Traits traits",
    "Metadata_Extension": "Extension_Base extension_base, * metadata",
    "ThreadPool_NumThreads_Args": f"{_HEAD}, * ctx, * num_threads",
    "ThreadPool_Schedule_Args": f"{_HEAD}, * ctx, * task, * data",
}
# Fields that XLA has added after those do no harm.
_MAY_GROW = ("Api", "Buffer", "CallFrame", "Metadata")
_FUNCTIONS = ("Error_Create", "Error_Destroy", "ThreadPool_NumThreads", "ThreadPool_Schedule")
_FIRST_SLOT = 6  # The fields of `Api` that are listed above take six words.

_CHUNKS = 16  # in a thread's range, so that one that finishes early can take over from another
_LONG_BLOCK = 10**9  # picoseconds; a guess for whole loops, whose first call may be their last

_HANDLER = """
@kernel = internal global {{ ptr, [3 x i64] }} {{ ptr @instances, [3 x i64] {numbers} }}
declare void @instances()
declare ptr @handle(ptr, ptr)
define ptr @handler(ptr %frame) {{
  %error = call ptr @handle(ptr %frame, ptr @kernel)
  ret ptr %error
}}
"""

_registered: set[str] = set()
_lock = threading.Lock()


def read_header(text: str) -> dict[str, int]:
    """The version and the slots of functions in XLA's `c_api.h`.

    Raises:
        ValueError: If its structs are not those that `runtime.ll` expects.
    """
    text = re.sub(r"//.*|_?XLA_FFI_", "", text).replace("InternalExtension_", "Extension_")
    text = re.sub(r"API_STRUCT_FIELD\((\w+)\)", r"* \1", text)
    structs = dict(
        re.findall(
            r"struct (\w+) {(.*?)}", text.replace("InternalExtension", "Extension_Base"), re.S
        )
    )
    fields = {
        name: [" ".join(re.sub(r".*\*", "* ", x, flags=re.S).split()) for x in body.split(";")[:-1]]
        for name, body in structs.items()
    }
    for name, layout in _LAYOUT.items():
        expected, found = layout.split(", "), fields.get(name, [])
        if (found[: len(expected)] if name in _MAY_GROW else found) != expected:
            raise ValueError(f"XLA_FFI_{name} has changed")
    table = [x.removeprefix("* ") for x in fields["Api"][4:]]
    version = {k: int(x) for k, x in re.findall(r"#define API_(MAJOR|MINOR) (\d+)", text)}
    if version.get("MAJOR") != 0 or not set(_FUNCTIONS) <= set(table):
        raise ValueError("XLA_FFI_Api has changed")
    return version | {name: _FIRST_SLOT + table.index(name) for name in _FUNCTIONS}


@functools.cache
def interface() -> dict[str, int]:
    """`read_header` of the header that jaxlib ships."""
    return read_header(Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text("utf-8"))


@functools.cache
def _runtime() -> int:
    text = importlib.resources.files(__package__).joinpath("runtime.ll").read_text("utf-8")
    code = machine.compile_text(string.Template(text).substitute(interface()), machine.host())
    return machine.load([code], "handle")


def register(kernel: Kernel) -> None:
    """Make the kernel's name an FFI target, whose last result is each thread's scratch space."""
    with _lock:
        if kernel.name not in _registered:
            imports = {"handle": _runtime(), "instances": machine.load(kernel.code, "instances")}
            plan = (_LONG_BLOCK, 1) if kernel.refills else (0, _CHUNKS)
            numbers = f"[{', '.join(f'i64 {x}' for x in (kernel.lanes, *plan))}]"
            code = machine.compile_text(_HANDLER.format(numbers=numbers), machine.host())
            handler = jax.ffi.pycapsule(machine.load([code], "handler", imports))
            jax.ffi.register_ffi_target(kernel.name, handler, platform="cpu")
            _registered.add(kernel.name)

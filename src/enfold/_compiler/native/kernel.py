"""Turning a region into a function that XLA can call: LLVM compiles it, with `runtime.ll`."""

import functools
import hashlib
import importlib.resources
import os
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import llvmlite.binding as llvm

from enfold._compiler.native.arrays import Buffer, Storage
from enfold._compiler.native.code import Code
from enfold._compiler.native.emission import emit
from enfold._compiler.native.memory import Memory
from enfold._compiler.native.program import Region, Value
from enfold._compiler.native.scalars import kind_of

_CHUNKS = 16  # for each thread, so that one that finishes early can take over from another

# XLA keeps a target for good, so its code stays too.
_libraries: dict[str, Any] = {}


class Kernel(NamedTuple):
    """The name of an FFI target, whose last result is scratch space of this shape in bytes."""

    target: str
    scratch: tuple[int, int]


def compile_kernel(
    region: Region, size: int, rows: Sequence[int], reused: dict[int, int]
) -> Kernel:
    """Compile a region for a batch.

    Args:
        region: What one instance does.
        size: The number of instances.
        rows: The length of each operand. Where that is less than `size`, neighbours share a row.
        reused: For an operand, the result that is written over it.

    Returns:
        The registered kernel.
    """
    body, scratch = _loop_over_instances(region, size, rows, reused)
    threads = min(os.cpu_count() or 1, size)
    runtime = importlib.resources.files(__package__).joinpath("runtime.ll").read_text("utf-8")
    text = body + string.Template(runtime).substitute(
        operands=len(region.inputs),
        results=len(region.outputs) + 1,
        size=size,
        threads=threads,
        chunks=_CHUNKS,
        scratch=scratch,
    )
    name = "enfold_" + hashlib.sha256(text.encode()).hexdigest()[:32]
    if name not in _libraries:
        _libraries[name] = _load(name, text)
        handler = jax.ffi.pycapsule(_libraries[name]["handler"])
        jax.ffi.register_ffi_target(name, handler, platform="cpu")
    return Kernel(name, (threads, scratch))


def _loop_over_instances(
    region: Region, size: int, rows: Sequence[int], reused: dict[int, int]
) -> tuple[str, int]:
    """The text of `@instances`, which `runtime.ll` calls, and the scratch space that it needs."""
    code = Code()
    memory = Memory(code)
    places = [
        i for i in range(len(rows) + len(region.outputs)) if i - len(rows) not in reused.values()
    ]

    def row(value: Value, place: int, count: int, is_mutable: bool) -> Buffer:
        kind = kind_of(value.dtype)
        i = 0 if count == 1 else code.let(f"udiv i64 %i, {size // count}")
        offset = code.scale(i, value.size * kind.size)
        pointer = code.let(f"getelementptr inbounds i8, ptr %array{place}, i64 {offset}")
        return Buffer(code, value.shape, kind, Storage(pointer, is_mutable))

    inputs = [row(x, i, rows[i], i in reused) for i, x in enumerate(region.inputs)]
    over = {result: inputs[operand] for operand, result in reused.items()}
    outputs = [
        over.get(i) or row(x, len(rows) + i, size, True) for i, x in enumerate(region.outputs)
    ]
    memory.assign(outputs, emit(memory, region, inputs))

    # As arguments of a function of their own, the arrays can be declared not to overlap.
    arrays = "".join(f"ptr noalias %array{place}, " for place in places)
    loads = "\n".join(
        f"%place{place} = getelementptr ptr, ptr %arrays, i64 {place}\n"
        f"%array{place} = load ptr, ptr %place{place}"
        for place in places
    )
    declarations = "\n".join(code.declarations)
    text = f"""
{declarations}
define internal void @instance({arrays}ptr noalias %scratch, i64 %i) noinline nounwind {{
{code.text()}
ret void
}}
define internal void @instances(ptr %arrays, ptr %scratch, i64 %start, i64 %stop) {{
entry:
{loads}
br label %loop
loop:
%i = phi i64 [%start, %entry], [%next, %loop]
call void @instance({arrays}ptr %scratch, i64 %i)
%next = add i64 %i, 1
%more = icmp ult i64 %next, %stop
br i1 %more, label %loop, label %end
end:
ret void
}}
"""
    return text, memory.scratch


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
        reloc="pic",
        codemodel="small",
    )


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(_machine(), use_jit_link=True)


def _load(name: str, text: str) -> Any:
    machine = _machine()
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    library = llvm.JITLibraryBuilder().add_object_img(machine.emit_object(module))
    return library.add_current_process().export_symbol("handler").link(_linker(), name)

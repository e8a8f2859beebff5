"""Having LLVM compile its text for a processor, and loading the result into this process."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm

# Beyond so many lines, unrolling costs many seconds and gains little. So do all but the quick
# passes for code in lanes; for other code, that is from ten times as many lines.
_LONG = 10_000
_QUICK_PASSES = ("always_inliner", "sroa", "instruction_combine", "simplify_cfg")


class Target(NamedTuple):
    """A processor and a system, in LLVM's words: "x86_64-linux-gnu", "haswell", "+avx2,+fma"."""

    triple: str
    cpu: str
    features: str

    @property
    def lanes(self) -> int:
        """The 32-bit numbers in a vector register."""
        features = self.features.split(",")
        return 16 if "+avx512bw" in features else 8 if "+avx2" in features else 4


@functools.cache
def host() -> Target:
    """What this process runs on."""
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, reloc="pic", codemodel="small"
    )


def compile_text(text: str, target: Target, is_in_lanes: bool = False) -> bytes:
    """An object file. Code that is all in lanes is not vectorised again."""
    machine = _machine(target)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    lines = text.count("\n")
    tuning.slp_vectorization = tuning.loop_vectorization = not is_in_lanes
    tuning.loop_interleaving = not is_in_lanes
    tuning.loop_unrolling = not is_in_lanes and lines < _LONG
    builder = llvm.create_pass_builder(machine, tuning)
    passes = builder.getModulePassManager()
    if lines >= _LONG * (1 if is_in_lanes else 10):
        passes = llvm.create_new_module_pass_manager()
        for name in _QUICK_PASSES:
            getattr(passes, f"add_{name}_pass")()
    passes.run(module, builder)
    return machine.emit_object(module)


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(_machine(host()), use_jit_link=True)


_libraries: dict[int, Any] = {}  # XLA keeps a function for good, so its code stays too.
_numbers = itertools.count()


def load(files: Sequence[bytes], symbol: str, imports: Mapping[str, int] | None = None) -> int:
    """The address of a function in object files, which may use the `imports` by their names."""
    builder = llvm.JITLibraryBuilder().add_current_process()
    for code in files:
        builder.add_object_img(code)
    for name, address in (imports or {}).items():
        builder.import_symbol(name, address)
    number = next(_numbers)
    _libraries[number] = builder.export_symbol(symbol).link(_linker(), f"enfold{number}")
    return _libraries[number][symbol]

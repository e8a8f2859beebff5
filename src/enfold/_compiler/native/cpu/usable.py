"""Whether kernels can run in this process."""

import functools
import os
import platform
import subprocess
import sys

from enfold._compiler.native.cpu import cache, machine, xla
from enfold._compiler.progress import waiting

_TESTED = [("linux", "x86_64")]  # where enfold's own tests run with every change
_TRIAL = ["-m", "enfold._compiler.native.trial"]
_PATIENCE = 300  # seconds


@functools.cache
def unusable() -> str | None:
    """Why no kernel can run, if that is so."""
    if sys.platform == "win32":
        return "kernels do not run on Windows"
    if not machine.host().triple.startswith(("x86_64", "aarch64", "arm64")):
        return "kernels run on x86-64 and arm64 processors only"
    try:
        xla.interface()
    except (OSError, ValueError) as error:
        return f"this jaxlib's C interface is not the one that kernels know: {error}"
    if (sys.platform, platform.machine()) in _TESTED:
        return None
    name = cache.name_for(None, machine.host(), platform.platform(), sys.version)
    return cache.remembered(name, _try_kernels).decode() or None


def _try_kernels() -> bytes:
    """What went wrong in the trial, if anything. It has a process of its own, which may crash."""
    inherited = {name: x for name, x in os.environ.items() if not name.startswith("JAX_")}
    own = {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    own["PYTHONPATH"] = os.pathsep.join(sys.path)
    with waiting("trying kernels on this machine"):
        try:
            run = subprocess.run(
                [sys.executable, *_TRIAL],
                env=inherited | own,
                capture_output=True,
                timeout=_PATIENCE,
            )
        except subprocess.TimeoutExpired:
            return b"a trial of kernels on this machine did not end"
    if run.returncode:
        return f"a trial of kernels on this machine ended with status {run.returncode}".encode()
    return b""

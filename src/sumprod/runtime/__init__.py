"""How work is run: compilation, threads, memory and progress."""

from sumprod.runtime.kernels import Choice, allocating_kernel, at, helper, inline, jit_mode, kernel, wide

__all__ = ["Choice", "allocating_kernel", "at", "helper", "inline", "jit_mode", "kernel", "wide"]

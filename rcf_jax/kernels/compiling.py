"""What depends on the platform that programs are compiled for."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# On a GPU, tuning XLA's own product kernels takes about five seconds for each new program, which
# is more than most whole runs. cuBLAS needs no tuning.
_OPTIONS: dict[str, Any] = {"xla_gpu_enable_triton_gemm": False}


def outer_jit(function: Callable[..., Any], options: Any = None, **keywords: Any) -> Any:
    """`jax.jit` for programs that multiply matrices.

    JAX refuses compiler options on a call that is being traced, so there they are left out.
    """
    outer = jax.jit(function, compiler_options=_OPTIONS | (options or {}), **keywords)
    inner = jax.jit(function, **keywords)

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        leaves = jax.tree.leaves((arguments, named))
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
        return (inner if is_traced else outer)(*arguments, **named)

    return call


# `outer_jit` for loops of small steps. A CPU's cores would spend longer on handing each operation
# to one another than on the work.
serial_jit = functools.partial(
    outer_jit, options={"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"

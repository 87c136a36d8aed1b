"""What depends on the platform that programs are compiled for."""

import functools

import jax

# `jax.jit` for programs that multiply matrices.
# On a GPU, tuning XLA's own product kernels takes about five seconds for each new program, which
# is more than most whole runs. cuBLAS needs no tuning. JAX refuses such options on a nested
# call, so this is for the outermost function only.
_OPTIONS: dict[str, bool | str] = {"xla_gpu_enable_triton_gemm": False}
outer_jit = functools.partial(jax.jit, compiler_options=_OPTIONS)

# `outer_jit` for loops of small steps. A CPU's cores would spend longer on handing each operation
# to one another than on the work.
serial_jit = functools.partial(
    jax.jit, compiler_options=_OPTIONS | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"

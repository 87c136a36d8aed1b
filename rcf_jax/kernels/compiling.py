"""What depends on the platform that programs are compiled for."""

import functools

import jax

# `jax.jit` for programs that multiply matrices.
# On a GPU, tuning XLA's own product kernels takes about five seconds for each new program, which
# is more than most whole runs. cuBLAS needs no tuning. JAX refuses such options on a nested
# call, so this is for the outermost function only.
outer_jit = functools.partial(jax.jit, compiler_options={"xla_gpu_enable_triton_gemm": False})


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"

"""Choosing a device, asking what fits on it, and keeping compiled programs."""

import contextlib
import gc
import pathlib
from typing import Literal

import jax
import platformdirs
import psutil

from rcf_jax.errors import InputError
from rcf_jax.settings import checked

Accelerator = Literal["auto", "cpu", "gpu", "tpu"]

_EXTRAS = {"gpu": "cuda", "tpu": "tpu"}
_CONTAINER_LIMIT = pathlib.Path("/sys/fs/cgroup/memory.max")
_MAPS, _MAP_LIMIT = pathlib.Path("/proc/self/maps"), pathlib.Path("/proc/sys/vm/max_map_count")


def use_accelerator(accelerator: str) -> None:
    """Makes JAX run on "cpu", "gpu" or "tpu", or fails. Call it before any computation."""
    if checked("accelerator", accelerator, Accelerator) == "auto":
        return
    if accelerator == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if jax.default_backend() == accelerator:
        return
    if accelerator == "cpu":
        raise InputError("JAX already runs on an accelerator. Choose the CPU before computing.")
    raise InputError(
        f"No {accelerator.upper()} was found. On a machine that has one, install its support "
        f"with: pip install '.[{_EXTRAS[accelerator]}]'"
    )


def describe_device() -> str:
    device = jax.devices()[0]
    return (
        device.platform if device.platform == "cpu" else f"{device.platform} ({device.device_kind})"
    )


def _memory_limit() -> int:
    """The bytes that arrays can take at most: the device's, or else the machine's."""
    limits = [psutil.virtual_memory().total]
    if stats := jax.local_devices()[0].memory_stats():
        limits.append(stats.get("bytes_limit", limits[0]))
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        limits.append(int(text))
    return min(limits)


def require_memory(needed: float, who: str, remedy: str) -> None:
    """Refuses, before anything is allocated, work that takes more bytes than there are."""
    if needed > (limit := _memory_limit()):
        raise InputError(
            f"{who} needs {needed / 1e9:,.0f} GB, and there are {limit / 1e9:,.0f} GB. {remedy}"
        )


def make_room_for_programs(share: float = 0.5) -> None:
    """Forgets the compiled programs once the process has this share of the maps that it may.

    On Linux one method's programs take about a thousand memory maps, and at the limit the compiler
    crashes.
    """
    with contextlib.suppress(OSError):  # other systems have neither file
        if _MAPS.read_bytes().count(b"\n") > share * int(_MAP_LIMIT.read_text()):
            jax.clear_caches()
            gc.collect()


def cache_compilations() -> None:
    """Keeps compiled programs in the user's cache folder, unless JAX has been given another."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("rcf-jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

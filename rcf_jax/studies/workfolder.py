"""A folder that belongs to one job, and to one run of it at a time."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from rcf_jax import files
from rcf_jax.errors import InputError
from rcf_jax.training import hosts

FORMAT_VERSION = 1

_MANIFEST = "run.json"


def digest(job: Any, length: int = 8) -> str:
    return hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()[:length]


def name(title: str, job: Any = None, length: int = 8) -> str:
    """A file name made of `title` and, if there is one, the digest of `job`."""
    return re.sub(r"[^\w.-]+", "_", title[:80]) + (f"-{digest(job, length)}" if job else "")


def shared(job: dict[str, Any]) -> dict[str, Any]:
    """`job` as JSON would give it back, if every process has the same."""
    job, *others = hosts.everyones(json.loads(json.dumps(job)))
    for other in others:
        if other != job:
            raise InputError(
                f"A process has another {_difference(job, other)}. Give all the same command."
            )
    return job


@contextlib.contextmanager
def claim(folder: files.Path, job: dict[str, Any], outputs: Sequence[str]) -> Iterator[None]:
    """Holds `folder` for `job`, unless that would mix or overwrite another's work.

    Args:
        folder: Created if need be.
        job: All that decides the result, as JSON values.
        outputs: The names that the job writes in the folder.
    """
    job = shared(job)
    with contextlib.ExitStack() as held:
        hosts.once(_take, folder, job, outputs, held)
        if not all(hosts.everyones((folder / _MANIFEST).exists())):
            raise InputError(f"Not every process sees {folder}. Use gs:// or a shared drive.")
        yield


def _take(
    folder: files.Path, job: dict[str, Any], outputs: Sequence[str], held: contextlib.ExitStack
) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Choose a folder to work in.")
    _refuse_other_work(folder, job, outputs)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held.enter_context(files.locked(folder / ".lock", wait=False))
    except TimeoutError:
        raise InputError(
            f"Another run is using {folder}. Wait for it, or choose another workdir."
        ) from None
    _refuse_other_work(folder, job, outputs)
    files.write_json(folder / _MANIFEST, {"format_version": FORMAT_VERSION, "job": job})


def _refuse_other_work(folder: files.Path, job: dict[str, Any], outputs: Sequence[str]) -> None:
    present = [name for name in (*outputs, _MANIFEST) if (folder / name).exists()]
    if not present:
        return
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        version, earlier = manifest["format_version"], manifest["job"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder} holds {present[0]}, which no run of rcf-jax wrote. Choose another workdir."
        ) from None
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a newer rcf-jax. Upgrade to open it.")
    if (command := earlier.get("command", "run")) != job.get("command", "run"):
        raise InputError(f"{folder} is a work folder of `{command}`. Choose another workdir.")
    # A job that failed before it saved anything has nothing to protect.
    if earlier != job and present != [_MANIFEST]:
        raise InputError(
            f"{folder} holds a run with another {_difference(earlier, job)}. "
            "Choose another workdir, or delete this one."
        )


def _difference(earlier: dict[str, Any], now: dict[str, Any]) -> str:
    name = next(name for name in earlier | now if earlier.get(name) != now.get(name))
    before, after = earlier.get(name), now.get(name)
    if isinstance(before, dict) and isinstance(after, dict):
        return f"value among its {name}: {_difference(before, after)}"
    return f"{name} ({before}, not {after})"

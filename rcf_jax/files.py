"""Files on a disk, a mounted drive or a bucket. A crash leaves the old version of one whole."""

import contextlib
import errno
import json
import os
import pathlib
import re
import shutil
from collections.abc import Iterator
from typing import IO, Any, TypeAlias

import filelock
from etils import epath

from rcf_jax.errors import InputError

PathLike = str | os.PathLike[str]
Path: TypeAlias = pathlib.Path | epath.Path

_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK, errno.EINVAL)


def path_of(place: PathLike) -> Path:
    """A path in a bucket for `gs://…`, and otherwise an ordinary one."""
    text = re.sub(r"^gs:/(?!/)", "gs://", os.fspath(place))  # pathlib drops a slash
    if text.startswith("gs://"):
        return epath.Path(text)
    if re.match(r"\w{2,}://", text):
        raise InputError(f"{text} is neither a local path nor gs://. Mount it as a drive.")
    return pathlib.Path(text).expanduser()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a draft that takes the place of `path` once it is complete."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            yield file
            if isinstance(path, pathlib.Path) and not file.closed:
                file.flush()
                with _if_supported():
                    os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def remove_folder(folder: Path) -> None:
    if isinstance(folder, pathlib.Path):
        shutil.rmtree(folder, ignore_errors=True)
    else:
        folder.rmtree(missing_ok=True)


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Holds a lock that the operating system frees when the process dies, or raises TimeoutError.

    Buckets and some drives have none. A mere marker file would outlive a pre-empted machine and
    block its successor, so there nothing is locked.
    """
    with contextlib.ExitStack() as held:
        if isinstance(path, pathlib.Path):
            with _if_supported():
                held.enter_context(filelock.FileLock(path, blocking=wait, fallback_to_soft=False))
        yield


@contextlib.contextmanager
def _if_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise

"""The lines of a text file, with errors that name it."""

import contextlib
import io
import pathlib
from collections.abc import Iterator

import pyarrow as pa

from rcf_jax.errors import InputError


@contextlib.contextmanager
def named_errors(path: pathlib.Path, encoding: str = "utf-8") -> Iterator[None]:
    """Turns whatever stops a file from being read into an error that names it."""
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text. Set encoding to the one it has, such as cp1252 or "
            "utf-16, or save it as UTF-8 CSV."
        ) from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read: {cause(error)}. Check or replace it.") from None


def cause(error: Exception) -> str:
    """Another library's message as part of one line."""
    return " ".join(str(error).split())[:160].rstrip(".")


def text_lines(path: pathlib.Path, encoding: str) -> Iterator[str]:
    """The lines of a file, which is decompressed if its name says so."""
    with named_errors(path, encoding), io.TextIOWrapper(pa.input_stream(path), encoding) as text:
        first = text.readline().removeprefix("\ufeff")
        if "\0" in first:
            raise UnicodeError
        yield first
        yield from text

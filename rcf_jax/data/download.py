"""Checked downloads into the user's cache. A folder there is complete or absent."""

import dataclasses
import logging
import pathlib
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Mapping, Sequence

from rcf_jax.data.text import cause, text_lines
from rcf_jax.errors import InputError

_TIMEOUT_SECONDS = 30


@dataclasses.dataclass(frozen=True)
class Download:
    """A file or a zip archive, checked by its checksum or by how many lines its files have."""

    url: str
    checksum: str | None = None
    lines: Mapping[str, int] = dataclasses.field(default_factory=dict)


def cache_folder() -> pathlib.Path:
    import pooch

    return pooch.os_cache("rcf-jax") / "data"


def find_file(folder: pathlib.Path, name: str) -> pathlib.Path | None:
    """The file of this name, or its gzipped form."""
    return next((path for path in (folder / name, folder / f"{name}.gz") if path.is_file()), None)


def download(
    downloads: Sequence[Download], files: Sequence[str], folder: pathlib.Path, remedy: str
) -> None:
    """Makes `folder` hold what `downloads` bring, which must include `files`."""
    url = downloads[0].url
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
            staged = pathlib.Path(scratch) / folder.name
            staged.mkdir()
            for each in downloads:
                url = each.url
                _fetch(each, staged)
            if missing := [name for name in files if not find_file(staged, name)]:
                raise ValueError(f"it has no {missing[0]}")
            shutil.rmtree(folder, ignore_errors=True)
            staged.rename(folder)
    except (OSError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Could not download {url}: {cause(error)}. {remedy}") from None


def _fetch(source: Download, folder: pathlib.Path) -> None:
    import pooch

    logging.getLogger("rcf_jax").info("Downloading %s", source.url)
    path = folder / source.url.rpartition("/")[2]
    pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(source.url, str(path), None)
    if source.checksum:
        algorithm, digest = source.checksum.split(":")
        if pooch.file_hash(str(path), algorithm) != digest:
            raise ValueError(f"its {algorithm} checksum is not the published one")
    if path.suffix == ".zip":
        _unpack(path)
    for name, expected in source.lines.items():
        file = find_file(folder, name)
        lines = sum(bool(line.strip()) for line in text_lines(file, "latin-1")) if file else 0
        if lines != expected:
            raise ValueError(f"{name} has {lines:,} lines, not {expected:,}")


def _unpack(path: pathlib.Path) -> None:
    """Replaces an archive by its files, without the folders that they were in."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if not member.is_dir():
                member.filename = pathlib.PurePosixPath(member.filename).name
                archive.extract(member, path.parent)
    path.unlink()

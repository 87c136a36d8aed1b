"""What the jobs share: plug-in code, what decides a training's result, and its timing."""

import contextlib
import dataclasses
import importlib.metadata
import importlib.util
import inspect
import logging
import marshal
import pathlib
import platform
import re
import sys
import time
import typing
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from rcf_jax import files
from rcf_jax._version import __version__
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.splits import Split
from rcf_jax.errors import InputError
from rcf_jax.fitting import Trainer
from rcf_jax.methods.blend import Blend
from rcf_jax.methods.method import Method
from rcf_jax.serving.model import Model
from rcf_jax.settings import Settings, is_open
from rcf_jax.studies import workfolder
from rcf_jax.training import devices, replicas

Code = Sequence[files.PathLike]

_GENERATED = ("__init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__")


class Failures:
    """A line for each part of a study that failed while the others went on."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    @contextlib.contextmanager
    def surviving(self, what: str, listed: bool = True) -> Iterator[None]:
        try:
            yield
        except OSError:  # a full disk would fail every part
            raise
        except Exception as error:
            if jax.process_count() > 1 and not isinstance(error, InputError):
                raise  # it may be this process's alone, and the others would fall out of step
            if listed:
                kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
                self.lines.append(f"{what}: {kind}{' '.join(str(error).split())}")
                logging.getLogger("rcf_jax").warning("Failed: %s", self.lines[-1])


def import_plugin(path: files.PathLike) -> None:
    path = pathlib.Path(path)
    spec = importlib.util.spec_from_file_location(f"rcf_plugin_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"The plug-in {path} is not a Python file. Check its path.")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def identity(method: Method, split: Split, seed: int, refit: bool, code: Code) -> dict[str, Any]:
    """All that decides the trained model, as JSON values that are the same on any machine."""
    read = method.file_digests
    return {
        "method": method.name,
        "settings": method.settings,
        "seed": seed,
        "refit": bool(refit),
        "data fingerprint": split.data.fingerprint(),
        "protocol": split.protocol,
        "split": workfolder.digest(
            fingerprints(split.train, split.validation, split.validation.negatives)
        ),
        "version of the plug-in code": code_digest(method, code),
    } | ({"content of the files that it reads": read} if read else {})


def code_digest(thing: Settings | type, code: Code) -> str | None:
    """A digest of `code` and of the classes of `thing` that are not built in, if there are any."""
    sources = [pathlib.Path(path).read_bytes() for path in code]
    texts = sorted({text.hex() for text in (*sources, *map(_source, _own_classes(thing)))})
    return workfolder.digest(texts) if texts else None


def fingerprints(*parts: Interactions | None) -> list[str]:
    return [part.fingerprint() for part in parts if part is not None]


def changed_settings(method: Method) -> dict[str, Any]:
    defaults = {field.name: field.default for field in dataclasses.fields(method)}
    return {name: value for name, value in method.settings.items() if value != defaults[name]}


def can_use_plugins(method: Method) -> bool:
    """A built-in method can reach a plug-in only through a setting of free text."""
    hints = typing.get_type_hints(type(method))
    names_something = any(hints[name] in (str, str | None) for name in changed_settings(method))
    through_member = any(map(can_use_plugins, _members(method)))
    return names_something or through_member or bool(_own_classes(method))


def timed_fit(trainer: Trainer, method: Method, split: Split, refit: bool) -> Model:
    """The model, with the seconds that it took and the device among its `training` facts."""
    started = time.monotonic()
    model = trainer.fit(method, split.train, split.validation, refit and split.train_and_validation)
    sharers = team.size if (team := replicas.team()) else 1
    seconds = (time.monotonic() - started) / sharers
    facts = {"seconds": round(seconds, 2), "device": devices.describe_device()}
    return dataclasses.replace(model, training=model.training | facts)


def versions() -> dict[str, str]:
    libraries = ("jax", "jaxlib", "flax", "optax", "numpy")
    own = {"rcf_jax": __version__, "python": platform.python_version()}
    return own | {name: importlib.metadata.version(name) for name in libraries}


def _source(kind: type) -> bytes:
    """The class's file or, for one from a notebook, the compiled code that it leads to there."""
    path = pathlib.Path(getattr(inspect.getmodule(kind), "__file__", None) or "")
    if path.is_file():
        return path.read_bytes()
    found: list[Any] = [kind]
    for each in found:  # the list grows as it is read
        if inspect.isclass(each):
            members = (value for name, value in vars(each).items() if name not in _GENERATED)
            named = [getattr(member, "fget", member) for member in members] + list(each.__bases__)
        else:
            named = [each.__globals__.get(name) for name in each.__code__.co_names]
            named.append(getattr(each, "__wrapped__", None))
        for other in named:
            is_code = inspect.isclass(other) or inspect.isfunction(other)
            if is_code and other.__module__ == kind.__module__ and other not in found:
                found.append(other)
    return marshal.dumps([each.__code__ for each in found if inspect.isfunction(each)], 2)


def _own_classes(thing: Settings | type) -> list[type]:
    kinds = (thing if isinstance(thing, type) else type(thing)).__mro__
    own = [kind for kind in kinds if not re.match(r"(rcf_jax\.|abc$|builtins$)", kind.__module__)]
    return own + [kind for member in _members(thing) for kind in _own_classes(member)]


def _members(thing: Settings | type) -> Sequence[Method]:
    """Those that a blend was given. Its usual ones are all built in."""
    return thing.members if isinstance(thing, Blend) and not is_open(thing.members) else ()

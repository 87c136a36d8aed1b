"""A model on disk: `model.json`, and the NumPy archive that it names. Nothing is pickled.

The archive is written first, under a new name, and `model.json` is replaced last. So the folder
holds a whole model, old or new, at every moment.
"""

import json
import re
import secrets
import zipfile
from typing import Any

import jax
import numpy as np
import pyarrow as pa
from flax import traverse_util

from rcf_jax import files
from rcf_jax._version import __version__
from rcf_jax.data import packing
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.side import SideData
from rcf_jax.data.vocabulary import Vocabulary
from rcf_jax.errors import InputError
from rcf_jax.methods.method import METHODS, Method, method_of
from rcf_jax.objectives.losses import Params
from rcf_jax.serving.rerankers import Reranker

FORMAT = "rcf-jax model"
FORMAT_VERSION = 1

_MANIFEST, _LOCK = "model.json", ".lock"
_OWN_FILE = re.compile(r"\.?(arrays-[0-9a-f]{8}\.npz|model\.json(?=\.draft))(\.draft)?|\.lock")


def is_model(folder: files.Path) -> bool:
    try:
        return json.loads((folder / _MANIFEST).read_bytes())["format"] == FORMAT
    except (OSError, ValueError, KeyError, TypeError):
        return False


def write(
    folder: files.PathLike,
    method: Method,
    params: Params,
    history: Interactions,
    training: dict[str, Any],
    reranker: Reranker | None,
) -> None:
    folder = files.path_of(folder)
    unused = folder.is_dir() and all(_OWN_FILE.fullmatch(path.name) for path in folder.iterdir())
    if folder.exists() and not unused and not is_model(folder):
        raise InputError(f"{folder} exists and is not a saved model. Choose a new or empty folder.")
    names = {
        "users": history.user_ids.tolist(),
        "items": history.item_ids.tolist(),
        "titles": None if history.titles is None else history.titles.to_pylist(),
    }
    needs_ratings = method.predicts_ratings or history.min_rating is not None
    kept = ("user", "item", "weight", *(["rating"] if needs_ratings else []))
    side = {name: x for name, x in history.side.tables.items() if name in method.saved_side}
    side = history.replace(side=SideData(**side)).own_side.tables
    tree = {
        "params": params,
        "history": {role: column for role, column in history.columns.items() if role in kept},
        "names": packing.packed(names),
        "reranker": reranker.arrays if reranker else {},
        "side": {name: packing.packed_table(table) for name, table in side.items()},
    }
    archive = f"arrays-{secrets.token_hex(4)}.npz"
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "method": method.name,
        "settings": method.settings,
        "data": {"name": history.name, "min_rating": history.min_rating},
        "arrays": archive,
        "training": training,
        "reranker": reranker and reranker.described,
    }
    folder.mkdir(parents=True, exist_ok=True)
    with files.locked(folder / _LOCK):  # two saves must not remove each other's archives
        with files.replacing(folder / archive) as file:
            np.savez(file, allow_pickle=False, **traverse_util.flatten_dict(tree, sep="/"))
        files.write_json(folder / _MANIFEST, manifest)
        for path in folder.iterdir():
            if path.name not in (archive, _LOCK) and _OWN_FILE.fullmatch(path.name):
                path.unlink()


def read_manifest(folder: files.Path) -> dict[str, Any]:
    if not is_model(folder):
        hint = f"Use {folder / 'model'}." if is_model(folder / "model") else "Train one first."
        raise InputError(f"{folder} is not a saved model. {hint}")
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{folder} has format version {manifest['format_version']}, and this rcf-jax reads up "
            f"to {FORMAT_VERSION}. Upgrade rcf-jax."
        )
    return manifest


def read(
    folder: files.PathLike, kind: type[Method] | None = None
) -> tuple[Method, Params, Interactions, dict[str, Any], Reranker | None]:
    folder = files.path_of(folder)
    manifest = read_manifest(folder)
    if kind is None and manifest["method"] not in METHODS:
        raise InputError(
            f"{folder} holds the method {manifest['method']!r}, which is not registered. "
            "Import the code that registers it, name that file with --plugin, or pass its class."
        )
    try:
        with (
            (folder / manifest["arrays"]).open("rb") as file,
            np.load(file, allow_pickle=False) as archive,
        ):
            tree = traverse_util.unflatten_dict(dict(archive), sep="/")
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{folder / manifest['arrays']} is missing or damaged. Copy the whole folder again."
        ) from error
    names = packing.unpacked(tree["names"])
    side = {name: packing.unpacked_table(each) for name, each in tree.get("side", {}).items()}
    history = Interactions(
        user_ids=Vocabulary(names["users"]),
        item_ids=Vocabulary(names["items"]),
        titles=None if names["titles"] is None else pa.array(names["titles"], pa.string()),
        side=SideData(**side),
        **tree["history"],
        **manifest["data"],
    )
    method = method_of(kind or manifest["method"], manifest["settings"])
    reranker = Reranker.restored(manifest.get("reranker"), tree.get("reranker", {}))
    return method, jax.device_put(tree.get("params", {})), history, manifest["training"], reranker

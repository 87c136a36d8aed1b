"""Work folders in a bucket and on a mounted drive. Both are mocks, over a local folder."""

import errno
import fcntl
import json
import os
import pathlib
import shutil
import socket
import types

import fsspec
import pytest
from etils.epath import backend
from fsspec.implementations import dirfs
from orbax.checkpoint._src.path import gcs_utils

import rcf_jax as rcf
from rcf_jax import files
from rcf_jax.training import loop
from rcf_jax.training.checkpoints import Checkpoints

MF = {"dim": 6, "epochs": 3, "penalty": 0.04}


class Bucket(dirfs.DirFileSystem):
    def _join(self, path):
        return super()._join(path.removeprefix("gs://") if isinstance(path, str) else path)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """Sends `gs://bucket` to a folder, for etils and for TensorStore alike."""
    root = tmp_path / "cloud"
    (root / "bucket").mkdir(parents=True)
    mock = Bucket(str(root), fsspec.filesystem("file"))

    def store(path):
        return {"driver": "file", "path": f"{root}/{str(path).removeprefix('gs://')}/"}

    monkeypatch.setenv("EPATH_USE_TF", "false")
    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", lambda _: mock)
    monkeypatch.setattr(gcs_utils, "get_kvstore_for_gcs", store)
    for client in ("_get_bucket_info", "_get_storage_client", "_get_storage_control_client"):
        monkeypatch.delattr(gcs_utils, client)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a host was looked up"))
    monkeypatch.chdir(tmp_path)
    yield "gs://bucket/work"
    assert list(tmp_path.iterdir()) == [root]  # no path was taken for a local one


@pytest.fixture
def drive(tmp_path, monkeypatch):
    """A folder with no locks, no fsync, no renaming of folders and no known size."""

    def unsupported(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(os, "fsync", unsupported)
    monkeypatch.setattr(os, "rename", unsupported)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(total=0, free=0))
    return tmp_path / "work [1]"


@pytest.mark.parametrize("place", ["bucket", "drive"])
def test_a_run_resumes_and_its_model_is_restored(request, place, split, monkeypatch, same_weights):
    workdir, advance, epochs = request.getfixturevalue(place), loop._advance, []

    def second_fails(run, *others):
        epochs.append(run.epoch + 1)
        if len(epochs) == 2:
            raise KeyboardInterrupt
        advance(run, *others)

    unbroken = rcf.fit("mf", split.train, validation=split.validation, **MF)
    monkeypatch.setattr(Checkpoints, "due", lambda _: True)
    monkeypatch.setattr(loop, "_advance", second_fails)
    with pytest.raises(KeyboardInterrupt):
        rcf.run("mf", split, workdir, **MF)
    (files.path_of(workdir) / "checkpoints/fit/2").mkdir()  # a save that was cut short
    run = rcf.run("mf", split, workdir, **MF)
    assert epochs == [1, 2, 2, 3]
    same_weights(rcf.restore(f"{workdir}/model").params, unbroken.params)
    assert json.loads((run.folder / "metrics.json").read_text())["test"] == run.result.summary
    assert not (run.folder / "checkpoints").exists()
    with pytest.raises(rcf.InputError, match="another seed"):
        rcf.run("mf", split, workdir, seed=1, **MF)


def test_studies_keep_their_work_in_a_bucket(bucket, data, split, monkeypatch):
    def studies():
        tuned = rcf.tune("itemknn", split, f"{bucket}/tune", trials=1, preset=f"{bucket}/knn.toml")
        compared = rcf.compare(["popular"], data, f"{bucket}/compare", seeds=1)
        options = {"threats": ["average:level=0.1"], "seeds": 1, "detectors": [], "epsilons": []}
        stressed = rcf.stress(["popular"], data, f"{bucket}/stress", **options)
        assert not compared.failures + stressed.failures
        return tuned.method, compared.results.to_csv(), stressed.results.to_csv()

    first = studies()
    monkeypatch.delattr(loop, "train")
    assert studies() == first
    for name in ("knn.toml", "compare/results.csv", "stress/report.html"):
        assert files.path_of(f"{bucket}/{name}").read_bytes()


def test_another_kind_of_address_is_refused():
    with pytest.raises(rcf.InputError, match="Mount it"):
        files.path_of("s3://bucket/work")


def test_a_failed_sync_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    files.write_text(tmp_path / "a", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        files.write_text(tmp_path / "a", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_bucket_survives_pathlib():
    assert str(files.path_of(pathlib.Path("gs://bucket/run"))) == "gs://bucket/run"

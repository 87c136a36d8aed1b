"""Public sets from a folder, and downloads from a server on the loopback address."""

import dataclasses
import functools
import gzip
import hashlib
import http.server
import threading
import zipfile

import numpy as np
import pytest

from rcf_jax.data import public
from rcf_jax.data.download import Download
from rcf_jax.data.loading import load
from rcf_jax.errors import InputError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, and no address but those that a test sets."""
    for name, each in public.PUBLIC_SETS.items():
        monkeypatch.setitem(public.PUBLIC_SETS, name, dataclasses.replace(each, downloads=()))
    monkeypatch.setattr(public, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.delenv("RCF_DATA_DIR", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache"


@pytest.fixture
def archive(tmp_path):
    path = tmp_path / "served" / "ml-1m.zip"
    path.parent.mkdir()
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("ml-1m/ratings.dat", "1::20::4::900000000\n2::30::5::900000001\n")
        file.writestr("ml-1m/movies.dat", "20::Café: Two::A\n30::Three::B\n".encode("latin-1"))
    return path


@pytest.fixture
def publish(archive):
    """Points ml-1m at a file on a server of the test's own."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=archive.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def publish(file=archive.name, **checks):
            downloads = (Download(f"http://127.0.0.1:{server.server_port}/{file}", **checks),)
            sets = public.PUBLIC_SETS
            sets["ml-1m"] = dataclasses.replace(sets["ml-1m"], downloads=downloads)

        yield publish
        server.shutdown()


def test_a_set_is_downloaded_once(publish, archive):
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    publish(checksum=f"sha256:{digest}", lines={"ratings.dat": 2})
    data = load("ml-1m")
    assert (data.name, data.rating.tolist()) == ("ml-1m", [4, 5])
    assert data.titles.to_pylist() == ["Café: Two", "Three"]
    archive.unlink()
    assert load("ml-1m").fingerprint() == data.fingerprint()


@pytest.mark.parametrize(
    ("served", "message"),
    [
        ({"checksum": "md5:0"}, "md5 checksum"),
        ({"lines": {"ratings.dat": 3}}, "2 lines, not 3"),
        ({"file": "gone.zip"}, "404"),
        ({"file": "page.zip"}, "not a zip file"),
    ],
)
def test_a_failed_download_leaves_nothing(publish, archive, cache, served, message):
    archive.with_name("page.zip").write_text("<html>")
    publish(**served)
    with pytest.raises(InputError, match=f"^Could not download .*{message}.* Put ratings.dat in"):
        load("ml-1m")
    assert not list(cache.iterdir())


def test_a_set_with_no_address_says_what_to_put_where(tmp_path):
    with pytest.raises(InputError, match=r"Put profiles\.txt in .*amazon-spam"):
        load("amazon-spam", data_dir=tmp_path)
    with pytest.raises(InputError, match="There is no folder"):
        load("amazon-spam", data_dir=tmp_path / "misspelt")


def test_fixed_negatives(tmp_path, monkeypatch):
    folder = tmp_path / "ml-1m-ncf"
    folder.mkdir()
    (folder / "ml-1m.train.rating.gz").write_bytes(gzip.compress(b"0\t0\t5\n1\t2\t3\n1\t3\t4\n"))
    (folder / "ml-1m.test.rating").write_text("0\t1\t4\t900000000\n1\t0\t2\t900000001\n")
    (folder / "ml-1m.test.negative").write_text("(0,1)\t3\t1\t2\n(1,0)\t1\n")
    monkeypatch.setenv("RCF_DATA_DIR", str(tmp_path))
    for data in (load("ml-1m-ncf"), load(folder)):
        assert data.item_ids.tolist() == ["0", "1", "2", "3"]
        assert data.given.negatives.seen.toarray().tolist() == [[0, 0, 1, 1], [0, 1, 0, 0]]


@pytest.mark.parametrize(
    ("name", "rows", "shape"),
    [
        ("ml-100k", 100_000, (943, 1_682)),
        ("ml-1m", 1_000_209, (6_040, 3_706)),
        ("ml-latest-small", 100_836, (610, 9_724)),
        ("amazon-digital-music", 64_706, (5_541, 3_568)),
        ("amazon-toy", 167_597, (19_412, 11_924)),
        ("amazon-musical-instruments", 10_261, (1_429, 900)),
        ("gowalla", 810_128, (29_858, 40_981)),
    ],
)
def test_published_sizes(data_dir, name, rows, shape):
    data = load(name, data_dir=data_dir)
    assert (len(data), data.shape) == (rows, shape)
    assert not name.startswith("ml-") or data.titles.null_count == 0


def test_the_ncf_split(data_dir):
    data = load("ml-1m-ncf", data_dir=data_dir)
    test, negatives = data.given.test, data.given.negatives
    assert (len(data), len(test), len(negatives)) == (994_169, 6_040, 6_040 * 99 - 156)
    assert data.shape == test.shape == negatives.shape == (6_040, 3_706)
    assert not test.has_pairs(negatives).any()


def test_labels_are_not_ratings(data_dir):
    sgdl, adressa = (load(name, data_dir=data_dir) for name in ("sgdl-ml100k", "adressa"))
    assert (sgdl.rating, np.count_nonzero(~sgdl.label)) == (None, 11_899)
    assert (len(adressa), list(adressa.columns)) == (419_491, ["user", "item"])
    assert adressa.given.test.label.all()
    assert not adressa.given.validation.label.all()

import io
import json
import signal
import time
import tomllib

import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf

SMALL = "--dataset=synthetic:users=300,items=160,rows=5000"

# Mult-VAE that dawdles while a file named `slow` exists, so that a test can catch it mid-run.
DAWDLER = """
import dataclasses, pathlib, time
import rcf_jax as rcf

@rcf.register("dawdler")
class Dawdler(rcf.METHODS["multvae"]):
    def phases(self, data):
        [phase] = super().phases(data)

        def run_epoch(*arguments):
            time.sleep(0.4 * pathlib.Path("slow").exists())
            return phase.run_epoch(*arguments)

        return [dataclasses.replace(phase, run_epoch=run_epoch, patience=None)]
"""
DAWDLE = SMALL, "--plugin=dawdler.py", "--model=dawdler", "--set=epochs=60", "--refit"


def weights(folder):
    [archive] = (folder / "model").glob("*.npz")
    with np.load(archive) as arrays:
        return {name: array.tobytes() for name, array in arrays.items()}


@pytest.fixture(scope="module")
def unbroken(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dawdler")
    (folder / "dawdler.py").write_text(DAWDLER)
    binary("run", *DAWDLE, "--workdir=unbroken", cwd=folder)
    return folder / "unbroken"


def test_a_killed_run_resumes_to_the_same_weights(unbroken, start, binary):
    home = unbroken.parent
    (home / "slow").touch()
    process = start("run", *DAWDLE, "--workdir=killed", cwd=home)
    while process.poll() is None and not list(home.glob("killed/checkpoints/fit/[0-9]")):
        time.sleep(0.05)
    process.kill()
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    assert not (home / "killed" / "model").exists()
    (home / "slow").unlink()
    assert "Resuming" in binary("run", *DAWDLE, "--workdir=killed", cwd=home).stderr
    assert weights(home / "killed") == weights(unbroken)


def test_a_plugins_model_is_restored_by_name(unbroken, binary):
    flags = "--workdir=unbroken", "--users=1"
    assert "--plugin" in binary("recommend", *flags, cwd=unbroken.parent, fails=True).stderr
    served = binary("recommend", *flags, "--plugin=dawdler.py", cwd=unbroken.parent)
    assert len(served.stdout.splitlines()) == 11


def test_from_a_file_to_recommendations(data, binary, tmp_path):
    data.to_frame().set_axis(["who", "what", "stars", "when"], axis=1).to_csv(tmp_path / "r.csv")
    columns = "--columns=user=who,item=2,rating=stars,time=when"
    flags = "--dataset=r.csv", columns, "--model=ease", "--cutoffs=5", "--min_rating=3"
    shown = binary("run", *flags, "--workdir=out", cwd=tmp_path)
    split = rcf.split(data, min_rating=3)
    expected = rcf.evaluate(rcf.fit("ease", split.train, validation=split.validation), split, 5)
    record = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert record["test"] == pytest.approx(expected.summary)
    assert f"{expected.summary['ndcg@5']:.4f}" in shown.stdout
    assert split.protocol in shown.stdout
    assert "'who' as the user" in shown.stderr

    (tmp_path / "r.csv").unlink()
    model = rcf.restore(tmp_path / "out" / "model")
    printed = binary("recommend", "--workdir=out", "--users=1,12", "--k=3", cwd=tmp_path).stdout
    lists = pd.read_csv(io.StringIO(printed), dtype=str)
    assert lists["item"].tolist() == model.recommend([1, 12], k=3)["item"].tolist()
    binary("recommend", "--workdir=out", "--output=all.parquet", cwd=tmp_path)
    assert pd.read_parquet(tmp_path / "all.parquet")["user"].nunique() == 300


@pytest.mark.parametrize(
    ("name", "flag", "message"),
    [
        ("run", "--accelerator=tpu", "pip install '.[tpu]'"),
        ("run", "--accelerator=gpu", "pip install '.[cuda]'"),
        ("run", "--set=dropuot=0.1", "Did you mean 'dropout'"),
        ("run", "--cutoffs=0", "at least 1"),
        ("run", "--dataset=missing.csv", "missing.csv"),
        ("recommend", "--workdir=nothing", "not a saved model"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(binary, tmp_path, name, flag, message):
    [line] = binary(name, flag, cwd=tmp_path, fails=True).stderr.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_a_preset_goes_from_tune_to_run_and_compare(binary, tmp_path):
    binary("tune", SMALL, "--model=itemknn", "--trials=2", "--preset=knn.toml", cwd=tmp_path)
    tuned = tomllib.loads((tmp_path / "knn.toml").read_text())["settings"]
    flags = "--preset=knn.toml", "--set=shrinkage=7", "--workdir=out"
    binary("run", SMALL, *flags, cwd=tmp_path)
    record = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert (tuned | {"shrinkage": 7}).items() <= record["settings"].items()

    (tmp_path / "broken.py").write_text(
        "import rcf_jax as rcf\n"
        "rcf.register('broken')(type('Broken', (rcf.METHODS['popular'],), {'phases': None}))"
    )
    flags = "--models=broken,knn.toml", "--plugin=broken.py", "--seeds=1", "--protocol=random"
    shown = binary("compare", SMALL, *flags, cwd=tmp_path, fails=True)
    assert "knn" in shown.stdout and "random 80/10/10" in shown.stdout
    assert shown.stderr.splitlines()[-1].startswith("Error: broken on")

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rcf_jax as rcf
from rcf_jax.studies.datasets import Dataset, with_clean_rows
from rcf_jax.training import devices, loop

EASE = rcf.METHODS["ease"]
METHODS = {"popular": "popular", "weak": EASE(penalty=1), "strong": EASE(penalty=100)}
STUDY = """
seeds = 1
metrics = ["hr@10"]
plugins = ["own.py"]

[[datasets]]
label = "rated"
path = "rows.csv"
rankings = ["full", 20]
false_below = 3

[[datasets]]
label = "unlabelled"
path = "rows.csv"

[[variants]]
label = "preset"
on.rated = {preset = "ease.toml", published.20 = {"hr@10" = 0.5}}
datasets = ["rated"]

[[variants]]
label = "oracle"
model = "popular"
clean_rows = true

[[variants]]
model = "own"
tune = 2
datasets = ["rated"]
"""
PLUGIN = """
import rcf_jax as rcf

@rcf.register("own")
class Own(rcf.METHODS["ease"]):
    penalty: float = rcf.setting(9.0, search=(10, 500))
"""


@pytest.fixture
def trainings(monkeypatch):
    train, calls = loop.train, []
    monkeypatch.setattr(loop, "train", lambda *a, **k: calls.append(None) or train(*a, **k))
    return calls


@pytest.fixture
def study(data, tmp_path):
    data.to_frame().to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "ease.toml").write_text('method = "ease"\nsettings.penalty = 50')
    (tmp_path / "own.py").write_text(PLUGIN)
    (tmp_path / "study.toml").write_text(STUDY)
    yield tmp_path / "study.toml"
    rcf.METHODS.pop("own", None)


def evaluated(method, split):
    return rcf.evaluate(rcf.fit(method, split.train, validation=False), split, 10)


def test_the_tests_are_scipys_under_holms_correction(data, split, tmp_path):
    users = {name: evaluated(each, split).per_user["ndcg@10"] for name, each in METHODS.items()}
    options = {"seeds": 2, "metrics": ["ndcg@10"]}
    named = rcf.compare(METHODS, data, tmp_path, baseline="weak", **options).results
    assert named["mean"].tolist() == pytest.approx([each.mean() for each in users.values()])
    low, high = stats.ttest_1samp(users["popular"], 0).confidence_interval()
    assert named["margin"][0] == pytest.approx((high - low) / 2)
    raw = [stats.ttest_rel(users[name], users["weak"]).pvalue for name in ("popular", "strong")]
    expected = [2 * min(raw), max(2 * min(raw), max(raw))]
    assert sorted(named["p_holm"].dropna()) == pytest.approx(expected, rel=1e-6, abs=0)

    best = rcf.compare(METHODS, data, tmp_path, **options).results
    assert set(best["against"]) == {"strong"}
    of_three_pairs = 3 * stats.ttest_rel(users["popular"], users["strong"]).pvalue
    assert best["p_holm"][0] == pytest.approx(of_three_pairs, rel=1e-6, abs=0)


def test_each_seed_has_its_own_split(data, tmp_path):
    found = rcf.compare(["popular"], data, tmp_path, seeds=2, protocol="held_out_users").results
    splits = [rcf.split(data, "held_out_users", seed=seed) for seed in (0, 1)]
    expected = np.mean([evaluated("popular", each).summary["ndcg@10"] for each in splits])
    assert found["mean"][0] == pytest.approx(expected)


def test_a_study_grows_and_takes_cells_from_elsewhere(data, tmp_path, trainings, monkeypatch):
    here, there = tmp_path / "here", tmp_path / "there"
    with monkeypatch.context() as patch:
        patch.setattr(devices, "describe_device", lambda: "another device")
        rcf.compare(METHODS, data, there, seeds=2, variants=["weak"])
    shutil.copytree(there / "cells", here / "cells")
    partial = rcf.compare(METHODS, data, here, seeds=1, variants=["popular"])
    assert (set(partial.results["variant"]), len(trainings)) == ({"popular", "weak"}, 3)
    renamed = {"a": "popular", "b": METHODS["weak"]}
    [table] = rcf.compare(renamed, data, here, seeds=2, cutoffs=[20]).tables
    assert len(trainings) == 4
    assert [row[-1] for row in table.grid] == [
        "Device",
        devices.describe_device(),
        "another device",
    ]

    next(here.glob("cells/popular-seed1*")).write_bytes(b"PAR1 cut short")
    assert not rcf.compare(renamed, data, here, seeds=2).failures
    assert len(trainings) == 5
    assert not rcf.compare(["popular"], data, here, seeds=1, cutoffs=[7]).results.empty


def test_a_study_file(study, data, trainings):
    done = rcf.compare(study, workdir=study.parent / "out")
    [failure] = done.failures
    assert failure.startswith("oracle on unlabelled: clean_rows needs labels")
    assert len(trainings) == 3 + 2
    labelled = rcf.load(study.with_name("rows.csv"))
    labelled = labelled.replace(label=labelled.rating >= 3)
    splits = rcf.split(labelled), rcf.split(labelled, negatives=20)
    rows = pd.read_csv(done.folder / "results.csv").query("variant == 'preset'")
    expected = [evaluated(EASE(penalty=50), each).summary["hr@10"] for each in splits]
    assert rows["mean"].tolist() == pytest.approx(expected)
    assert rows["published"].fillna(0).tolist() == [0, 0.5]

    trainings.clear()
    assert not rcf.compare(study, workdir=done.folder, datasets=["rated"]).failures
    assert not trainings
    study.with_name("own.py").write_text(PLUGIN + "    unused = 1")
    rcf.compare(study, workdir=done.folder)
    assert len(trainings) == 1 + 2


def test_the_oracle_has_only_true_rows_and_the_same_task(data):
    dataset = Dataset("rated", data, {"false_below": 3})
    noisy, _ = dataset.splits(dataset.load(), 0)
    clean = with_clean_rows(noisy)
    assert len(clean.train) == (noisy.train.rating >= 3).sum() < len(noisy.train)
    assert (clean.test.history.seen != noisy.test.history.seen).nnz == 0
    assert clean.test.history.positives.nnz < noisy.test.history.positives.nnz
    assert evaluated("popular", clean).counts == evaluated("popular", noisy).counts


def test_given_negatives_can_be_used_or_not(split):
    sampled = rcf.split(split.data, negatives=5).test.negatives
    data = rcf.load(split.train.to_frame(), test=split.test.to_frame())
    given = type(data.given)(
        None, data.given.test, sampled.renumbered(data.user_ids, data.item_ids)
    )
    dataset = Dataset("given", None, {"rankings": ["full", "fixed", 9]})
    _, tests = dataset.splits(data.replace(given=given), 0)
    rankings = [each.protocol.partition(", ")[2] for each in tests.values()]
    assert rankings == ["full ranking", "fixed negatives", "9 sampled negatives"]


def test_a_bug_in_one_method_does_not_lose_the_rest(data, tmp_path):
    class Broken(EASE):
        def phases(self, data):
            raise KeyError("oops")

    done = rcf.compare([Broken, "popular"], data, tmp_path, seeds=1)
    assert done.failures == ["Broken on synthetic, seed 0: KeyError: 'oops'"]
    assert set(done.results["variant"]) == {"popular"}


def test_another_commands_folder_is_refused(data, split, tmp_path):
    rcf.run("popular", split, tmp_path)
    with pytest.raises(rcf.InputError, match="work folder of `run`"):
        rcf.compare(["popular"], data, tmp_path)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("seeds = 1", "seed = 1", "Did you mean 'seeds'"),
        ("seeds = 1", "seeds = 0", "at least 1"),
        ("seeds = 1", "seeds =", "not TOML"),
        ("seeds = 1", 'baseline = "oracel"', "Did you mean 'oracle'"),
        ('["hr@10"]', '["ndgc"]', "Did you mean 'ndcg'"),
        ('["own.py"]', '"own.py"', "as a list"),
        ("false_below", "false_under", "Did you mean 'false_below'"),
        ("false_below = 3", 'protocol = "randon"', "Did you mean 'random'"),
        ('"full", 20', '"all", 20', "ranking 'all'"),
        ("on.rated", "on.ratd", "Did you mean 'rated'"),
        ("published.20", "published", "ranking of published"),
        ("ease.toml", "absent.toml", "Cannot read the preset"),
        ("rows.csv", "absent.csv", "absent.csv"),
        ('label = "oracle"', 'label = "own"', "repeated"),
        ("tune = 2", "settings.penalti = 2", "Did you mean 'penalty'"),
        ("tune = 2", "settings = 2", "Write a table"),
    ],
)
def test_a_mistake_in_the_file_is_named_before_any_work(study, right, wrong, message):
    study.write_text(STUDY.replace(right, wrong))
    with pytest.raises(rcf.InputError, match=message):
        rcf.compare(study, workdir=study.parent / "out")
    assert not (study.parent / "out").exists()


def test_each_seed_with_other_test_rows_is_tuned_anew(tmp_path):
    (tmp_path / "study.toml").write_text(
        'seeds = 2\n[[datasets]]\nlabel = "S"\nname = "synthetic:users=60,items=40,rows=600"\n'
        'protocol = "random"\n[[variants]]\nlabel = "E"\nmodel = "ease"\ntune = 1\n'
    )
    assert not rcf.compare(tmp_path / "study.toml", workdir=tmp_path / "out").failures
    assert len(list((tmp_path / "out" / "presets").iterdir())) == 2

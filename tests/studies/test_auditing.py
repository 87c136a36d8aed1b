import json

import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.corruption import threat_of
from rcf_jax.detectors import combined
from rcf_jax.metrics import detection
from rcf_jax.reports import export
from rcf_jax.studies import audit_files, detecting


@pytest.fixture(scope="module")
def town():
    return rcf.generate(users=600, items=600, rows=18_000)


@pytest.fixture(scope="module")
def planted(town):
    return threat_of("average", {"level": 0.04}).apply(town)


@pytest.fixture(scope="module")
def found(planted):
    return rcf.audit(planted.data)


def fakes_of(planted):
    return planted.data.user_ids[np.flatnonzero(planted.is_fake)].to_pylist()


def test_the_queues_lead_with_the_fakes_and_their_target(planted, found):
    [target] = planted.data.item_ids[planted.targets].to_pylist()
    assert set(found.users.user[:24]) == set(fakes_of(planted))
    assert found.users.reason[:24].str.contains(f"on item {target}:").all()
    assert tuple(found.items.loc[0, ["item", "direction", "flagged"]]) == (target, "push", True)
    for queue in (found.users, found.items, found.rows):
        assert queue.suspicion.is_monotonic_decreasing and queue.suspicion.between(0, 1).all()


def test_planted_rows_are_evidence_and_never_noise(planted, found):
    rows = found.rows[found.rows.user.isin(fakes_of(planted))]
    assert len(rows) == planted.changed.sum() and rows.planted.all() and not rows.suspicion.any()
    behind = found.evidence(user="fake-1")
    assert len(behind) == 30 and behind.item[0] == found.items.item[0]
    assert len(found.evidence()) == found.rows.planted.sum()
    with pytest.raises(rcf.InputError, match="no item 'nothing'"):
        found.evidence(item="nothing")


def test_the_cleaned_copy_is_the_data_before_the_attack(town, found):
    np.testing.assert_array_equal(found.cleaned().pair_keys, town.pair_keys)
    assert len(found.cleaned(drop_noise=True)) == len(town) - found.rows.flagged.sum() < len(town)


def test_known_accounts_expose_a_ring_of_real_users(town):
    ring = [str(user) for user in range(100, 120)]
    favours = pd.DataFrame({"user": ring, "item": "new", "rating": 5})
    data = rcf.load(pd.concat([town.to_frame().drop(columns="time"), favours]))
    assert rcf.audit(data).users.user[:20].isin(ring).sum() <= 3
    told = rcf.audit(data, known_bad=ring[:10], known_good=[119]).users
    assert set(told.user[:10]) == set(ring[:10]) and set(told.user[10:24]) >= set(ring[10:19])
    assert told.reason[10:15].str.contains("item new: 10 high ratings from accounts known").all()
    assert tuple(told.iloc[-1][["user", "suspicion"]]) == ("119", 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"known_good": ["1", "zed"]}, "known_good names .*'zed'"),
        ({"known_good": 7, "known_bad": "7"}, "both name '7'"),
        ({"model": 3}, "model is a int"),
        ({"seed": -1}, "seed=-1"),
    ],
)
def test_bad_options_are_named(data, options, message):
    with pytest.raises(rcf.InputError, match=message):
        rcf.audit(data, **options)


def test_rows_of_the_standard_noise_rank_high(town):
    assert (detecting.on_noise(town, seeds=1)["AUC"] > 0.75).all()


def test_a_ranking_model_judges_the_choice_of_items_and_finds_the_noisy_users(town):
    noisy = threat_of("false_positives").apply(town)
    model = rcf.fit("ease", noisy.data, validation=False, progress=False)
    levels = rcf.audit(noisy.data, model).users.set_index("user").noise[town.user_ids.tolist()]
    share = np.bincount(noisy.data.user, noisy.changed) / np.bincount(noisy.data.user)
    assert detection.auc(share > 0.3, levels) > 0.8


@pytest.mark.parametrize("ratings", [[5, 5, 5, 5], [-9.5, 0.25, 10, 3]])
def test_a_tiny_file_has_too_little_evidence(ratings):
    frame = pd.DataFrame({"user": list("aabc"), "item": list("xyxz"), "time": [1, 2, 3, 4]})
    found = rcf.audit(rcf.load(frame.assign(rating=ratings)))
    assert found.users.reason.str.startswith("Too little evidence").all()
    assert not found.users.enough_evidence.any() and not found.users.flagged.any()
    assert found.rows.suspicion.notna().all()


@pytest.mark.parametrize(
    ("dataset", "outputs"),
    [
        ("in/a.csv", ["in/../in/a.csv"]),
        ("link.csv", ["in/a.csv"]),
        ("in", ["in/new.csv"]),
        ("in/*.csv", ["in/new.csv"]),
        ("in/**/*.csv", ["in/new.csv"]),
        ("in/**/*.csv", ["in/deep/down/new.csv"]),
        ("in/*", ["in/sub/new.csv"]),
        ("synthetic", ["titles.csv"]),
        ("in/a.csv", ["out.csv", "./out.csv"]),
        ("in/a.csv", ["out.xlsx"]),
    ],
)
def test_outputs_that_would_harm_are_refused(tmp_path, monkeypatch, dataset, outputs):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").touch()
    (tmp_path / "link.csv").symlink_to("in/a.csv")
    audit_files.check_outputs(["out.csv"], dataset, {"titles": "titles.csv"})
    with pytest.raises(rcf.InputError):
        audit_files.check_outputs(outputs, dataset, {"titles": "titles.csv"})


def test_the_binary_writes_safe_files_and_leaves_the_input(planted, town, binary, tmp_path):
    source = tmp_path / "ratings.csv"
    planted.data.to_frame(reviews=True).replace({"fake-1": "=SUM(A1)"}).to_csv(source, index=False)
    before = source.read_bytes()
    names = "output", "items_output", "rows_output", "evidence_output", "cleaned_output"
    outputs = (f"--{name}={tmp_path / name}.csv" for name in names)
    shown = binary("audit", f"--dataset={source}", "--known_bad=fake-2", *outputs).stdout
    assert "24 of 624 users look planted" in shown and source.read_bytes() == before
    users = pd.read_csv(tmp_path / "output.csv")
    assert users.user[0] == "fake-2" and "'=SUM(A1)" in set(users.user[:24])
    pd.testing.assert_frame_equal(
        rcf.load(tmp_path / "cleaned_output.csv").to_frame(reviews=True),
        town.to_frame(reviews=True),
    )


def rows_of(users):
    rows = {"user": users, "item": ["x", "y", "x"], "rating": [0.7, 0.1, 1], "time": 1.7e9 + 0.25}
    return rcf.load(pd.DataFrame(rows))


@pytest.mark.parametrize(
    ("name", "users"),
    [
        ("copy.csv", ["-7", "007", 'a,"b"']),
        ("copy.jsonl", ["+447700900123", "@bob", "=1+1"]),
        ("copy.parquet", ["+447700900123", "@bob", "=1+1"]),
    ],
)
def test_a_cleaned_copy_reloads_to_the_same_rows(tmp_path, name, users):
    data, path = rows_of(users), tmp_path / name
    audit_files.check_ids_survive(data.to_frame(), path)
    export.write_frame(data.to_frame(), path)
    assert rcf.load(path).fingerprint() == data.fingerprint()
    assert b"0.6999" not in path.read_bytes()


@pytest.mark.parametrize("role", ["user", "item"])
@pytest.mark.parametrize("name", ["+447700900123", "@bob", "=1+1", "padded "])
def test_a_csv_copy_that_would_change_an_id_is_refused(role, name):
    rows = pd.DataFrame({"user": ["a"], "item": ["x"]} | {role: [name]})
    with pytest.raises(rcf.InputError, match=r"\.parquet or \.jsonl"):
        audit_files.check_ids_survive(rows, "copy.CSV")


def test_a_refused_copy_leaves_no_file(binary, tmp_path):
    source = tmp_path / "ratings.csv"
    rows_of(["a", "@bob", "c"]).to_frame().to_csv(source, index=False)
    outputs = (f"--{name}={tmp_path / name}.csv" for name in ("output", "cleaned_output"))
    assert "ids '@bob'" in binary("audit", f"--dataset={source}", *outputs, fails=True).stderr
    assert list(tmp_path.glob("*.csv")) == [source]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "as --dataset"),
        (["--dataset=synthetic", "--min_rating=4"], "--min_rating has no effect"),
        (["--dataset=synthetic", "--workdir=x"], "--workdir has no effect"),
    ],
)
def test_the_binary_needs_data_and_refuses_idle_flags(binary, flags, message):
    assert message in binary("audit", *flags, fails=True).stderr


def test_min_rating_changes_nothing(planted, found):
    pd.testing.assert_frame_equal(rcf.audit(planted.data.replace(min_rating=4)).rows, found.rows)


def test_a_chorus_is_told_by_its_items_and_accounts(monkeypatch):
    praised = {"ann": "abcde", "bo": "abcd", "cy": "bcd", "di": "def", "honest": "aeg"}
    rows = [(user, item, 5) for user, items in praised.items() for item in items]
    rows.remove(("di", "e", 5))
    data = rcf.load(pd.DataFrame([*rows, ("di", "e", 1)], columns=["user", "item", "rating"]))
    sign = np.where(np.array(data.user_ids.tolist()) == "honest", 0, 0.9)
    monkeypatch.setattr(combined, "_chorus", lambda *_: sign)
    found = rcf.audit(data)
    told = found.users.set_index("user").reason
    assert told["ann"].endswith(
        "It shares 4 such items with 3 flagged accounts, above all d, b, c."
    )
    assert told["di"].endswith("It shares 1 such item with 3 flagged accounts: d.")
    assert list(found.evidence(user="ann").campaign) == 4 * ["chorus"] + ["rest of profile"]


@pytest.mark.parametrize(
    ("time", "written"),
    [(1.7e9, "2023-11-14T22:13:20Z"), (1.7e9 + 0.25, "2023-11-14T22:13:20.250000Z"), (3, 3)],
)
def test_times_are_written_as_dates_where_they_are_dates(tmp_path, time, written):
    found = rcf.audit(rows_of(["a", "b", "c"]).replace(time=np.full(3, float(time))))
    export.write_frame(found.evidence(user="a"), tmp_path / "rows.jsonl")
    assert json.loads((tmp_path / "rows.jsonl").read_text())["time"] == written

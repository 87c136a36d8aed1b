import concurrent.futures
import json

import jax
import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.serving import model as serving


@pytest.fixture(scope="module")
def popular(pairs):
    """From most to least popular: v, w, x, y, z."""
    return rcf.fit("popular", pairs("a:v,w,x,y,z b:v,w,x,y c:v,w,x d:v,w 7:v"))


@pytest.fixture(scope="module")
def ease(data):
    return rcf.fit("ease", data, penalty=50)


def items(model, *arguments, **options):
    return "".join(model.recommend(*arguments, **options)["item"])


def test_lists_leave_out_what_was_seen_and_are_never_padded(popular):
    lists = popular.recommend(["d", "a", "b"], k=2)
    assert lists.to_dict("list") == {
        "user": ["d", "d", "b"],
        "item": ["x", "y", "z"],
        "rank": [1, 2, 1],
        "score": [3, 2, 1],
    }
    assert items(popular, "d", k=10**9, include_seen=True) == "vwxyz"
    assert popular.recommend([]).empty


def test_an_integer_names_the_same_user_as_its_text(popular):
    assert items(popular, 7) == items(popular, "7") == items(popular, np.array([7.0])) == "wxyz"
    with pytest.raises(rcf.InputError, match="Unknown user '007'"):
        popular.recommend(["7", "007"])


def test_allow_and_block_lists_still_fill_the_list(popular):
    assert items(popular, 7, k=2, block=["w", "y"]) == "xz"
    assert items(popular, 7, k=2, allow=["z", "v", "y"]) == "yz"
    assert items(popular, 7, allow=["y", "z"], block="y") == "z"
    assert items(popular, 7, allow=[]) == ""


@pytest.mark.parametrize("name", ["ease", "ials"])
def test_only_recommend_is_ever_approximate_and_only_when_asked(name, split, monkeypatch):
    approximate, calls = jax.lax.approx_max_k, []
    monkeypatch.setattr(
        jax.lax, "approx_max_k", lambda *a, **k: calls.append(a) or approximate(*a, **k)
    )
    jax.clear_caches()  # so that every program is traced, and seen
    model = rcf.fit(name, split.train, validation=split.validation)
    exact, figures = model.recommend(), rcf.evaluate(model, split).summary
    assert not calls
    found = model.recommend(approximate=True)
    assert calls
    assert len(found.merge(exact, on=["user", "item"])) > 0.9 * len(exact)
    assert rcf.evaluate(model, split).summary == figures


def test_the_fallback_is_the_popularity_list(ease, data):
    lists = ease.recommend(["nobody", "5"], k=3, fallback="popular")
    assert lists["item"][:3].tolist() == data.to_frame()["item"].value_counts().index[:3].tolist()
    assert lists["item"][3:].tolist() == ease.recommend("5", k=3)["item"].tolist()


def test_unknown_items_in_a_history_are_reported_and_the_rest_used(ease):
    with pytest.warns(UserWarning, match="'nothing'"):
        lists = ease.recommend(history=["3", "nothing", "3"])
    pd.testing.assert_frame_equal(lists, ease.recommend(history=[3]))
    with pytest.raises(rcf.InputError, match="no known item"), pytest.warns(UserWarning):
        ease.recommend(history=["nothing"])


def test_recent_items_join_a_known_history(ease, data):
    own = data.to_frame().query("user == '5'")["item"].tolist()
    expected = ease.recommend(history=[*own, "150"])["item"].tolist()
    assert expected != ease.recommend("5")["item"].tolist()
    assert ease.recommend("5", history=["150"])["item"].tolist() == expected
    both = ease.recommend(history={5: ["150"], "new": [*own, 150]})
    assert both["item"].tolist() == 2 * expected


def test_low_ratings_are_masked_but_are_no_input(data, tmp_path):
    train = rcf.split(data, min_rating=4).train
    rcf.fit("ease", train, penalty=50).save(tmp_path)
    model, own = rcf.restore(tmp_path), train.to_frame().query("user == '5'")
    liked, disliked = own["item"][own["rating"] >= 4], own["item"][own["rating"] < 4]
    assert len(liked) and len(disliked)
    expected = model.recommend(history=liked, block=disliked, k=160)
    assert model.recommend("5", k=160)["item"].tolist() == expected["item"].tolist()


def test_parts_add_up_to_the_whole(ease, monkeypatch):
    whole = ease.recommend(k=4)
    assert whole["title"][0] == ease.history.titles[int(whole["item"][0]) - 1].as_py()
    monkeypatch.setattr(serving, "_PLACES_PER_PART", 256)
    assert len(list(ease.recommend_in_parts(k=4))) == 5
    pd.testing.assert_frame_equal(ease.recommend(k=4), whole)


def test_predict_keeps_the_order_of_pairs_and_names_unknown_ids(popular):
    assert popular.predict(["d", "a", "d"], ["z", "v", "z"]).tolist() == [1, 5, 1]
    assert popular.predict(7, ["y", "w"]).tolist() == [2, 4]
    assert popular.predict([], []).shape == (0,)
    with pytest.raises(rcf.InputError, match="Unknown item 'q'"):
        popular.predict("a", "q")
    with pytest.raises(rcf.InputError, match="2 users and 3 items"):
        popular.predict(["a", "b"], ["x", "y", "z"])


def test_awkward_ids_come_back_exactly(pairs, tmp_path):
    ids = ["7", "007", "NA", "é", "9007199254740993"]
    rcf.fit("popular", pairs(" ".join(f"{each}:{each}" for each in ids))).save(tmp_path)
    lists = rcf.restore(tmp_path).recommend()
    assert set(lists["user"]) == set(lists["item"]) == set(ids)


def test_saving_replaces_a_model_and_nothing_else(popular, ease, tmp_path):
    ease.save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    popular.save(tmp_path)
    assert rcf.restore(tmp_path).method == popular.method
    assert sorted(path.suffix for path in tmp_path.iterdir()) == ["", ".json", ".npz", ".txt"]
    (tmp_path / "model.json").write_text("{}")
    for target in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(rcf.InputError, match="not a saved model"):
            ease.save(target)
    assert (tmp_path / "model.json").read_text() == "{}"


def test_saves_at_once_leave_a_whole_model(popular, tmp_path):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(popular.save, [tmp_path] * 20))
    assert items(rcf.restore(tmp_path), "c") == "yz"


def test_an_unregistered_class_is_never_taken_for_a_built_in(data, tmp_path):
    class Popular(rcf.METHODS["popular"]):
        pass

    rcf.fit(Popular, data).save(tmp_path)
    with pytest.raises(rcf.InputError, match="not registered"):
        rcf.restore(tmp_path)
    assert type(rcf.restore(tmp_path, Popular).method) is Popular


def test_a_failed_save_leaves_the_old_model(popular, ease, tmp_path, monkeypatch):
    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    popular.save(tmp_path)
    before = sorted(tmp_path.iterdir())
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        ease.save(tmp_path)
    assert sorted(tmp_path.iterdir()) == before
    assert items(rcf.restore(tmp_path), "c") == "yz"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "Upgrade"),
        ({"method": "mine"}, "not registered"),
        ({"arrays": "gone.npz"}, "missing or damaged"),
    ],
)
def test_a_model_that_cannot_be_opened_says_why(popular, tmp_path, change, message):
    popular.save(tmp_path)
    manifest = tmp_path / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(rcf.InputError, match=message):
        rcf.restore(tmp_path)

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rcf_jax as rcf
from rcf_jax.data.features import read_features
from rcf_jax.data.fields import Fields

ROWS = pd.DataFrame({"user": ["7", "7", "007", "c"], "item": ["x", "y", "x", "y"]})
USERS = [
    {"age": 31.5, "zip": "02139", "likes": ["jazz", "pop"]},
    {"age": None, "zip": None, "likes": None},
    {"age": None, "zip": "10115", "likes": ["pop"]},
]


def written(tmp_path, text, name="side.csv"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        "user,age,zip,likes\n7,31.5,02139,jazz|pop\n007,,10115,pop\nnew,20,99999,\n",
        "\ufeffMembers\r\n\r\nage;ID;zip;likes\r\nNA;007;10115;pop\r\n31,5;7;02139;jazz | pop\r\n",
        ",user_id,age,zip,likes\n0,7,31.5,02139,jazz|pop\n1,007,,10115,pop\n2,007,,10115,pop\n",
        "user_id:token\tage:float\tzip:token\tlikes:token_seq\n7\t31.5\t02139\tjazz pop\n"
        "007\t\t10115\tpop\n",
        '{"user": "7", "age": 31.5, "zip": "02139", "likes": ["jazz", "pop"]}\n'
        '{"user": "007", "zip": "10115", "likes": ["pop"]}\n',
    ],
)
def test_features_as_people_save_them(tmp_path, text):
    data = rcf.load(ROWS, user_features=written(tmp_path, text))
    assert data.user_ids.tolist() == ["7", "c", "007"]
    assert data.user_features.to_pylist() == USERS
    assert "2 of 3 users have features, taking 'age' as numbers, 'zip' as cat" in data.notes[-1]


def test_features_may_be_named_by_numbers(tmp_path):
    data = rcf.load(ROWS, item_features=written(tmp_path, "item,0,1\nx,0.5,2\ny,1.5,3\n"))
    assert data.item_features.to_pydict() == {"0": [0.5, 1.5], "1": [2, 3]}


def test_a_title_is_not_a_feature_and_another_id_is():
    items = pd.DataFrame({"artist_id": ["p", "q"], "id": ["x", "y"], "title": ["X", "Y"]})
    assert rcf.load(ROWS, item_features=items).item_features.to_pydict() == {
        "artist_id": ["p", "q"]
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,age\n7,30\n7,31\n", "two different rows for user '7'"),
        ("user,age\n8,30\n", "No user of the data has features"),
        ("name,age\n7,30\n", "no plain column of user ids"),
        ("user,age\n,30\n7,2\n", "line 2, column 'user' is empty"),
        ('user,pay\n7,900\nc,"1,250.5"\n', "line 3, column 'pay' holds '1,250.5'"),
        ("user,age,age\n7,30,31\n", "two columns of one name"),
    ],
)
def test_bad_features_are_refused(tmp_path, text, message):
    with pytest.raises(rcf.InputError, match=message):
        rcf.load(ROWS, user_features=written(tmp_path, text))


def test_newcomers_take_the_types_of_the_features_they_join():
    known = read_features(pd.DataFrame({"user": [1, 2], "job": ["4", "x"], "age": [3, 4]}), "user")
    new = pd.DataFrame({"user": [3], "age": [None], "job": [4], "other": ["a"]})
    found = read_features(new, "user", like=known)
    assert found.to_pylist() == [{"user": "3", "age": None, "job": "4"}]
    assert found["age"].type == pa.float64()
    with pytest.raises(rcf.InputError, match="holds 'old', which is not a plain number"):
        read_features(new.assign(age="old"), "user", like=known)
    with pytest.raises(rcf.InputError, match="lacks the features 'job'"):
        read_features(new.drop(columns="job"), "user", like=known)


def test_joined_rows_bring_features_of_the_same_kind():
    def with_age(user, age):
        ages = pd.DataFrame({"user": [user], "age": [age]})
        return rcf.load(ROWS[:1].assign(user=user), user_features=ages)

    both = with_age("7", 30).union(with_age("c", None)).union(with_age("d", 40))
    assert both.user_features["age"].to_pylist() == [30, None, 40]
    with pytest.raises(rcf.InputError, match="'age' is taken as categories, and the known one as"):
        both.union(with_age("e", "old"))


def test_a_vector_is_not_taken_for_a_set():
    with pytest.raises(rcf.InputError, match="Give each number of a vector its own column"):
        read_features(pd.DataFrame({"item": ["x"], "vector": [[0.5, 0.25]]}), "item")


def test_fields_band_numbers_and_flag_members():
    frame = pd.DataFrame({"item": range(100), "size": range(100), "tags": ["a|b", "b"] * 50})
    fields = Fields.of(read_features(frame, "item").drop_columns("item"), bands=4)
    assert fields.names == ["size", "tags: a", "tags: b"]
    assert fields.levels[0] == ["0 to 23", "24 to 48", "49 to 73", "74 to 99"]
    asked = pa.table({"size": [-5, 24, None, 1e9], "tags": [["a"], ["z"], None, ["b", "a"]]})
    again = Fields.from_json(json.loads(json.dumps(fields.to_json())))
    assert again.codes(asked).tolist() == [[1, 2, 1], [2, 1, 1], [0, 0, 0], [4, 2, 2]]


def test_a_number_that_is_mostly_zero_still_has_two_bands():
    fields = Fields.of(pa.table({"spent": [0.0] * 960 + [*map(float, range(1, 41))]}))
    assert fields.levels == [["0", "1 to 40"]]


def test_a_time_of_day_is_no_tuple(tmp_path):
    text = "user,item,aspect,polarity,at\n7,x,lid,1,Mon 10:30:00\n"
    assert len(rcf.load(ROWS, aspects=written(tmp_path, text)).aspects) == 1


def test_a_part_shows_only_its_own_reviews():
    frame = rcf.generate(users=50, items=40, rows=600).to_frame()
    frame["reviewText"] = frame["user"] + " on " + frame["item"]
    split = rcf.split(rcf.load(frame.sample(frac=1, random_state=0)), "random")
    for part in (split.train, split.test, split.train.union(split.validation)):
        own = part.to_frame()
        assert part.reviews["row"].to_pylist() == list(range(len(part)))
        assert part.reviews["text"].to_pylist() == (own["user"] + " on " + own["item"]).tolist()


def test_the_review_of_a_given_test_row_stays_out_of_training():
    train, test = ROWS.assign(review=["", "mine", "", ""]), ROWS[:2].assign(review="held out")
    validation = ROWS[3:].assign(item="x", review="v")
    split = rcf.split(rcf.load(train, validation=validation, test=test))
    assert split.train.reviews["text"].to_pylist() == ["mine"]
    assert split.train_and_validation.reviews["text"].to_pylist() == ["mine", "v"]


def test_a_repeated_pair_keeps_all_its_words_and_votes():
    rows = ROWS.iloc[[0, 0, 1]].assign(text=["b", "a", " "], helpful=[[1, 4], [2, 2], [9, 9]])
    found = rcf.load(rows, columns={"votes": "helpful"}).reviews
    assert found.to_pylist() == [{"row": 0, "text": "a\nb", "votes": 3}]
    assert rcf.load(rows, columns={"review": None}).reviews is None


def test_numbers_are_no_reviews(tmp_path):
    for source in (ROWS.assign(comment=1), written(tmp_path, "user,item,comment\n7,x,1\n7,y,\n")):
        data = rcf.load(source)
        assert data.reviews is None
        assert data.notes[0].endswith("Ignored column 'comment'.")


def test_a_first_row_may_hold_a_word_that_names_reviews(tmp_path):
    assert len(rcf.load(written(tmp_path, "ann,text\nbob,photo\n"))) == 2


def test_only_some_shards_may_have_reviews(tmp_path):
    written(tmp_path, "user,item\n7,x\n", "1.csv")
    written(tmp_path, "user,item,comment\n7,y,fine\n", "2.csv")
    written(tmp_path, "user,item\nc,y\n", "3.csv")
    data = rcf.load(tmp_path)
    assert len(data) == 3
    assert data.reviews.to_pylist() == [{"row": 1, "text": "fine"}]


def test_votes_as_people_save_them(tmp_path):
    text = 'user,item,text,up\n7,w,a,"[1, 3]"\n7,x,a,"1,250"\n7,y,a,\n7,z,a,[]\n'
    found = rcf.load(written(tmp_path, text), columns={"votes": "up"}).reviews
    assert found["votes"].to_pylist() == [1, 1250, 0, 0]
    frame = ROWS.assign(text="a", up=[[2, 3], [], None, [0, 1]])
    found = rcf.load(frame, columns={"votes": "up"}).reviews
    assert found["votes"].to_pylist() == [2, 0, 0, 0]
    with pytest.raises(rcf.InputError, match="holds 'many', which is not a number of votes"):
        rcf.load(frame.assign(up="many"), columns={"votes": "up"})


@pytest.mark.parametrize(
    "text",
    [
        "7,x,price:low:1,lid:loose:-1\nc,y,box:plain:0\n",
        '\ufeffTuples\r\n"c";"y";"box:plain:0";\r\n\r\n7;x;Lid:loose:-1;price:low:1\r\n',
        "user,item,aspect,opinion,polarity\n7,x,price,low,1\nc,y,box,plain,0\n7,x,lid,loose,-1\n",
        "sentiment\tfeature\topinion\tasin\treviewerID\npositive\tprice\tlow\tx\t7\n"
        "neutral\tbox\tplain\ty\tc\n-0.5\tlid\tloose\tx\t7\n",
        "7,x,price,low,1\nc,y,box,plain,0\n7,x,lid,loose,-1\n",
    ],
)
def test_aspects_in_either_layout(tmp_path, text):
    found = rcf.load(ROWS, aspects=written(tmp_path, text)).aspects
    expected = [(0, "lid", "loose", -1), (0, "price", "low", 1), (2, "box", "plain", 0)]
    assert [tuple(row.values()) for row in found.to_pylist()] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("7,x,price:low:1\nc,y,box:1\n", "line 2 holds 'box:1'"),
        ("7,x,price:low:1\nc,y,box:plain:5\n", "line 2, column 'polarity' holds '5'"),
        ("user,item,aspect\n7,x,price\n", "is not a table of aspects"),
        ("x,7,price:low:1\n", "No aspect belongs to a row"),
    ],
)
def test_bad_aspects_are_refused(tmp_path, text, message):
    with pytest.raises(rcf.InputError, match=message):
        rcf.load(ROWS, aspects=written(tmp_path, text))


def test_the_fingerprint_follows_side_data_but_not_its_order():
    users = pd.DataFrame({"user": ["7", "c"], "age": [1, 2]})
    plain, first, turned, other = (
        rcf.load(ROWS, user_features=each).fingerprint()
        for each in (None, users, users[::-1], users.assign(age=[1, 3]))
    )
    assert first == turned
    assert len({plain, first, other}) == 3


def test_a_saved_model_holds_only_the_side_data_that_it_needs(split, tmp_path):
    class Reading(rcf.METHODS["popular"]):
        saved_side = ("reviews",)

    rcf.fit(Reading, split.train).save(tmp_path)
    side = rcf.restore(tmp_path, Reading).history.side
    assert list(side.tables) == ["reviews"]
    assert side.reviews["text"].equals(split.train.reviews["text"])


def test_public_sets_bring_their_side_data(data_dir):
    data = rcf.load("ml-1m", data_dir=data_dir)
    users = data.user_features.to_pandas()
    assert (users["gender"] == "F").sum() == 1709
    assert users["age"].nunique() == 7
    films = rcf.load("ml-100k", data_dir=data_dir).item_features.to_pandas()
    assert sum("Western" in genres for genres in films["genres"]) == 27
    assert np.isnan(films["year"]).sum() == 1
    assert len(rcf.load("amazon-toy", data_dir=data_dir).aspects) == 462_613
    reviews = rcf.load("amazon-musical-instruments", data_dir=data_dir).reviews
    assert reviews.column_names == ["row", "text", "votes"]

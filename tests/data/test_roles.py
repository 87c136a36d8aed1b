"""Which column is taken for what, and what is refused as unclear."""

import pytest

from rcf_jax.data.loading import load
from rcf_jax.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(lines, **options):
        (tmp_path / "rows.csv").write_text(lines.replace(" ", "\n"))
        return load(tmp_path / "rows.csv", **options)

    return read


@pytest.mark.parametrize(
    ("lines", "columns", "values"),
    [
        ("a,x b,y", None, {}),
        ("a,x,4 b,y,-2.5", None, {"rating": [4, -2.5]}),
        ("a,x,1 b,y,1", None, {}),
        ("a,x,4,red;big b,y,5,blue;small", None, {"rating": [4, 5]}),
        ("a,x,900000000 b,y,900000001", None, {"time": [900000000, 900000001]}),
        ("a,x,1970-01-02 b,y,1970-01-03", None, {"time": [86400, 172800]}),
        ("a,x,4,1 b,y,4,2", None, {"rating": [4, 4], "time": [1, 2]}),
        ("a,x,40,1 b,y,4,2", {"count": "2"}, {"count": [40, 4], "time": [1, 2]}),
        ("a,x,40 b,y,4", {"rating": 2}, {"rating": [40, 4]}),
        ("a,x,0 b,y,1", {"rating": ""}, {}),
        ("4,x,a 5,y,b", {"user": 2, "item": 1}, {"rating": [4, 5]}),
        ("user,song,plays a,x,300 b,y,2", None, {"count": [300, 2]}),
        ("user,item,Label a,x,0 b,y,1", None, {"label": [False, True]}),
        ("user,item,weight a,x,0.5 b,y,2", None, {"weight": [0.5, 2]}),
        ("user,item,clicked a,x,True b,y,false", {"label": "clicked"}, {"label": [True, False]}),
        ("user,item,liked,stars a,x,0,2 b,y,1,5", None, {"rating": [2, 5]}),
        ("username,user_id,click_article_id Ann,a,x Bo,b,y", None, {}),
        ("what,who x,a y,b", {"user": "WHO", "item": "0"}, {}),
        ("user,item,rating a,x,? b,y,", {"rating": None}, {}),
    ],
)
def test_roles(read, lines, columns, values):
    found = read(lines, columns=columns).to_frame().to_dict("list")
    assert found == {"user": ["a", "b"], "item": ["x", "y"], **values}


@pytest.mark.parametrize(
    ("lines", "columns", "message"),
    [
        ("a,x,0 b,y,1", None, "yes/no .* 0: 'a', 1: 'x', 2: '0'.* columns=label=2"),
        ("user,item,rating a,x,-1 b,y,1", None, "yes/no"),
        ("user,item,clicked a,x,true b,y,false", None, "columns=rating=clicked and drop_below=1"),
        ("a,x,300 b,y,2", None, "reaches 300.* columns=count=2"),
        ("userID,artistID,weight a,x,13883 b,y,2", None, "columns=count=weight"),
        ("user,item,label a,x,4", None, "not a 0/1 label"),
        ("user,track_id,artist_id a,x,y", None, "item in column 'track_id' or column 'artist_id'"),
        ("who,what,stars a,x,4", None, "'who', 'what', 'stars'.* columns=user=COLUMN,item=COLUMN"),
        ("4.5,a,x 3,b,y", None, "fractions or dates where the user"),
        ("1,2,3,4,5 2,3,4,5,6", None, "several columns .* format=adjacency"),
        ("user,item a,x", {"rating": "stars"}, "column 'stars' for the rating"),
        ("user,item a,x", {"user": 0, "item": "user"}, "column 'user' for the item"),
        ("a,x,y", {"item": -1}, "column '-1' for the item"),
        ("user,item a,x", {"usr": 0}, "Did you mean 'user'"),
        ("user,item a,x", {"user": ""}, "cannot be left out"),
    ],
)
def test_unclear_columns_are_refused(read, lines, columns, message):
    with pytest.raises(InputError, match=message):
        read(lines, columns=columns)


def test_the_remedy_for_outcomes_keeps_the_positives(read):
    data = read("user,item,clicked a,x,0 b,y,1", columns={"rating": "clicked"}, drop_below=1)
    assert (data.user_ids.tolist(), data.item_ids.tolist()) == (["b"], ["y"])


def test_format_settles_whether_there_is_a_header(read):
    assert len(read("ann,book bo,film", format="headerless")) == 2
    assert len(read("0,1 5,6", format="header", columns={"user": 0, "item": 1})) == 1


def test_notes_say_what_was_taken_and_are_logged(read, caplog):
    caplog.set_level("INFO", "rcf_jax")
    data = read("userId,asin,label,colour a,x,0,red")
    assert data.notes[0] == (
        "Read 1 rows, taking column 'userId' as the user, column 'asin' as the item, "
        "column 'label' as the label. Ignored column 'colour'."
    )
    assert "Only evaluation sees" in data.notes[1]
    assert caplog.messages == list(data.notes)


def test_a_headerless_time_with_thousands_separators_is_reported(tmp_path):
    (tmp_path / "rows.csv").write_text('1,10,4,"964,982,703"\n2,11,3,"964,981,247"\n')
    with pytest.raises(InputError, match="964,982,703"):
        load(tmp_path / "rows.csv")

"""Every way to write the same rows gives the same data, and a bad cell is found."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse

from rcf_jax.data.loading import load
from rcf_jax.errors import InputError

HEADER = ("user", "item", "rating", "timestamp")
# In the order that loading gives: shorter ids first.
ROWS = [
    ("7", "10", 4.5, 1_600_000_000),
    ("7", "12", 3.0, 1_600_000_060),
    ("NA", "10", 2.5, 1_600_000_120),
    ("é", "12", 5.0, 1_600_000_180),
    ("007", "11", 1.0, 1_600_000_240),
    ("9007199254740993", "11", 3.5, 1_600_000_300),
]


def text(delimiter=",", header=HEADER, rows=ROWS, cell=str, end="\n"):
    lines = [header, *rows[::-1]] if header else rows[::-1]
    return "".join(delimiter.join(map(cell, line)) + end for line in lines)


def rows_of(data):
    return list(data.to_frame().itertuples(index=False, name=None))


def with_times(spell):
    return text(rows=[(*row[:3], spell(pd.Timestamp(row[3], unit="s"))) for row in ROWS])


@pytest.fixture
def write(tmp_path):
    def write(content, name="rows.txt"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        content = content.encode() if isinstance(content, str) else content
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return path

    return write


FORMS = {
    **{f"header {each!r}": text(each) for each in (",", "\t", "::", ";", "|", " ")},
    **{f"bare {each!r}": text(each, None) for each in (",", "\t", "::", ";", "|", " ")},
    "decimal commas": text(";").replace(".", ","),
    "bare decimal commas": text(";", None).replace(".", ","),
    "aligned": text("", cell=lambda cell: f"{cell:>18}"),
    "padded": text(" , "),
    "quoted": text(cell=lambda cell: f'"{cell}"'),
    "padded and quoted": text(" , ", cell=lambda cell: f'"{cell}"'),
    "windows": "\ufeff" + text(end="\r\n"),
    "bare windows": "\ufeff" + text(header=None, end="\r\n"),
    "blank lines": "\n" + text(end="\n\n") + "  \n,,,\n",
    "no last newline": text().rstrip(),
    "trailing delimiter": text(end=",\n"),
    "title": "User ratings\nExported,2024-01-31,,\n\n" + text(),
    "bare title": "My ratings\n" + text(header=None),
    "commented header": "# " + text(" "),
    "joined files": text(rows=ROWS[:3]) + text(rows=ROWS[3:]),
    "recbole": text("\t", ("user_id:token", "item_id:token", "rating:float", "timestamp:float")),
    "amazon names": text(header=("reviewerID", "ASIN", "Overall", "unixReviewTime")),
    "reordered": text(header=("", *HEADER[::-1]), rows=[(0, *row[::-1]) for row in ROWS]),
    "cells of two lines": text(header=(*HEADER, "note"), rows=[(*r, '"a,\nb"') for r in ROWS]),
    "rows cut short": text(header=(*HEADER, "note")),
    "unescaped quotes": text("\t", (*HEADER, "note"), [(*row, '"12 inch') for row in ROWS]),
    "colons in cells": text("::", (*HEADER, "note"), [(*row, "a: b") for row in ROWS]),
    "milliseconds": with_times(lambda time: time.value // 10**6),
    "nanoseconds": with_times(lambda time: time.value),
    "iso": with_times(str),
    "iso with zone": with_times(lambda time: time.tz_localize("UTC").tz_convert("+02:00")),
    "iso mixed": with_times(lambda time: f"{time} UTC" if time.minute % 2 else time),
    "json": "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in ROWS),
}
FORMS["json of mixed types"] = FORMS["json"].replace('"9007199254740993"', "9007199254740993")


@pytest.mark.parametrize("name", ["rows.txt", "rows.gz"])
@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_same_rows(write, form, name):
    data = load(write(FORMS[form], name))
    assert rows_of(data) == ROWS
    assert data.name == "rows"
    assert [column.dtype for column in data.columns.values()] == ["i4", "i4", "f4", "f8"]


def test_frames_and_parquet(tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    parquet.write_table(pa.table(frame), tmp_path / "rows.parquet")
    typed = frame.astype({"user": "category", "item": float, "timestamp": "datetime64[s]"})
    mixed = frame.assign(user=[7, 7.0, "NA", "é", "007", 9007199254740993])
    indexed = frame.set_index(["user", "item"])
    for source in (frame, typed, mixed, indexed, pd.DataFrame(ROWS), pa.table(frame)):
        assert rows_of(load(source)) == ROWS
    assert rows_of(load(tmp_path / "rows.parquet")) == ROWS


@pytest.mark.parametrize("bad", [1.5, 2.0**53, None])
def test_inexact_ids_are_refused(bad):
    with pytest.raises(InputError, match=r"row 1 .*column 'user'"):
        load(pd.DataFrame({"user": [1.0, bad], "item": [1, 2]}))


def test_shards(write, tmp_path):
    first = write(text(rows=ROWS[:2]), "events/a.csv")
    second = write(text("\t", HEADER[::-1], [row[::-1] for row in ROWS[2:]]), "events/b.csv.gz")
    for name, content in {"c.csv": "", "d.csv": text(rows=[]), "_SUCCESS": "x", ".a": "x"}.items():
        write(content, f"events/{name}")
    for source in (tmp_path / "events", f"{tmp_path}/events/*.csv*", [first, second, first]):
        assert rows_of(load(source, duplicates="error")) == ROWS
        assert load(source).name == "events"

    write("user,item\n1,2\n", "events/e.csv")
    with pytest.raises(InputError, match=r"e\.csv is not laid out like"):
        load(tmp_path / "events")


def test_a_split_is_not_taken_for_shards(write):
    write(text(), "split/train.csv")
    with pytest.raises(InputError, match="parts of a split"):
        load(write(text(), "split/test.csv").parent)


def test_adjacency_lists(write):
    train = write("0 1 2 3 \n1 2\n\n2\n3 1 3\n")
    assert rows_of(load(train)) == [tuple(pair) for pair in ("01", "02", "03", "12", "31", "33")]
    even = write("0 4 5\n1 1 3\n", "even.txt")
    expected = [tuple(pair) for pair in ("04", "05", "11", "13")]
    assert rows_of(load(even, format="adjacency")) == expected
    assert sorted(rows_of(load(train, test=even).given.test)) == expected


def test_a_table_that_lacks_cells_is_not_taken_for_lists(write):
    lines = [f"{user} 5 3 1600000000" for user in range(20)] + ["20 5 3", "21 5"]
    with pytest.raises(InputError, match="line 21, column 3 is empty"):
        load(write("\n".join(lines)))


def test_sparse_matrix_keeps_its_shape():
    matrix = sparse.coo_array(([2, 0, 4, 1], ([11, 1, 2, 11], [0, 1, 3, 0])), shape=(13, 5))
    data = load(matrix)
    assert data.shape == (13, 5)
    assert rows_of(data) == [("2", "3", 4), ("11", "0", 3)]
    assert matrix.nnz == 4
    assert list(load(matrix.tocsr() * 100).columns) == ["user", "item", "count"]
    assert list(load(matrix.tocsr() > 0).columns) == ["user", "item"]
    assert load(matrix, columns={"weight": 2}).weight.tolist() == [4, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nuser,item,rating\n1,2,3\n\n1,3,\n", "line 6, column 'rating' is empty"),
        ('user,item,rating,note\n1,2,3,"a\nb"\n1,3,x,c\n', "line 4, column 'rating' holds 'x'"),
        ("1::2::3\n1::3::nan\n1::4::2\n", "line 2, column 2 holds 'nan'"),
        ("1,2\n1,3,4\n2,3,5\n", "line 1, column 2 is empty"),
        ('{"user":1,"item":2,"rating":3}\n\n{"user":1,"item":3}\n', "line 3, column 'rating'"),
        ('{"user":1,"item":2}\n{"user":1,\n', "line 2 is not a JSON object"),
        ("user,item\n1,2\n,3\n", "line 3, column 'user' is empty"),
        ("user,item,rating\n1,2,3\n1,3,4,5\n1,4,4\n", "line 3 has 4 cells, not 3"),
        ('user,item,note\n1,2,a\n1,3,"b\n1,4,c\n', "line 3 has a quotation mark"),
        ("user,item,date\n1,2,01/02/2024\n", "line 2, column 'date' .* ISO date"),
        ("1,2,3,31 Jan 2024\n", "line 1, column 3 .* ISO date"),
        ("user;item;plays\n1;2;1,200\n", "line 2, .* thousands"),
        ("user;item;plays\n1;2;1.200\n", "line 2, .* whole count"),
        (text().encode("cp1252"), "not utf-8 text. Set encoding"),
        (text().encode("utf-16"), "not utf-8 text. Set encoding"),
        (b"PAR1 and no more", "cannot be read"),
        ("user,item\n", "no rows"),
    ],
)
def test_errors_say_where_in_one_line(write, content, message):
    with pytest.raises(InputError, match=message) as caught:
        load(write(content))
    assert "rows.txt" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_large_file(write):
    user, item = np.divmod(np.random.default_rng(0).permutation(150_000), 300)
    content = "".join(f"{u},{i},{u % 5 + 1}\n" for u, i in zip(user, item, strict=True))
    data = load(write(content))
    np.testing.assert_array_equal(data.user * 300 + data.item, np.arange(150_000))
    np.testing.assert_array_equal(data.rating, data.user % 5 + 1)
    with pytest.raises(InputError, match="line 150001, column 2"):
        load(write(content + "1,2,x\n"))
    with pytest.raises(InputError, match="Set encoding"):
        load(write(content.encode() + b"\xe9,2,3\n"))
    cut = write(content, "cut.gz")
    cut.write_bytes(cut.read_bytes()[:-1000])
    with pytest.raises(InputError, match=r"cut\.gz cannot be read"):
        load(cut)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("form", ["title", "json"])
def test_other_encodings(write, form, encoding):
    assert rows_of(load(write(FORMS[form].encode(encoding)), encoding=encoding)) == ROWS


def test_missing_files(tmp_path):
    (tmp_path / "link.csv").symlink_to(tmp_path / "gone.csv")
    for name in ("gone.csv", "link.csv", "*.tsv"):
        with pytest.raises(InputError, match="There is no file"):
            load(tmp_path / name)


def test_a_first_line_that_counts_the_columns_is_ambiguous(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("0,1,2\n5,6,3\n7,6,4\n")
    with pytest.raises(InputError, match="Set format"):
        load(path)
    assert len(load(path, format="headerless")) == 3
    assert len(load(path, format="header", columns={"user": 0, "item": 1})) == 2


@pytest.mark.parametrize("delimiter", "| ")
def test_a_decimal_comma_in_every_row_is_no_delimiter(tmp_path, delimiter):
    (tmp_path / "rows.txt").write_text("1|10|4,5\n2|10|3,5\n".replace("|", delimiter))
    assert load(tmp_path / "rows.txt").rating.tolist() == [4.5, 3.5]


def test_only_the_test_rows_need_the_label():
    train = pd.DataFrame({"user": [1, 2], "item": [1, 2]})
    test = pd.DataFrame({"user": [1, 2], "item": [2, 1], "clicked": [0, 1]})
    labels = load(train, test=test, columns={"label": "clicked"}).given.test.label
    assert labels.tolist() == [False, True]
    with pytest.raises(InputError, match="'clickd'"):
        load(train, columns={"label": "clickd"})

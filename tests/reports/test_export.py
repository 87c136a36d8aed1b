import csv
import json

import pyarrow as pa
import pytest
from pyarrow import parquet

from rcf_jax import InputError
from rcf_jax.reports import export

RISKY = ["=1+1", "+x", "-2+3", "@SUM(A1)", "\t=1", " =1"]
PLAIN = ["007", "-5", "a=b", 'é,"x"\n']
ROWS = [{"item": text, "score": -1.5} for text in RISKY + PLAIN]


def parts():
    return iter([pa.Table.from_pylist(ROWS[:3]), pa.Table.from_pylist(ROWS[3:])])


def test_csv_neutralises_formulas_and_nothing_else(tmp_path):
    export.write(parts(), tmp_path / "lists.csv")
    with (tmp_path / "lists.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["item"] for row in rows] == [f"'{text}" for text in RISKY] + PLAIN
    assert {row["score"] for row in rows} == {"-1.5"}


def test_parquet_and_json_lines_are_exact(tmp_path):
    export.write(parts(), tmp_path / "lists.parquet")
    export.write(parts(), tmp_path / "lists.jsonl")
    assert parquet.read_table(tmp_path / "lists.parquet").to_pylist() == ROWS
    assert list(map(json.loads, (tmp_path / "lists.jsonl").read_bytes().splitlines())) == ROWS


def test_an_error_midway_leaves_the_old_file(tmp_path):
    def failing():
        yield next(parts())
        raise InputError("broken")

    (tmp_path / "lists.csv").write_text("old")
    with pytest.raises(InputError, match="broken"):
        export.write(failing(), tmp_path / "lists.csv")
    with pytest.raises(InputError, match=r"\.csv, \.parquet, \.jsonl"):
        export.write(parts(), tmp_path / "lists.xlsx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]

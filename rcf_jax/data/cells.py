"""From a column's cells to ids, numbers, labels and times. A bad cell is an error that finds it."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rcf_jax.data.tables import NUMBER, Column

EARLIEST_TIME = 1e8  # seconds; a smaller number, before 1973, is not taken for a date
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "?", "-", "\\n")
_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def parse_text(column: Column) -> pa.ChunkedArray:
    """The cells as text, in which whole numbers have no decimal point."""
    cells = _plain(column.cells)
    if pa.types.is_floating(cells.type):
        values = cells.to_numpy()
        is_exact = np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1)
        is_valid = is_exact & (values == np.rint(values)) | cells.is_null().to_numpy()
        require(column, is_valid, "text or an exact whole number", "Pass the column as text.")
        cells = cells.cast(pa.int64())
    try:
        return cells if _is_text(cells) else cells.cast(pa.large_string())
    except pa.ArrowException:
        raise column.error(0, "text or a whole number", "Name another column.") from None


def parse_ids(column: Column) -> pa.ChunkedArray:
    """The cells as text, none of it empty."""
    ids = parse_text(column)
    if ids.null_count or pc.min(pc.binary_length(ids)).as_py() == 0:
        require(column, pc.binary_length(ids).to_numpy() > 0, "an id")
    return ids


def parse_values(column: Column, role: str) -> np.ndarray:
    """The cells in the type that `Interactions` has for `role`."""
    remedy = f"Correct that row, or leave the column out with columns={role}=."
    if role == "time":
        values = _seconds(column)
        is_valid, wanted = np.isfinite(values), "a number or an ISO date such as 2024-01-31"
    elif role == "label":
        values = parse_numbers(column)
        is_valid, wanted = np.isin(values, (-1, 0, 1)), "a 0/1 label"
        values = values > 0
    else:
        with np.errstate(over="ignore"):
            values = parse_numbers(column).astype(np.float32)
        is_valid, wanted = np.isfinite(values), f"a numeric {role}"
        if role == "weight":
            is_valid, wanted = is_valid & (values >= 0), "a weight of 0 or more"
        elif role == "count":  # a fraction is likelier to be thousands, written as 1.200
            is_valid &= (values >= 0) & (values == np.rint(values))
            wanted = "a whole count of 0 or more"
    require(column, is_valid, wanted, remedy)
    return values


def parse_any(column: Column) -> pa.ChunkedArray:
    """Cells of any plain type, written out."""
    try:
        return column.cells.cast(pa.large_string())
    except pa.ArrowException:
        raise column.error(0, "text or a number", "Correct or remove that column.") from None


def says_missing(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Whether each cell is one of the usual ways to write that there is no number."""
    return pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(text)), pa.array(_MISSING, text.type))


def parse_prose(column: Column) -> pa.ChunkedArray:
    """The cells if they are text. Numbers and nested values are no one's words, and are null."""
    cells = _plain(column.cells)
    if not _is_text(cells):
        return no_text(len(cells))
    are_numbers = pc.all(pc.match_substring_regex(cells, f"^(?:{NUMBER.pattern})?$")).as_py()
    return no_text(len(cells)) if are_numbers else cells


def no_text(rows: int) -> pa.ChunkedArray:
    return pa.chunked_array([pa.nulls(rows, pa.string())])


def parse_votes(column: Column) -> np.ndarray:
    """Helpful votes: a number, or Amazon's [helpful, all]. An empty cell has none."""
    cells = column.cells
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        cells = pc.list_element(pc.list_slice(cells, 0, 1, return_fixed_size_list=True), 0)
    text = parse_text(Column(column.table, column.position, cells)).fill_null("")
    # In a text file the pair is written out, and thousands may be set off, as in 1,250.
    text = pc.replace_substring_regex(text, r"^\[\s*(\d*).*\]$", r"\1")
    text = pc.replace_substring_regex(text, r",(\d{3})", r"\1")
    votes = parse_numbers(Column(column.table, column.position, text))
    require(column, np.isfinite(votes) | pc.equal(text, "").to_numpy(), "a number of votes")
    return np.nan_to_num(votes)


def require(column: Column, is_valid: np.ndarray, *wanted_and_remedy: str) -> None:
    if not is_valid.all():
        raise column.error(int(np.argmin(is_valid)), *wanted_and_remedy)


def _plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(cells.type):
        return cells.cast(cells.type.value_type)
    return cells


def _is_text(cells: pa.ChunkedArray) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def _floats(cells: pa.ChunkedArray) -> np.ndarray:
    """Casts chunk by chunk, so that memory never holds the numbers twice."""
    values, start = np.empty(len(cells)), 0
    for chunk in cells.chunks:
        floats = chunk.cast(pa.float64(), safe=False)
        values[start : start + len(chunk)] = floats.to_numpy(zero_copy_only=False)
        start += len(chunk)
    return values


def parse_numbers(column: Column) -> np.ndarray:
    """float64, with NaN for a cell that is not a number."""
    with contextlib.suppress(pa.ArrowException):
        return _floats(_plain(column.cells))
    text = pc.utf8_lower(pc.utf8_trim_whitespace(parse_text(column)))
    truth = pc.index_in(text, pa.array(_TRUTHS.keys()))
    if 2 * truth.null_count < len(text):
        return _floats(pc.take(list(_TRUTHS.values()), truth))
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    is_number = pc.match_substring_regex(text, f"^(?:{NUMBER.pattern})$").fill_null(False)
    has_comma = pc.and_(is_number, pc.match_substring(text, ",")).fill_null(False)
    if pc.all(pc.match_substring_regex(text.filter(has_comma), r"^-?[1-9]\d{0,2},\d{3}$")).as_py():
        remedy = "Write numbers with a decimal point and no thousands separator."
        require(column, ~has_comma.to_numpy(), "plainly a fraction or thousands", remedy)
    return _floats(pc.if_else(is_number, pc.replace_substring(text, ",", "."), None))


def _seconds(column: Column) -> np.ndarray:
    """Seconds since 1970, with NaN for a cell that is not a time. Dates are UTC unless they say."""
    cells = _plain(column.cells)
    is_dated = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
    if not is_dated and (not _is_text(cells) or NUMBER.fullmatch(cells[0].as_py() or "")):
        return _in_seconds(parse_numbers(column))
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowException):
            return _floats(cells.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())) / 1e6
    import pandas as pd

    text = pc.replace_substring_regex(pc.utf8_upper(parse_text(column)), r"\s*(UTC|GMT)$", "Z")
    text = pc.if_else(pc.match_substring_regex(text, r"^\s*\d{4}\D"), text, None)
    dates = pd.to_datetime(text.to_pandas(), format="ISO8601", utc=True, errors="coerce")
    return _floats(pa.chunked_array([pa.array(dates.dt.as_unit("us")).cast(pa.int64())])) / 1e6


def _in_seconds(times: np.ndarray) -> np.ndarray:
    """Scales milli-, micro- and nanoseconds. Numbers that only order the rows stay as they are."""
    if not times.max() >= 1e2 * EARLIEST_TIME or ((times != 0) & (times < EARLIEST_TIME)).any():
        return times
    thousands = np.searchsorted(EARLIEST_TIME * np.array([1e2, 1e5, 1e8]), times, "right")
    return times / 1e3**thousands

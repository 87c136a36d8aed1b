"""Text and tables as arrays of bytes, which can be parameters and are saved without pickle."""

import json
from typing import Any

import numpy as np
import pyarrow as pa


def packed(value: Any) -> np.ndarray:
    """Anything that JSON can hold."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpacked(array: Any) -> Any:
    return json.loads(np.asarray(array).tobytes())


def packed_table(table: pa.Table) -> np.ndarray:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def unpacked_table(array: np.ndarray) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(array)).read_all()

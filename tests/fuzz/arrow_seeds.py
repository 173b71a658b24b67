"""Serrate's tables and other people's, in the form that arrow_fuzzer.cpp reads."""

import ctypes
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
from seed_tensors import tensors
from test_arrow import blocks, other_people_s_table

pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def format_of(kind: pa.DataType) -> str:
    """A schema starts with it."""
    capsule = kind.__arrow_c_schema__()
    return (ctypes.c_char_p.from_address(pointer_in(capsule, b"arrow_schema")).value or b"").decode()


def node(array: pa.Array, name: str = "", notes: dict[str, str] | None = None) -> list[object]:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        parameters = {key: getattr(kind, key) for key in ("shape", "permutation") if getattr(kind, key, None)}
        notes = {"ARROW:extension:name": kind.extension_name, "ARROW:extension:metadata": json.dumps(parameters)}
        return node(array.storage, name, notes)
    if pa.types.is_struct(kind):
        children = [node(array.field(field.name), field.name) for field in kind]
    else:
        children = [node(array.values)] if kind.num_fields else []
    own = array.buffers()[: kind.num_buffers] if children else array.buffers()
    buffers = [None if buffer is None else buffer.to_pybytes().hex() for buffer in own]
    dictionary = [node(array.dictionary)] if pa.types.is_dictionary(kind) else []
    return [format_of(kind), name, notes or {}, len(array), array.offset, buffers, children, dictionary]


def write(folder: Path) -> None:
    tables = [
        *(pa.table(x) for x in tensors()),
        other_people_s_table().rename_columns({"tokens": "data"}),
        blocks([[1, 2]], [[1, 2]]),
        pa.table({"data": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 3, 2), "i1").transpose(0, 2, 1))}),
        pa.table({"data": [[True], []], "none": [[None], None], "at": pa.array([1, 2], pa.timestamp("ms"))}),
    ]
    for number, table in enumerate(tables):
        rows = table.num_rows
        whole = pa.StructArray.from_arrays([column.combine_chunks() for column in table.columns], table.column_names)
        notes = {key.decode(): note.decode() for key, note in (table.schema.metadata or {}).items()}
        chunks = [[0, 1], [1, rows - 1]] if rows > 1 and number % 3 == 0 else [[0, rows]]
        (folder / f"{number}.json").write_text(json.dumps([node(whole, "", notes), *chunks], separators=",:"))

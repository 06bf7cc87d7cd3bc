"""Parquet and Arrow files, and tables with columns of vectors or records."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans.cli.files.opening import File
from gpukmeans.cli.files.source import Source, unique_names

FRAME_STARTS = (0x184D2204, 0xFD2FB528)  # of LZ4 and Zstandard
SPARK_VECTOR = ["type", "size", "indices", "values"]


def read_parquet(file: File) -> Source:
    from pyarrow.parquet import ParquetFile

    try:
        parquet = ParquetFile(file.stream)
        groups = list(map(parquet.metadata.row_group, range(parquet.metadata.num_row_groups)))
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        file.check_unpacked(sum(group.total_byte_size for group in groups))
        file.check_unpacked(sum(chunk.num_values for chunk in chunks), "cells")
        table = parquet.read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{file.name} is not a readable Parquet file: {error}") from error
    return typed_source(table, "Parquet", file)


def read_arrow(file: File) -> Source:
    data = file.stream.read()
    file.check_unpacked(_unpacked_bytes(data))
    try:
        table = (pa.ipc.open_file if data[:6] == b"ARROW1" else pa.ipc.open_stream)(data).read_all()
        file.check_unpacked(table.num_rows * table.num_columns, "cells")
        table.validate(full=True)  # Arrow trusts the offsets in a file
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{file.name} is not a readable Arrow or Feather file: {error}") from error
    return typed_source(table, "Arrow", file)


def typed_source(table: pa.Table, form: str, file: File) -> Source:
    """Give each coordinate of a vector, and each field of a record, a column of its own."""
    table = pa.table(list(map(_without_views, table.columns)), unique_names(table.column_names))
    pairs = zip(table.column_names, table.columns, strict=True)
    flat = [each for name, column in pairs for each in _flattened(name, column, file)]
    rows = pa.table([column for _, column in flat], unique_names([name for name, _ in flat]))
    return Source(rows, form, True, originals=table)


def _without_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Polars writes text as views, which few of Arrow's functions take."""
    kind = column.type
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return column.cast(pa.dictionary(kind.index_type, pa.large_string(), kind.ordered))
    return column.cast(pa.large_string()) if pa.types.is_string_view(kind) else column


def _unpacked_bytes(data: bytes) -> int:
    """Arrow has no call for this, but each compressed buffer is aligned and follows its size."""
    words = np.frombuffer(data, "<i8", len(data) // 8)
    starts = words.view("<u4")[2::2]
    sizes = words[:-1][(starts == FRAME_STARTS[0]) | (starts == FRAME_STARTS[1])]
    return sum(size for size in sizes.tolist() if 0 < size < 1 << 48)  # the rest is chance


def _flattened(name: str, column: pa.ChunkedArray, file: File) -> list[tuple[str, pa.ChunkedArray]]:
    if isinstance(column.type, pa.FixedShapeTensorType):
        column = column.cast(column.type.storage_type)
    if not pa.types.is_struct(column.type):
        coordinates = _coordinates(column, file) if _is_list_of_numbers(column.type) else []
    elif [field.name for field in column.type] == SPARK_VECTOR and not column.null_count:
        coordinates = _spark_coordinates(column, file)
    else:
        fields = zip(column.type, map(_without_views, column.flatten()), strict=True)
        return [
            each for key, part in fields for each in _flattened(f"{name}.{key.name}", part, file)
        ]
    return [(f"{name}[{index}]", each) for index, each in enumerate(coordinates)] or [
        (name, column)
    ]


def _is_list_of_numbers(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and (
        pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)
    )


def _coordinates(vectors: pa.ChunkedArray, file: File) -> list[pa.Array]:
    """Return none if the lengths differ."""
    shortest, length = pc.min_max(pc.list_value_length(vectors)).as_py().values()
    if not length or shortest != length:
        return []
    file.check_unpacked(len(vectors) * length, "cells")
    values, is_null = pc.list_flatten(vectors).combine_chunks(), vectors.is_null().to_numpy()
    starts = (np.cumsum(~is_null) - 1) * length
    return [values.take(pa.array(starts + index, mask=is_null)) for index in range(length)]


def _spark_coordinates(vectors: pa.ChunkedArray, file: File) -> list[pa.Array]:
    """Spark stores each vector as dense, or as sparse with a size and indices."""
    _, sizes, indices, values = (each.combine_chunks() for each in vectors.flatten())
    lengths = pc.unique(pc.coalesce(sizes, pc.list_value_length(values))).to_pylist()
    if len(lengths) != 1 or not lengths[0]:
        return []
    file.check_unpacked(len(vectors) * lengths[0], "cells")
    matrix = np.zeros((lengths[0], len(vectors)))
    is_sparse = sizes.is_valid().to_numpy(zero_copy_only=False)
    dense = values.filter(~is_sparse).flatten().to_numpy(zero_copy_only=False)
    matrix[:, ~is_sparse] = dense.reshape(-1, lengths[0]).T
    indices, values = indices.filter(is_sparse), values.filter(is_sparse)
    rows = np.flatnonzero(is_sparse)[pc.list_parent_indices(indices).to_numpy()]
    try:
        matrix[indices.flatten().to_numpy(), rows] = values.flatten().to_numpy()
    except (IndexError, ValueError) as error:
        raise ValueError(f"{file.name} holds a damaged sparse vector: {error}") from error
    return list(map(pa.array, matrix))

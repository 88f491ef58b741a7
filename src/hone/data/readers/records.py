"""Reads the tf.train.Example records of a TFRecord or ArrayRecord file as rows."""

import gzip
import itertools
import math
import struct
from collections.abc import Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, text_format

LONGEST_RECORD = 8 << 20  # As JSON it may be six times as long, and must fit in one answer.
BYTES_AT_ONCE = 1 << 20
# An Example has only lists. One of a single value is that value, except in these.
LISTS = {"input_ids", "labels", "attention_mask"}

REPEATED = "label: LABEL_REPEATED"
SCHEMA = f"""
name: "example.proto" syntax: "proto3"
message_type {{ name: "Bytes" field {{ name: "value" number: 1 type: TYPE_BYTES {REPEATED} }} }}
message_type {{ name: "Floats" field {{ name: "value" number: 1 type: TYPE_FLOAT {REPEATED} }} }}
message_type {{ name: "Integers" field {{ name: "value" number: 1 type: TYPE_INT64 {REPEATED} }} }}
message_type {{ name: "Feature"
  field {{ name: "texts" number: 1 type_name: "Bytes" }}
  field {{ name: "floats" number: 2 type_name: "Floats" }}
  field {{ name: "integers" number: 3 type_name: "Integers" }} }}
message_type {{ name: "Column"
  field {{ name: "name" number: 1 type: TYPE_STRING }}
  field {{ name: "feature" number: 2 type_name: "Feature" }} }}
message_type {{ name: "Columns" field {{ name: "all" number: 1 type_name: "Column" {REPEATED} }} }}
message_type {{ name: "Example"
  field {{ name: "columns" number: 1 type_name: "Columns" }}
  field {{ name: "sequences" number: 2 type: TYPE_BYTES }} }}
"""
pool = descriptor_pool.DescriptorPool()
pool.Add(text_format.Parse(SCHEMA, descriptor_pb2.FileDescriptorProto()))
Example = message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def check_size(size: int) -> None:
    if size > LONGEST_RECORD:
        raise ValueError(f"the record is longer than {LONGEST_RECORD >> 20} MiB; split it")


def tf_records(path: str) -> Iterator[bytes]:
    import google_crc32c

    def checked(size: int) -> bytes:
        content = file.read(size + 4)
        if len(content) < size + 4:
            raise ValueError("the file is cut short; copy it again")
        crc = google_crc32c.value(content[:size])
        masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
        if struct.pack("<I", masked) != content[size:]:
            raise ValueError(
                "the checksum is wrong; copy the file again or, if it was written with ZLIB "
                "compression, write it with GZIP"
            )
        return content[:size]

    with open(path, "rb") as stored:
        is_gzip = stored.peek(3)[:3] == b"\x1f\x8b\x08"
        file = gzip.GzipFile(fileobj=stored) if is_gzip else stored
        try:
            while file.peek(1):
                (size,) = struct.unpack("<Q", checked(8))
                check_size(size)
                yield checked(size)
        except EOFError:
            raise ValueError("the file is cut short; copy it again") from None


def array_records(path: str) -> Iterator[bytes]:
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(path)
    try:
        count = reader.num_records()
        for _ in range(count):
            yield reader.read()
        reader.close()  # Which is when it tells of a file that it could not open.
    except RuntimeError as error:
        raise ValueError(f"{error!s:.200}; copy the file again, if it is an ArrayRecord") from None


def values_of(column: Any) -> list[Any]:
    feature = column.feature
    if not all(map(math.isfinite, feature.floats.value)):
        return [number if math.isfinite(number) else None for number in feature.floats.value]
    try:
        texts = [text.decode() for text in feature.texts.value]
    except UnicodeDecodeError:
        raise ValueError(f"`{column.name}` is not UTF-8 text; write the file without it") from None
    return texts or list(feature.floats.value or feature.integers.value)


def row_of(record: bytes) -> dict[str, Any]:
    check_size(len(record))
    try:
        example = Example.FromString(record)
    except message.DecodeError:
        example = None
    if example is None or example.sequences or not example.columns.all:
        raise ValueError("the record is no tf.train.Example with features; write it as one")
    row = {column.name: values_of(column) for column in example.columns.all}
    return {
        name: values if len(values) > 1 or name in LISTS else next(iter(values), None)
        for name, values in row.items()
    }


def batches(records: Iterator[bytes]) -> Iterator[list[dict[str, Any]]]:
    """The rows before a bad one come first, so that the caller knows its number."""
    rows, size = [], 0
    try:
        for record in records:
            rows.append(row_of(record))
            size += len(record)
            if size > BYTES_AT_ONCE:
                yield rows
                rows, size = [], 0
    except Exception:
        if rows:
            yield rows
        raise
    yield from itertools.chain([rows], itertools.repeat([]))


opened: dict[str, Iterator[list[dict[str, Any]]]] = {}


def answer(request: dict[str, Any]) -> list[dict[str, Any]]:
    """The file's next rows, and none at its end."""
    path = request["path"]
    if path not in opened:
        opened[path] = batches((array_records if request["is_array"] else tf_records)(path))
    return next(opened[path])

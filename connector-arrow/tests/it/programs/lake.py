"""The independent side of the lake's test: fastavro writes, and pyarrow and DuckDB read.

schema VERSION                 prints that version of the schema
encode COUNT                   prints the version and the Avro body, in hex, of each order
check COUNT FOLDER [ENDPOINT]  checks the files; with an endpoint, FOLDER is BUCKET/PREFIX
"""

import io
import json
import sys
import tempfile
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import duckdb
import fastavro
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

Row = dict[str, Any]

START = datetime.fromisoformat("2025-03-29T21:00+00:00")
HOURS = 6


def schema(version: int) -> Row:
    line = {"type": "record", "name": "Line", "fields": []}
    line["fields"] = [{"name": "sku", "type": "string"}, {"name": "count", "type": "int"}]
    types = {
        "id": "long",
        "placed": {"type": "long", "logicalType": "timestamp-micros"},
        "total": {"type": "bytes", "logicalType": "decimal", "precision": 24, "scale": 4},
        "state": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID", "SENT"]},
        "note": ["null", "string"],
        "lines": {"type": "array", "items": line},
        "gift": ["null", "Line"],
        "rates": {"type": "map", "values": "double"},
    }
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    if version == 2:
        due = ["null", {"type": "int", "logicalType": "date"}]
        fields.append({"name": "due", "type": due, "default": None})
    return {"type": "record", "name": "Order", "namespace": "shop", "fields": fields}


def version_of(number: int, count: int) -> int:
    """The second version takes over by degrees, as in a rolling upgrade."""
    return 2 if number % 7 < 7 * number // count + 1 and number > count // 5 else 1


def order(number: int, count: int) -> Row:
    placed = START + timedelta(hours=HOURS) * number / count
    if number % 97 == 96 and number > count // 3:
        placed -= timedelta(hours=2)
    row = {
        "id": 2**53 + number,
        "placed": placed,
        "total": Decimal((-1) ** number * (10**22 + number)).scaleb(-4),
        "state": ["NEW", "PAID", "SENT"][number % 3],
        "note": None if number % 4 else f"née {number}\n../",
        "lines": [{"sku": f"sku-{each}", "count": number - each} for each in range(number % 4)],
        "gift": None if number % 5 else {"sku": "bow", "count": 1},
        "rates": {f"r{each}": number / 3 for each in range(number % 3)},
    }
    if version_of(number, count) == 2:
        row["due"] = None if number % 2 else date(1969, 1, 1) + timedelta(days=number)
    return row


def encode(count: int) -> None:
    schemas = {version: fastavro.parse_schema(schema(version)) for version in (1, 2)}
    for number in range(count):
        version = version_of(number, count)
        body = io.BytesIO()
        fastavro.schemaless_writer(body, schemas[version], order(number, count))
        print(version, body.getvalue().hex())


def folder_of(time: datetime) -> str:
    return f"dt={time:%Y-%m-%d}/hour={time:%H}"


def compare(reader: str, found: list[Row], expected: list[Row]) -> None:
    found.sort(key=lambda row: row["id"])
    for one, another in zip(found, expected, strict=False):
        assert one == another, f"{reader} read {one} in place of {another}"
    assert len(found) == len(expected), f"{reader} read {len(found)} of {len(expected)} rows"


def check_with_pyarrow(files: pyarrow.fs.FileSystem, root: str, expected: list[Row]) -> int:
    listed = files.get_file_info(pyarrow.fs.FileSelector(root, recursive=True))
    rows, complete, data_files = [], set(), 0
    for file in listed:
        folder = file.path[len(root) + 1 :].rpartition("/")[0]
        if not file.is_file or file.base_name.startswith("_published-"):
            continue
        if file.base_name == "_SUCCESS":
            complete.add(folder)
            continue
        assert file.base_name.startswith("part-"), f"{file.path} is left over"
        data_files += 1
        table = pq.ParquetFile(file.path, filesystem=files).read()
        assert table.schema.field("placed").type == pa.timestamp("us", "UTC")
        assert table.schema.field("total").type == pa.decimal128(24, 4)
        assert table.schema.field("note").nullable and not table.schema.field("id").nullable
        for row in table.to_pylist(maps_as_pydicts="strict"):
            assert folder_of(row["placed"]) == folder, f"{row} is in {file.path}"
            rows.append(row)
    compare("pyarrow", rows, expected)
    passed = {folder_of(START + timedelta(hours=hour)) for hour in range(HOURS - 1)}
    assert complete == passed, f"these have a _SUCCESS: {complete}"
    return data_files


def check_with_duckdb(root: str, expected: list[Row]) -> None:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    query = """
        SELECT * REPLACE (epoch_us(placed) AS placed, dt::VARCHAR AS dt, hour::INTEGER AS hour)
        FROM read_parquet(?, hive_partitioning = true, union_by_name = true)
    """
    result = database.execute(query, [f"{root}/**/*.parquet"])
    names = [column[0] for column in result.description]
    rows = [dict(zip(names, values, strict=True)) for values in result.fetchall()]
    epoch = datetime.fromisoformat("1970-01-01T00:00+00:00")
    wanted = []
    for row in expected:
        placed = row["placed"]
        micros = (placed - epoch) // timedelta(microseconds=1)
        place = {"dt": f"{placed:%Y-%m-%d}", "hour": placed.hour}
        wanted.append({"due": None, **row, "placed": micros, **place})
    compare("DuckDB", rows, wanted)


def check(count: int, root: str, endpoint: str | None = None) -> None:
    expected = [order(number, count) for number in range(count)]
    files = pyarrow.fs.LocalFileSystem()
    if endpoint:
        files = pyarrow.fs.S3FileSystem(
            access_key="test", secret_key="test", region="us-east-1", endpoint_override=endpoint
        )
    data_files = check_with_pyarrow(files, root, expected)
    # DuckDB would have to download an extension to reach S3, so it reads a copy.
    with tempfile.TemporaryDirectory() as copy:
        local = pyarrow.fs.LocalFileSystem()
        pyarrow.fs.copy_files(root, copy, source_filesystem=files, destination_filesystem=local)
        check_with_duckdb(copy, expected)
    print(f"{count} rows in {data_files} files")


if __name__ == "__main__":
    command, number, *rest = sys.argv[1:]
    if command == "schema":
        print(json.dumps(schema(int(number))))
    elif command == "encode":
        encode(int(number))
    else:
        check(int(number), *rest)

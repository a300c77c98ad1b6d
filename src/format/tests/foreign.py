"""Makes the files beside it. Needs fastavro and pyarrow."""

from datetime import date, datetime, time, timezone
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as pe

here, utc = Path(__file__).parent, timezone.utc


def logical(base, name, **more):
    return {"type": base, "logicalType": name, **more}


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


full = {
    "unread": {"b": datetime(2000, 1, 1, tzinfo=utc), "a": 0, "x": "y"},
    "j": {"b": datetime(1960, 1, 1, 0, 0, 0, 125000, utc), "a": 1, "x": "y"},
    "a": -7, "b": "RED", "c": "00000000-0000-0000-0000-00000000002a", "d": Decimal("-12.50"),
    "e": date(2024, 2, 29), "f": time(10, 15, 30, 250000), "g": datetime(9999, 12, 31, 23, 59, 59, 999999, utc),
    "h": b"\x00\xff", "i": {"é": [1.5, None]},
}
rows = [full, dict.fromkeys(full) | {"a": 8, "b": "BLUE"}]

schema = record(
    "Event",
    unread=["null", record("Point", b=logical("long", "timestamp-millis"), a="int", x="string")],
    j=["Point", "null"],
    a="int",
    b={"type": "enum", "name": "Colour", "symbols": ["BLUE", "RED"]},
    c=["null", logical("string", "uuid")],
    d=["null", logical("fixed", "decimal", precision=10, scale=2, size=5) | {"name": "Money"}],
    e=["null", logical("int", "date")],
    f=["null", logical("long", "time-micros")],
    g=["null", logical("long", "timestamp-micros")],
    h=["null", {"type": "fixed", "name": "Pair", "size": 2}],
    i=["null", {"type": "map", "values": {"type": "array", "items": ["null", "float"]}}],
)
with open(here / "fastavro.avro", "wb") as file:
    fastavro.writer(file, ["null", schema], rows, codec="snappy", sync_interval=1)

point = pa.struct({"b": pa.timestamp("ms"), "a": pa.int32(), "x": pa.string()})
types = [point, point, pa.int32(), pa.dictionary(pa.int8(), pa.string()), pa.large_string(), pa.decimal128(10, 2)]
types += [pa.date32(), pa.time64("us"), pa.timestamp("us"), pa.binary(2), pa.map_(pa.string(), pa.list_(pa.float32()))]
table = pa.Table.from_pylist(rows, pa.schema(zip(full, types)))
pq.write_table(table, here / "pyarrow.parquet", use_deprecated_int96_timestamps=True, data_page_version="2.0")


class Keys(pe.KmsClient):
    """Keeps no secret, since only the layout of an encrypted file is tested."""

    def wrap_key(self, key, _):
        return key.hex()


factory, small = pe.CryptoFactory(lambda _: Keys()), pa.table({"a": [1], "b": [2]})
for name, plain in [("encrypted_footer", False), ("encrypted_column", True)]:
    keys = pe.EncryptionConfiguration("f", column_keys={"c": ["b"]}, plaintext_footer=plain, double_wrapping=False)
    properties = factory.file_encryption_properties(pe.KmsConnectionConfig(), keys)
    pq.write_table(small, here / f"{name}.parquet", encryption_properties=properties, store_schema=False)

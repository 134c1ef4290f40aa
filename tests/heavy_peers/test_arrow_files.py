"""Parquet and Arrow files that pyarrow writes give the samples of the same records in JSON Lines."""

import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers
from tokenizers import Tokenizer, models

import reference
from conversations import PLAIN, WITH_SYSTEM, samples_of, save_model
from runs import only_error

SETTINGS = {"data.seq_length": 256, "data.template": "default", "train.steps": 1, "train.global_batch": 1}
RECORDS = [
    *({"messages": messages} for messages in PLAIN + WITH_SYSTEM),
    {"instruction": 'a "quoted" \\ \x01', "output": "é", "history": [["q", "r"]]},
    *reference.make_records(300),
]


def make_table(text, sequence, number):
    message = pa.struct({"role": text, "content": text})
    types = {"messages": sequence(message), "instruction": text, "output": text, "history": sequence(sequence(text))}
    table = pa.Table.from_pylist(RECORDS, pa.schema(types | dict.fromkeys(["input_ids", "labels"], sequence(number))))
    for name, value in {"when": datetime.date(2024, 1, 1), "blob": b"\xff\x00", "score": float("nan")}.items():
        table = table.append_column(name, pa.array([value] * len(RECORDS)))
    return table


def write_ipc(new_writer):
    def write(table, path):
        with new_writer(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=50)

    return write


def with_dictionary(table, path):
    at = table.schema.get_field_index("output")
    pq.write_table(table.set_column(at, "output", table["output"].dictionary_encode()), path, compression="gzip")


USUAL = (pa.string(), pa.list_, pa.int64())
FILES = {
    "snappy.parquet": (USUAL, lambda table, path: pq.write_table(table, path, row_group_size=70)),
    "large.parquet": (
        (pa.large_string(), pa.large_list, pa.int16()),
        lambda table, path: pq.write_table(table, path, compression="zstd", data_page_version="2.0"),
    ),
    "bytes.parquet": ((pa.binary(), pa.list_, pa.float32()), pq.write_table),
    "dictionary.parquet": (USUAL, with_dictionary),
    "stream.arrow": (USUAL, write_ipc(pa.ipc.new_stream)),
    "file.feather": ((pa.string_view(), pa.list_, pa.int32()), write_ipc(pa.ipc.new_file)),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>")
    return save_model(wrapped, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def wanted(new_run, model):
    return samples_of(new_run(model, RECORDS, SETTINGS))


@pytest.mark.parametrize("name", FILES)
def test_rows_are_records(new_run, model, wanted, tmp_path, name):
    types, write = FILES[name]
    write(make_table(*types), tmp_path / name)
    assert samples_of(new_run(model, [], SETTINGS), f"data.train={tmp_path}") == wanted


def test_a_broken_record_is_named_by_its_row(new_run, model, tmp_path):
    pq.write_table(pa.table({"input_ids": [[1, 2]] * 200 + [[1, None]]}), tmp_path / "a.parquet", row_group_size=64)
    done = new_run(model, [], SETTINGS).train(f"data.train={tmp_path}/*.parquet", status=2)
    assert "a.parquet:201: input_ids[1] is null" in only_error(done)

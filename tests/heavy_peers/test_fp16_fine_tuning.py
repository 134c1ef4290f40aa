"""Fine-tuning on 10,000 Chinese records with faults among them: fp16, ZeRO-2 with offload, four ranks."""

import json
import random
import re
import statistics

import pytest
import transformers
from tokenizers import Tokenizer, models

import reference
from planted import incidents

RECORDS = 10_000
BATCH = 64
SEQ_LENGTH = 32
EMPTY_ANSWERS = list(range(250, RECORDS, 500))
# Without shuffling, no answer is left in the 11th batch, one in the 21st, and three, for four ranks, in the 31st.
ANSWERS_LEFT = {11: 0, 21: 1, 31: 3}
LONG_PROMPTS = (
    [77, 303]
    + [(step - 1) * BATCH + place + 1 for step, left in ANSWERS_LEFT.items() for place in range(left, BATCH)]
    + [5003, 9120]
)
DEEPSPEED = {
    "train_batch_size": BATCH,
    "train_micro_batch_size_per_gpu": 8,
    "gradient_clipping": 1,
    "zero_optimization": {"stage": 2, "cpu_offload": True},
    "fp16": {
        "enabled": True,
        "loss_scale": 0,
        "initial_scale_power": 20,
        "loss_scale_window": 64,
        "hysteresis": 3,
        "min_loss_scale": 0.1,
    },
    "optimizer": {"type": "Adam", "params": {"lr": 0.01, "betas": [0.9, 0.95], "eps": 1e-6, "weight_decay": 0.01}},
}
CITIES = ["北京", "上海", "广州", "成都", "杭州", "西安", "武汉", "南京"]
ANSWERS = {
    "天气怎么样": ["晴朗", "多云", "有小雨", "很冷"],
    "有什么好吃的": ["有烤鸭", "有火锅", "有面条", "有点心"],
    "适合什么时候去": ["春天最好", "秋天最好", "四季都可以"],
}


def make_records():
    generator = random.Random(0)
    records = []
    for line in range(1, RECORDS + 1):
        city, question = generator.choice(CITIES), generator.choice(list(ANSWERS))
        opening = "请问，" * (SEQ_LENGTH if line in LONG_PROMPTS else generator.randrange(3))
        answer = "" if line in EMPTY_ANSWERS else f"{city}{generator.choice(ANSWERS[question])}。"
        records.append({"prompt": f"{opening}{city}{question}？", "text": answer})
    return records


@pytest.fixture(scope="module")
def records():
    return make_records()


@pytest.fixture(scope="module")
def model(records, tmp_path_factory):
    """A GPT-2 with a token for each character."""
    folder = tmp_path_factory.mktemp("chinese")
    words = ["<pad>", "<s>", "</s>", *sorted({letter for record in records for letter in "".join(record.values())})]
    characters = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=characters, eos_token="</s>").save_pretrained(folder)
    reference.make_model("gpt2", n_layer=1, vocab_size=len(words)).save_pretrained(folder)
    return folder


def listed_lines(done, fault):
    (warning,) = [line for line in done.stderr.splitlines() if fault in line]
    return [int(number) for number in re.findall(r"\d+", warning.partition("train.jsonl:")[2].partition(" and ")[0])]


@pytest.mark.parametrize("unusable", ["skip", "keep"])
def test_fp16_ends_where_fp32_does(keel, new_run, model, records, unusable, record_property):
    half, full = new_run(model, records), new_run(model, records)
    (deepspeed := half.folder / "ds_config.json").write_text(json.dumps(DEEPSPEED))

    def train(run, *arguments):
        places = [f"model.path={model}", f"data.train={half.data}", f"data.cache_dir={half.folder / 'cache'}"]
        data = [f"data.seq_length={SEQ_LENGTH}", f"data.unusable={unusable}", "data.shuffle=false"]
        schedule = ["train.epochs=1", "schedule.kind=linear", "schedule.warmup=20"]
        return keel("train", deepspeed, *places, *data, *schedule, f"output.dir={run.output}", *arguments)

    done = train(half, "-n", 4)
    train(full, "train.precision=fp32")
    assert "4 ranks (data 4, ZeRO-2)" in done.stdout
    assert listed_lines(done, "empty answer") == EMPTY_ANSWERS
    assert listed_lines(done, "whole answer is cut off") == LONG_PROMPTS[:100]

    lines = half.metrics()
    assert None not in half.column("loss") and incidents(half) == []
    assert [line["step"] for line in lines if line["loss"] == 0] == ([11] if unusable == "keep" else [])
    assert lines[10]["skipped"] == (unusable == "keep") and not lines[30]["skipped"]
    assert lines[0]["loss_scale"] == 2**20 and min(half.column("loss_scale")) >= 2**16
    got, wanted = half.column("loss"), full.column("loss")
    record_property("last loss", (got[-1], wanted[-1]))
    record_property("mean of the last ten", means := (statistics.mean(got[-10:]), statistics.mean(wanted[-10:])))
    assert got[-1] == pytest.approx(wanted[-1], rel=0.02) and means[0] == pytest.approx(means[1], rel=0.02)
    assert got[-1] < got[0] / 10

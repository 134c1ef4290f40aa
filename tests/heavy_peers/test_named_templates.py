"""The tools of keel's named templates, against the real templates of their families."""

import pytest
from test_chat_templates import make_tokenizer
from test_jinja_templates import message, with_tools

from conversations import samples_of, save_model


@pytest.mark.parametrize(("name", "real"), [("qwen", "qwen2_5"), ("llama3", "llama3_1")])
def test_tools_give_the_ids_and_labels_of_the_real_template(new_run, tmp_path, name, real):
    records = [with_tools("", 1), with_tools(None, 1)]
    records[1]["messages"].insert(0, message("system", "Be brief."))
    if name == "qwen":
        records.append(with_tools("Let me look.", 2))
    run = new_run(save_model(make_tokenizer(real), tmp_path), records, {"data.seq_length": 2048})
    samples = samples_of(run, f"data.template={name}")
    assert [len(sample.answers()) for sample in samples] == [2] * len(records)
    assert samples == samples_of(run)

"""transformers' own loading of an adapter's folder."""

import shutil

import pytest
import transformers

import reference
from models.test_model_edits import CHATML, STOP, TALK, add_tokenizer, edit_weights, forget_markers
from nn.test_lora import LORA


@pytest.mark.parametrize(("family", "added"), [("llama", []), ("llama3", ["<mast>"])])
def test_transformers_reads_the_trained_rows_and_the_stop_token(new_run, tiny_model, tmp_path, family, added):
    add_tokenizer(model := shutil.copytree(tiny_model(family), tmp_path / "model"), chat_template=CHATML)
    edit_weights(model, forget_markers)
    (run := new_run(model, [{"messages": TALK}] * 7, LORA | {"model.add_tokens": added})).train()
    run.keel("export", run.output, tmp_path / "merged")
    adapted = transformers.AutoModelForCausalLM.from_pretrained(run.output / "adapter")
    records = reference.make_records()
    wanted = reference.mean_loss(reference.load_model(tmp_path / "merged"), records).item()
    assert reference.mean_loss(adapted, records).item() == pytest.approx(wanted, abs=1e-5)
    assert adapted.generation_config.eos_token_id == [2, STOP]

"""What the all-to-all sends over as many simulated devices as a large run has expert ranks."""

import pytest

from expert_traffic import draw_choices, full_records, model_that_routes, sum_reports, traffic_of_a_run
from machines import train_on_machines

# The rows and the routing are those of Qwen3-30B-A3B. All else is as small as can be.
EXPERTS, TOP, HIDDEN, TOKENS, VOCABULARY = 128, 8, 2048, 64, 1024
SHAPE = {"hidden_size": HIDDEN, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 4}


@pytest.mark.parametrize("first_load", [1, 4])
@pytest.mark.parametrize("ranks", [8, 64])
def test_the_bytes_of_a_layer(new_run, program, tmp_path, ranks, first_load):
    choices = draw_choices([VOCABULARY], EXPERTS, TOP, first_load)
    model = model_that_routes(tmp_path, choices, EXPERTS, initializer_range=0.01, **SHAPE)
    records = full_records(ranks, TOKENS, VOCABULARY)
    settings = {"data.seq_length": TOKENS, "train.global_batch": ranks, "train.steps": 1, "train.precision": "bf16"}
    run = new_run(model, records, settings | {"parallel.expert": ranks, "model.trainable": "experts"})
    (reports := run.folder / "reports").mkdir()
    train_on_machines(program, run, ranks, ["parallel.timeout=600"], {"KEEL_SIMULATED_REPORT": str(reports)})

    sent = sum_reports(reports)["all-to-all bytes"]
    expected, exact, rounds = traffic_of_a_run(choices, records, ranks, EXPERTS, 2 * HIDDEN)
    print(f"{sent} bytes in {rounds} rounds, {sent / exact:.3f} of {exact}; load {run.column('most_expert_load')[0]}")
    assert sent == pytest.approx(expected, rel=1e-3)
    assert sent <= 1.5 * exact

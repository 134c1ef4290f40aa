"""train.fp8 against torchao's emulation of its recipe."""

import dataclasses

import pytest
from torchao.float8 import Float8LinearConfig, convert_to_float8_training

import reference
from nn.test_fp8 import SHALLOW, assert_agrees
from runs import SGD

RECIPE = dataclasses.replace(Float8LinearConfig.from_recipe_name("rowwise_with_gw_hp"), emulate=True)


def train_with_torchao(run):
    return reference.train(
        run.model, [run.records], SGD, 0, prepare=lambda model: convert_to_float8_training(model.model, config=RECIPE)
    )


@pytest.mark.parametrize(
    ("family", "arguments"), [("llama3", ""), ("qwen2", ""), ("qwen3", "-n 4 parallel.tensor=2 parallel.zero=3")]
)
def test_gradients_agree(new_run, tiny_model, family, arguments, record_property):
    assert_agrees(new_run, tiny_model(family, **SHALLOW), arguments, train_with_torchao, record_property)

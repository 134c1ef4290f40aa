"""train.fp8 against torchao's emulation of its recipe."""

import dataclasses
from functools import partial

import pytest
import torch
from torchao.float8 import Float8LinearConfig, convert_to_float8_training
from torchao.float8.float8_linear import Float8Linear

import reference
from nn.test_fp8 import SHALLOW, assert_agrees, train_with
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


def torchao_product(x, weight):
    layer = Float8Linear(*reversed(weight.shape), bias=False, config=RECIPE, device="meta")
    return torch.func.functional_call(layer, {"weight": weight}, x)


@pytest.mark.parametrize("arguments", ["", "-n 2 parallel.expert=2"])
def test_experts_gradients_agree(new_run, tiny_model, arguments, record_property):
    """transformers' experts are no `Linear`, so torchao cannot convert them."""
    peer = partial(train_with, torchao_product)
    assert_agrees(new_run, tiny_model("mixtral", **SHALLOW), arguments, peer, record_property)

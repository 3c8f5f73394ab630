import copy
import platform

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from verl_arena.plugins.cpu.linear import OneDnnLinear, use_onednn

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 runs get these layers")


def outputs_and_gradients(model, inputs):
    inputs = inputs.clone().requires_grad_()
    outputs = model(inputs)
    outputs.div_(0.7)  # as verl does with logits
    outputs.square().sum().backward()
    return [outputs, inputs.grad, *(p.grad for p in model.parameters() if p.requires_grad)]


@pytest.mark.parametrize("shape", [(1, 1), (1, 32), (3, 45)])
@pytest.mark.parametrize("learning", [(), ("0.weight",), ("0.bias",)])
def test_outputs_and_gradients_are_torchs_own(shape, learning):
    torch.manual_seed(0)
    theirs = torch.nn.Sequential(torch.nn.Linear(256, 300), torch.nn.Linear(300, 260, bias=False))
    for name, parameter in theirs.named_parameters():
        parameter.requires_grad_(name in learning)
    ours = copy.deepcopy(theirs)
    use_onednn(ours)
    assert [type(layer) for layer in ours] == [OneDnnLinear] * 2

    inputs = torch.randn(*shape, 256)
    found, expected = (outputs_and_gradients(model, inputs) for model in (ours, theirs))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_autocast_keeps_its_precision():
    layer = torch.nn.Linear(256, 256).requires_grad_(False)
    use_onednn(layer)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(torch.randn(2, 256)).dtype == torch.bfloat16


def test_peft_adapts_the_same_layers(tiny):
    def adapted(prepare):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(tiny, intermediate_size=4096))
        prepare(model)
        return get_peft_model(model, LoraConfig(target_modules="all-linear"))

    ours, theirs = adapted(use_onednn), adapted(lambda model: None)
    assert any(isinstance(layer, OneDnnLinear) for layer in ours.modules())
    assert list(ours.state_dict()) == list(theirs.state_dict())

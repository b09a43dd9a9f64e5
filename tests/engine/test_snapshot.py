"""A snapshot must notice each kind of Python state that a user's layer can read."""

import copy
import sys
from argparse import Namespace
from dataclasses import dataclass
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.config import Config
from torch import nn

from mmskel_plugin.engine.steps.snapshot import ModelSnapshot

SCALE = HELPER_SCALE = UNREAD_SCALE = 1.0
SCHEDULE = {"scales": [1.0]}
STATE = SimpleNamespace(scale=1.0)
settings = ModuleType("user_settings")
settings.scale = 1.0


def get_scale():
    return HELPER_SCALE


class BaseLayer(nn.Module):
    temperature = 1.0

    @torch.no_grad()
    def get_global_scale(self):
        return SCALE


class Layer(BaseLayer):
    def __init__(self):
        super().__init__()
        self.norm, self.options = nn.BatchNorm1d(2), {"scale": 1.0}
        self.tensor, self.array, scale = torch.ones(()), np.ones(1), 1.0

        def set_scale(value):
            nonlocal scale
            scale = value

        self.set_scale, self.multiply = set_scale, partial(lambda x: x * scale)

    def forward(self, x):
        x = x * self.get_global_scale() * get_scale() * SCHEDULE["scales"][0] * STATE.scale
        x = x * settings.scale * self.temperature * self.options["scale"] * self.tensor
        return self.multiply(x * float(self.array[0])) + 0 * self.norm(x)


MODULE = sys.modules[__name__]
CHANGES = {
    "global": lambda _, patch: patch.setattr(MODULE, "SCALE", 2.0),
    "global of a helper": lambda _, patch: patch.setattr(MODULE, "HELPER_SCALE", 2.0),
    "global container": lambda _, patch: patch.setitem(SCHEDULE, "scales", [2.0]),
    "global object": lambda _, patch: patch.setattr(STATE, "scale", 2.0),
    "imported module": lambda _, patch: patch.setattr(settings, "scale", 2.0),
    "base class": lambda _, patch: patch.setattr(BaseLayer, "temperature", 2.0),
    "attribute container": lambda layer, _: layer.options.update(scale=2.0),
    "plain tensor": lambda layer, _: layer.tensor.fill_(2),
    "array": lambda layer, _: layer.array.fill(2),
    "closure": lambda layer, _: layer.set_scale(2.0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_change_that_affects_the_output_is_detected(change, monkeypatch):
    layer, x = Layer(), torch.ones(3, 2)
    snapshot = ModelSnapshot(nn.Sequential(layer))
    CHANGES[change](layer, monkeypatch)
    assert not snapshot.is_current()
    torch.testing.assert_close(layer(x), 2 * x)


@dataclass(slots=True)
class SlotOptions:
    scale: float


@pytest.mark.parametrize("create_options", [Namespace, SlotOptions, lambda **items: Config(items)])
def test_change_inside_an_options_object_is_detected(create_options):
    layer = nn.Identity()
    layer.options = create_options(scale=1.0)
    snapshot = ModelSnapshot(layer)
    assert snapshot.is_current()
    layer.options.scale = 2.0
    assert not snapshot.is_current()


def test_training_copying_and_unread_variables_are_no_change(monkeypatch):
    layer = Layer()
    snapshot = ModelSnapshot(layer)
    layer(torch.randn(3, 2)).sum().backward()
    torch.optim.SGD(layer.parameters(), 0.1).step()
    copy.deepcopy(layer)
    monkeypatch.setattr(MODULE, "UNREAD_SCALE", 2.0)
    assert snapshot.is_current()

"""Decoders, modules and labelled data that do not fit are rejected with the cause and the remedy."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn

import labapp
from calibration.design.labels import require_matching_labels
from calibration.errors import DataError
from labapp import LabappError
from labapp.formats.decoder import decoder_path

SMALL_DESIGN = {"size": 16, "bands": 4, "steps": 1, "kernel": 8}
LABEL_MISMATCH = "labelled as its training data were"


class MaskedNetwork(nn.Module):
    def forward(self, y, mask):
        return y * mask


def reconstruct_with(decoder):
    return labapp.reconstruct(np.ones((16, 19)), mask=np.eye(16), step=1, bands=4, decoder=decoder)


@pytest.mark.parametrize(("name", "is_zip"), [("net.pth", True), ("net.pt", False), ("net.safetensors", True)])
def test_torch_checkpoint_is_not_reported_as_truncated(tmp_path, name, is_zip):
    with (tmp_path / name).open("wb") as file:
        torch.save(nn.Conv2d(4, 4, 1).state_dict(), file, _use_new_zipfile_serialization=is_zip)
    with pytest.raises(LabappError, match="not in the safetensors format"):
        reconstruct_with(tmp_path / name)


def test_truncated_decoder_is_reported_as_truncated(tmp_path):
    (tmp_path / "net.safetensors").write_bytes(decoder_path("learned").read_bytes()[:100_000])
    with pytest.raises(LabappError, match="cut short"):
        reconstruct_with(tmp_path / "net.safetensors")


@pytest.mark.parametrize("decoder", [nn.Identity(), {"weight": torch.ones(2)}, None])
@pytest.mark.parametrize("function", [reconstruct_with, labapp.read_decoder])
def test_decoder_of_another_type_is_rejected(function, decoder):
    with pytest.raises(LabappError, match=rf"not a {type(decoder).__name__}\..*module=module"):
        function(decoder)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (MaskedNetwork(), r"MaskedNetwork.forward takes \(y, mask\)"),
        (MaskedNetwork, "must be an instance"),
        (nn.Conv2d(4, 1, 1), r"returned shape \(2, 1, "),
    ],
)
def test_module_with_another_interface_is_rejected(tmp_path, module, message):
    with pytest.raises(LabappError, match=message):
        labapp.design("cassi", tmp_path, changes=SMALL_DESIGN, module=module)


@pytest.mark.parametrize(
    ("labels", "class_count", "is_accepted"),
    [
        (range(1, 41), 41, True),
        (range(1, 39), 41, True),
        ([1, 2, 5, 22, 31], 41, True),
        (range(9), 10, True),
        ([3], 10, True),
        (range(1, 14), 41, False),
        ([1, 4, 5, 12, 13], 41, False),
        (range(1, 41), 14, False),
        (range(2), 10, False),
    ],
)
def test_labels_must_be_a_plausible_sample_of_the_classes(labels, class_count, is_accepted):
    with nullcontext() if is_accepted else pytest.raises(DataError, match=LABEL_MISMATCH):
        require_matching_labels(labels, class_count)


def test_classifier_is_not_evaluated_on_other_classes(tmp_path):
    images = np.random.default_rng(0).random((48, 8, 8))
    for class_count in (4, 10, 12):
        np.savez(tmp_path / f"{class_count}.npz", images=images, labels=np.arange(48) % class_count)
    changes = {"size": 8, "steps": 1}
    labapp.design("spc-digits", tmp_path / "design", data=tmp_path / "10.npz", changes=changes)
    assert "accuracy" in labapp.evaluate(tmp_path / "design", tmp_path / "10.npz").scores
    for class_count in (4, 12):
        with pytest.raises(LabappError, match=LABEL_MISMATCH):
            labapp.evaluate(tmp_path / "design", tmp_path / f"{class_count}.npz")

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from support.daemon import vitag
from vitag_edge.matching.clues import CLUES
from vitag_edge.matching.evidence import MAX_LOG_ODDS, Evidence
from vitag_engines.cpu import CpuBackend
from vitag_engines.model import SHIPPED, load_model
from vitag_tools.labelled import labels_of
from vitag_tools.simulator.scenes import simulate
from vitag_tools.training.curriculum import Recipe
from vitag_tools.training.evidence import EvidenceNetwork
from vitag_tools.training.examples import sense, true_pairs
from vitag_tools.training.recipe import load_weights
from vitag_tools.training.translator import XTranslator

BRIEF = ["--translator-steps", 20, "--evidence-steps", 5]


@pytest.fixture(scope="module")
def room():
    return simulate("room", 1, 30)


def trained(folder, *options):
    result = vitag("train", "--out", folder, *BRIEF, *options)
    assert result.returncode == 0, result.stderr
    return load_model(folder)


def test_the_pole_computes_what_training_does(room):
    model, translator, network = load_model(), XTranslator(), EvidenceNetwork()
    load_weights(translator, "translator", model)
    load_weights(network, "evidence", model)
    camera = next(true_pairs(sense(room)))[0]
    expected = translator(torch.from_numpy(camera)).detach()
    np.testing.assert_allclose(CpuBackend(model).translate(camera), expected, atol=1e-4)

    clues = np.random.default_rng(0).uniform(0, 1, (2, 40, len(CLUES))).astype(np.float32)
    evidence, window = Evidence(model.weights), SimpleNamespace(serials=[1, 2], phone_serials=[1], slid=True)
    stepwise = np.hstack([evidence.weigh(window, clues[:, step, None]) for step in range(40)])
    expected = network(torch.from_numpy(clues.reshape(80, -1)), [40, 40]).detach().clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
    np.testing.assert_allclose(stepwise.ravel(), expected, atol=1e-3)


def test_a_seed_and_labelled_recordings_give_one_model(room, tmp_path):
    options = room.save(tmp_path, "room"), "--scenes", 0
    first, again = trained(tmp_path / "a", *options), trained(tmp_path / "b", *options)
    assert first.onnx == again.onnx != load_model().onnx
    assert all(np.array_equal(weight, again.weights[name]) for name, weight in first.weights.items())
    assert "1 labelled recordings" in (tmp_path / "a/CARD.md").read_text()
    assert "not empty" in vitag("train", "--out", tmp_path / "a").stderr


def test_fine_tuning_on_unlabelled_recordings_fits_that_pole_better(room, tmp_path):
    labels_of(recording := room.save(tmp_path, "room")).unlink()
    assert "--fine-tune" in vitag("train", "--out", tmp_path / "model", recording).stderr
    tuned = trained(tmp_path / "model", recording, "--fine-tune", "--scenes", 1)
    camera, phone = (np.concatenate(column, axis=1) for column in zip(*true_pairs(sense(room)), strict=True))

    def miss(model):
        return np.nanmean(np.abs(CpuBackend(model).translate(camera)[..., : phone.shape[2]] - phone))

    assert miss(tuned) < miss(load_model())


def test_the_shipped_model_is_small_and_its_card_gives_the_default_recipe():
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 2_000_000
    card = (SHIPPED / "CARD.md").read_text()
    assert all(f"--{name.replace('_', '-')} {value}" in card for name, value in vars(Recipe()).items())

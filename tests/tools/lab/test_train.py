from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from vitag_edge.association.clues import CLUES
from vitag_edge.association.evidence import MAX_LOG_ODDS, Evidence
from vitag_tools.lab.training.evidence import EvidenceNetwork
from vitag_tools.lab.training.locator import Locator
from vitag_tools.lab.training.translator import XTranslator

from support.daemon import vitag
from vitag_edge.config import Config, Engine
from vitag_engines.bundle import SHIPPED, load_model
from vitag_engines.onnx_runner import CpuBackend
from vitag_engines.signature import GUESSES, WHEREABOUTS
from vitag_tools.lab.scoring import figures, tally
from vitag_tools.lab.simulator.scenes import simulate
from vitag_tools.lab.training.curriculum import Recipe
from vitag_tools.lab.training.examples import sense, true_examples
from vitag_tools.lab.training.recipe import load_weights
from vitag_tools.replay.driver import replay
from vitag_tools.replay.labels import labels_of

BRIEF = ["--translator-steps", 20, "--evidence-steps", 5]


@pytest.fixture(scope="module")
def room():
    return simulate("room", 1, 30)


def trained(folder, *options):
    result = vitag("train", "--out", folder, *BRIEF, *options)
    assert result.returncode == 0, result.stderr
    return load_model(folder)


def examples_of(scene):
    return [
        runs[0]._make(np.concatenate(column, axis=1) for column in zip(*runs, strict=True))
        for runs in true_examples(sense(scene))
    ]


def assert_weighs_alike(model, network):
    clues = np.random.default_rng(0).uniform(0, 1, (2, 40, len(CLUES))).astype(np.float32)
    evidence, window = Evidence(model.weights), SimpleNamespace(serials=[1, 2], phone_serials=[1], slid=True)
    awake = np.ones((2, 1), bool)
    stepwise = np.hstack([evidence.weigh(window, clues[:, step, None], awake) for step in range(40)])
    expected = network(torch.from_numpy(clues.reshape(80, -1)[:, : network.read.in_features]), [40, 40]).detach()
    np.testing.assert_allclose(stepwise.ravel(), expected.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS), atol=1e-3)


def test_the_pole_computes_what_training_does(room):
    model, (windows, trails) = load_model(), examples_of(room)
    prediction, whereabouts = CpuBackend(model).translate(windows.camera, trails.trails)
    translator, locator = load_weights(XTranslator(), "translator", model), load_weights(Locator(), "locator", model)
    np.testing.assert_allclose(prediction, translator(torch.from_numpy(windows.camera)).detach(), atol=1e-4)
    np.testing.assert_allclose(whereabouts, locator(torch.from_numpy(trails.trails)).detach(), atol=1e-4)
    assert_weighs_alike(model, load_weights(EvidenceNetwork(), "evidence", model))


@pytest.mark.parametrize(("version", "clues", "width", "recall"), [(1, 46, 32, 70), (2, 62, 48, 80)])
def test_an_older_model_opens_whole_and_weighs_as_it_did(room, tmp_path, version, clues, width, recall):
    folder = Path(__file__).with_name(f"model-v{version}")
    model, saved = load_model(folder), np.load(folder / "weights.npz")
    assert {graph.read_bytes() for graph in folder.glob("*.onnx")} <= set(model.graphs.values())
    assert all(np.array_equal(model.weights[name], saved[name]) for name in saved if not name.startswith("evidence"))
    as_it_was = EvidenceNetwork()
    as_it_was.read, as_it_was.lstm = torch.nn.Linear(clues, width), torch.nn.LSTM(width, 32)
    assert_weighs_alike(model, load_weights(as_it_was, "evidence", SimpleNamespace(weights=saved)))

    config = Config("sim", room.site, engine=Engine(model=str(folder)))
    score = figures(tally(room.truth, replay(room.messages, config)))
    assert score["precision"] > 99 and score["recall"] > recall

    tuned = trained(tmp_path / "tuned", "--model", folder, "--scenes", 1)
    assert tuned.weights["evidence.read.weight"][:, clues:].any()


def test_a_seed_and_labelled_recordings_give_one_model(room, tmp_path):
    options = room.save(tmp_path, "room"), "--scenes", 0
    first, again = trained(tmp_path / "a", *options), trained(tmp_path / "b", *options)
    assert first.graphs == again.graphs != load_model().graphs
    assert all(np.array_equal(weight, again.weights[name]) for name, weight in first.weights.items())
    assert "1 labelled recordings" in (tmp_path / "a/CARD.md").read_text()
    assert "not empty" in vitag("train", "--out", tmp_path / "a").stderr


def test_fine_tuning_on_unlabelled_recordings_fits_that_pole_better(room, tmp_path):
    labels_of(recording := room.save(tmp_path, "room")).unlink()
    assert "--fine-tune" in vitag("train", "--out", tmp_path / "model", recording).stderr
    tuned = trained(tmp_path / "model", recording, "--fine-tune", "--scenes", 1)
    (camera, phone), (trails, seen) = examples_of(room)

    def misses(model):
        prediction, whereabouts = CpuBackend(model).translate(camera, trails)
        log_chance, *means = whereabouts[:-2].reshape(-1, GUESSES, trails.shape[1])[: 1 + len(WHEREABOUTS)]
        expected = (np.exp(log_chance) * means).sum(axis=1)
        return np.nanmean(np.abs(prediction[..., : phone.shape[2]] - phone)), np.abs(expected - seen[:-2]).mean()

    assert all(np.less(misses(tuned), misses(load_model())))


def test_the_shipped_model_is_small_and_its_card_gives_the_default_recipe():
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 2_000_000
    card = (SHIPPED / "CARD.md").read_text()
    assert all(f"--{name.replace('_', '-')} {value}" in card for name, value in vars(Recipe()).items())

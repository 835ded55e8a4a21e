"""Training shows the networks each scene in a mirror too, by changing the signs of some columns."""

import numpy as np
import pytest

from support.scenes import edited
from vitag_engines.bundle import load_model
from vitag_engines.networks.export import Networks
from vitag_engines.networks.pair_features import FEATURES
from vitag_tools.lab.simulator.scenes import Sensors, simulate
from vitag_tools.lab.training.encoders import MIRRORS
from vitag_tools.lab.training.examples import record_examples
from vitag_tools.lab.training.runs import runs_of
from vitag_tools.lab.training.score import MIRROR
from vitag_tools.replay.labels import Labelled


@pytest.fixture(scope="module")
def both():
    """A scene's examples, and those of the same messages with east and west swapped."""
    scene = simulate("plaza", 3, 20, sensors=Sensors(no_quat=0, no_compass=0))
    width = scene.site.camera.width

    def site(_, site):
        site["camera"]["cx"] = width - site["camera"]["cx"]
        site["mount"]["heading_deg"] *= -1

    def frame(_, frame):
        for person in frame["people"]:
            person["box"][0] = width - person["box"][0]

    def imu(_, batch):
        for name, signs in {"acc": [-1, 1, 1], "mag": [-1, 1, 1], "gyro": [1, -1, -1], "quat": [1, 1, -1, -1]}.items():
            batch[name] = (np.array(batch[name]) * signs).tolist()

    messages = edited(edited(edited(scene.messages, "site", site), "tracks", frame), "imu/", imu)
    return record_examples(scene), record_examples(Labelled(messages, scene.truth))


def in_order(examples):
    """Track ids go by the order in the image, which a mirror reverses."""
    return np.lexsort((examples.track_now[:, 1], abs(examples.track_now[:, 0]), examples.track_step))


def test_the_inputs_that_training_flips_are_those_that_a_mirror_does(both):
    plain, flipped = ([*each.tracks(in_order(each)), *each.phones(slice(None))] for each in both)
    for one, other, signs in zip(plain, flipped, MIRRORS, strict=True):
        np.testing.assert_allclose(one, other * signs.numpy(), atol=0.02)


def test_the_features_that_training_flips_are_those_that_a_mirror_does(both):
    examples, networks = both[0], Networks(load_model())
    names = ("track_slots", "track_now", "phone_slots", "phone_seconds", "phone_now")
    mirrored = {name: getattr(examples, name) * signs.numpy() for name, signs in zip(names, MIRRORS, strict=True)}
    plain, flipped = (runs_of(networks, each).features for each in (examples, examples._replace(**mirrored)))
    plain, flipped = plain.astype(float), flipped * MIRROR.numpy()
    # The networks are only nearly symmetric, so each feature need only be nearer to itself than to its negative.
    wrong = np.abs(plain - flipped).mean(axis=0) > 0.5 * np.abs(plain + flipped).mean(axis=0)
    assert [name for name, rows in FEATURES.rows.items() if wrong[rows].any()] == []

"""Training shows the evidence network each scene in a mirror too, by changing the signs of some clues."""

from dataclasses import replace

import numpy as np
from vitag_edge.association.clues import CLUES, ClueFinder
from vitag_edge.association.translation import translate
from vitag_tools.lab.training.evidence import MIRROR

from vitag_edge.phones.imu_filter import Motion
from vitag_engines.bundle import load_model
from vitag_engines.onnx_runner import CpuBackend
from vitag_engines.signature import CAMERA_FEATURES
from vitag_tools.lab.simulator.scenes import simulate
from vitag_tools.lab.training.examples import sense


def mirrored(window):
    def signs(names, *flipped):
        return np.array([-1 if name in flipped else 1 for name in names], np.float32)

    streams, motion = window.streams, signs(Motion._fields, "yaw_rad", "east", "walked_y_s")
    streams = replace(
        streams,
        motion=streams.motion * motion,
        trail_motion=streams.trail_motion * motion,
        turn_rad_s=-streams.turn_rad_s,
        trail_s=streams.trail_s.conj(),
    )
    camera = window.camera * signs(CAMERA_FEATURES, "stray_x_m", "vx_m_s", "x_m")
    return replace(window, camera=camera, place=-window.place.conj(), velocity=-window.velocity.conj(), streams=streams)


def test_the_clues_that_training_flips_are_those_that_a_mirror_does():
    scene, backend = simulate("plaza", 3, 20), CpuBackend(load_model())
    windows, offset_m, heading_deg = sense(scene).windows, scene.site.ftm_offset_m, scene.site.mount.heading_deg

    def clues(windows, heading_deg):
        finder = ClueFinder()
        found = [finder.find(window, translate(backend, window, offset_m, heading_deg)) for window in windows]
        return np.concatenate([each.reshape(-1, len(CLUES)) for each in found])

    plain, flipped = clues(windows, heading_deg), clues(map(mirrored, windows), -heading_deg) * MIRROR.numpy()
    # The networks are only nearly symmetric, so each clue need only be nearer to itself than to its negative.
    wrong = np.abs(plain - flipped).mean(axis=0) > 0.5 * np.abs(plain + flipped).mean(axis=0)
    assert [name for name, bad in zip(CLUES, wrong, strict=True) if bad] == []

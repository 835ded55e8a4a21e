"""The shipped track encoder, on a real detector's boxes from real streets, which it was never trained on."""

import numpy as np

from support.detections import FPS, STATURE_M, real_tracks, steps_in, windows_of
from support.scenes import needs_shared
from vitag_edge.association.inputs import track_inputs
from vitag_edge.protocol import Detection, Frame
from vitag_edge.site import Lens, Mount, Site
from vitag_edge.tracking.scene import Scene
from vitag_engines.signature import QUANTITIES, STEP_BANDS, TRACK_CODE, TRACK_ENCODER

BANDS_HZ = 1.05 + 0.15 * np.arange(STEP_BANDS)
FOCAL_PX = 1265


def encode(cpu, boxes):
    """These cameras have no depth and only a rough pose. So each walk gets a level camera that fits its boxes."""
    u, v, _, height = boxes.mean(axis=0)
    site = Site(Mount(3.0, 0.0), Lens(1e4, 1e4, FOCAL_PX, FOCAL_PX, 5e3, 5e3))
    shift = 5e3 - u, 5e3 + (3.0 - STATURE_M / 2) / STATURE_M * height - v, 0, 0
    scene = Scene(site)
    for n, box in enumerate(boxes + shift):
        snapshot = scene.see(Frame(n / 10, [Detection(1, tuple(box))], 0.0), n / 10)
    inputs = dict(zip(TRACK_ENCODER.inputs, track_inputs(snapshot, site.access_point), strict=True))
    code = TRACK_CODE.split(cpu.run(TRACK_ENCODER, inputs, 1, 0)["track_code"][:, -1])
    return code["step_spectrum"][:STEP_BANDS] + 1j * code["step_spectrum"][STEP_BANDS:], code


@needs_shared
def test_the_encoder_finds_the_cadence_and_the_phase_of_real_steps(cpu):
    cadence_errors_hz, phase_errors_deg, walking, standing = [], [], [], []
    for track in real_tracks():
        for window in windows_of(track, FPS, seconds=4):
            found = steps_in(window, FPS)
            if found["speed_m_s"] < 0.01:
                standing.append(np.abs(encode(cpu, window[:91:3])[0]).max())
            elif found["speed_m_s"] > 0.7:
                # The encoder sees a third of the frames, up to 3 s. The answer is from all, and a second more.
                spectrum, code = encode(cpu, window[:91:3])
                t, hz = np.arange(len(window)) / FPS - 3, found["cadence_hz"]
                near = np.exp(-((t / 0.7) ** 2))
                widths = window[:, 2] - np.polyval(np.polyfit(t, window[:, 2], 1, w=near**0.5), t)
                step = np.interp(hz, BANDS_HZ, spectrum)
                phase_errors_deg.append(abs(np.angle(step / ((near * widths) @ np.exp(-2j * np.pi * hz * t)), True)))
                cadence_errors_hz.append(abs(QUANTITIES.split(code["mean"])["cadence_hz"][0] - hz))
                walking.append(abs(step))
    assert min(len(walking), len(standing)) > 30
    assert np.median(cadence_errors_hz) < 0.1
    assert np.median(phase_errors_deg) < 30  # chance is 90
    assert np.median(walking) > 3 * np.median(standing)

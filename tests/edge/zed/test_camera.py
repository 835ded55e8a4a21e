"""ZedCamera, with its real child process, on the stand-in SDK."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from support.waiting import eventually
from vitag_edge.config import CameraSettings
from vitag_edge.limits import MAX_PEOPLE
from vitag_edge.protocol import Frame, decode
from vitag_edge.site import Lens
from vitag_edge.zed import ZedCamera, health, recovery, supervisor, usb


class Watched:
    def __init__(self, settings):
        self.frames, self.ages_s, self.arrivals_s, self.optics = [], [], [], []
        self.camera = ZedCamera(settings, self._on_frame, lambda *optics: self.optics.append(optics))

    def _on_frame(self, payload, captured_s):
        self.arrivals_s.append(time.monotonic())
        self.ages_s.append(time.monotonic() - captured_s)
        self.frames.append(decode(payload, Frame))

    def more(self, count):
        start = len(self.frames)
        self._wait(lambda: len(self.frames) >= start + count)
        return self.frames[start : start + count]

    def says(self, words):
        self._wait(lambda: words in (self.camera.problem or ""))

    def recovers(self):
        self.more(1)
        self._wait(lambda: self.camera.problem is None)

    def _wait(self, condition):
        eventually(condition, every_s=0.01, explain=lambda: self.camera.problem)


@pytest.fixture
def watch(zed):
    started = []

    def watch(**settings):
        started.append(watched := Watched(CameraSettings(**settings)))
        watched.camera.start()
        return watched

    yield watch
    for watched in started:
        watched.camera.stop()
    assert not any(map(is_running, pids(zed)))


def test_a_frame_says_how_long_ago_it_was_exposed(zed, watch, tmp_path):
    """The camera films a clock: someone whose box moves down a pixel every 10 ms."""
    film = [[tick / 100, [{"id": 1, "box": [0, tick, 40, tick + 100], "depth_m": 5}]] for tick in range(9000)]
    (tmp_path / "film.json").write_text(json.dumps(film))
    zed.set(film=str(tmp_path / "film.json"), film_start_s=(start_s := time.monotonic() - 1))  # for a late frame
    watched = watch()
    watched.more(9)
    errors_s = [
        arrived_s - frame.age_s - (start_s + (frame.people[0].box[1] - 50) / 100)
        for frame, arrived_s in zip(watched.frames[:9], watched.arrivals_s, strict=False)
    ]
    assert np.median(errors_s) == pytest.approx(0, abs=0.02)


def pids(zed):
    return [call[1] for call in zed.calls if call[0] == "open"]


def stat_of(pid):
    """The fields that follow the program's name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def cpu_s(pid):
    user_ticks, system_ticks = map(int, stat_of(pid)[11:13])
    return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")


def is_running(pid):
    try:
        return stat_of(pid)[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(("version", "depth_mode", "pitch_deg"), [("4.2.2", "ULTRA", 23), ("5.1.2", "NEURAL", -4)])
def test_people_lens_and_pitch_come_through(zed, watch, version, depth_mode, pitch_deg):
    box = [100, 50, 140, 250]
    people = [
        {"id": 7, "box": box, "depth_m": 6.25},
        {"id": 8, "box": box, "depth_m": None},
        {"id": 9, "box": box, "depth_m": 3.0, "state": "OFF"},
        {"id": 10, "box": box, "depth_m": 3.0, "state": "SEARCHING"},
        {"id": 11, "box": box, "depth_m": 3.0, "state": "TERMINATE"},
        {"id": 12, "box": box, "depth_m": 3.0, "label": "VEHICLE"},
        {"id": 13, "box": None, "depth_m": 3.0},
        {"id": 14, "box": [np.nan] * 4, "depth_m": 3.0},
    ]
    zed.set(sdk=version, people=people, pitch_deg=pitch_deg)
    watched = watch(serial=2468, upside_down=True)
    first, second, unconfirmed = watched.more(3)[-1].people
    assert (first.box, first.depth_m) == ((120, 150, 40, 200), 6.15)  # the near side, and not the centroid
    assert (second.track - first.track, second.depth_m, unconfirmed.track) == (1, None, -1)
    assert watched.optics == [(Lens(1280, 720, 528.4, 527.9, 638.9, 359.3), pytest.approx(pitch_deg))]
    assert min(watched.ages_s) >= 0.029  # the stand-in's images are 30 ms old
    assert zed.calls[0][2:] == ["ON", 2468, depth_mode]
    watched.camera.stop()
    assert zed.count("close") == 1


def test_the_depth_mode_and_the_detector_can_be_chosen(zed, watch):
    watch(depth_mode="neural_light", detector="accurate").more(1)
    assert (zed.calls[0][-1], zed.calls[1]) == ("NEURAL_LIGHT", ["detect", "MULTI_CLASS_BOX_ACCURATE"])


def test_vehicles_come_only_when_wanted_and_a_bicycle_does_not_displace_its_rider(zed, watch):
    rider = {"id": 2, "box": [600, 200, 680, 440], "depth_m": 9.0}
    zed.set(people=[rider | {"id": 1, "label": "VEHICLE"}, rider])
    watched = watch()
    assert watched.more(1)[0].vehicles is None
    watched.camera.wants_vehicles = True
    frame = watched.more(2)[1]
    assert [[each.depth_m for each in kind] for kind in (frame.people, frame.vehicles)] == [[8.9], [9.0]]
    assert zed.count("open") == 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"health": ["low_image_quality", "low_lighting", "low_depth_reliability"]}, "too dark"),
        ({"health": ["low_image_quality"]}, "Clean both lenses"),
        ({"health": ["low_depth_reliability"]}, "fog"),
        ({"fault": "CORRUPTED_FRAME"}, "corrupted"),
        ({"fault": "POTENTIAL_CALIBRATION_ISSUE"}, "calibration"),
    ],
)
def test_a_camera_that_cannot_see_says_so_and_still_passes_on_what_it_has(zed, watch, settings, words):
    zed.set(**settings)
    watched = watch()
    watched.says(words)
    assert watched.more(2)[1].people
    assert watched.camera.blind


def test_an_ignored_warning_and_a_shaken_imu_do_not_blind_it(zed, watch):
    zed.set(health=["low_lighting", "low_motion_sensors_reliability"])
    watched = watch(ignore_warnings=("low_lighting",))
    watched.recovers()
    zed.set(health=["low_motion_sensors_reliability"])
    watched.more(health.WARNING_FRAMES)
    assert (watched.camera.blind, watched.camera.problem) == (False, None)


@pytest.mark.parametrize(
    ("settings", "opens"), [({"fault": "CAMERA_NOT_DETECTED"}, 4), ({"health": ["low_image_quality"]}, 2)]
)
def test_a_camera_that_reopening_does_not_mend_is_rebooted(zed, watch, monkeypatch, settings, opens):
    monkeypatch.setattr(recovery, "FIRST_POOR_IMAGES_S", 0.5)
    monkeypatch.setattr(supervisor, "LONGEST_RETRY_S", 0.1)
    zed.set(wedged=True, **settings)
    watched = watch(serial=2468)
    eventually(lambda: ["reboot", 2468] in zed.calls)
    watched.recovers()
    assert (zed.count("reboot"), zed.count("open"), watched.camera.blind) == (1, opens, False)


def test_a_crowd_past_the_limit_still_gives_a_valid_frame(zed, watch):
    zed.set(people=[{"id": number, "box": [1, 1, 9, 9], "depth_m": 5} for number in range(MAX_PEOPLE + 9)])
    assert len(watch().more(2)[1].people) == MAX_PEOPLE + 9  # the core keeps the nearest


def test_an_svo_file_plays_once_at_ten_frames_a_second(zed, watch, tmp_path):
    (svo := tmp_path / "street.svo2").touch()
    zed.set(svo_images=30)
    watched = watch(svo_file=str(svo))
    watched.says("street.svo2: played to its end")
    assert np.diff([frame.t for frame in watched.frames])[1:] == pytest.approx([0.1] * 9, abs=1e-3)
    assert zed.count("open") == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("CAMERA_REBOOTING", "CAMERA_REBOOTING. Check the USB cable"),
        ("frozen", "timestamps are frozen"),
        ("late", "too late"),
    ],
)
def test_a_short_fault_is_named_and_gives_no_frames(zed, watch, fault, cause):
    watched = watch()
    watched.recovers()
    zed.set(fault=fault)
    watched.says(cause)
    count, grabs = len(watched.frames), zed.count("faulty_grab")
    eventually(lambda: zed.count("faulty_grab") > grabs + 3)
    assert len(watched.frames) == count
    zed.set(fault=None)
    watched.recovers()


def test_a_crash_reopens_with_new_optics_and_track_ids_never_used_before(zed, watch):
    watched = watch()
    [before] = watched.more(1)[0].people
    zed.set(fault="crash")
    watched.says("crashed (Segmentation fault)")
    zed.set(fault=None, pitch_deg=30)
    watched.recovers()
    assert watched.frames[-1].people[0].track != before.track
    assert watched.optics[-1][1] == pytest.approx(30)
    assert (np.diff([frame.t for frame in watched.frames]) > 0).all()


def test_a_hung_camera_is_killed_and_reopened(zed, watch, monkeypatch):
    watched = watch()
    watched.more(1)
    zed.set(fault="hang")
    watched.says("stopped sending frames")
    monkeypatch.setattr(health, "DEAD_S", health.LATE_S)
    zed.set(fault=None)
    watched.recovers()
    assert not is_running(pids(zed)[0])


@pytest.mark.soak
def test_a_busy_first_start_is_waited_for_and_an_idle_one_is_not(zed, watch, monkeypatch):
    monkeypatch.setattr(supervisor, "IDLE_START_S", 2.0)
    monkeypatch.setattr(health, "BUSY_SHARE", 0.01)
    zed.set(fault="optimising")
    watched = watch()
    eventually(lambda: pids(zed))
    eventually(lambda: cpu_s(pids(zed)[0]) > supervisor.IDLE_START_S + 1)
    watched.says("opening the camera; on first use")
    assert zed.count("open") == 1
    zed.set(fault="hang_in_open")
    watched.says("hung while opening the camera")
    zed.set(fault=None)
    watched.recovers()


def test_a_pyzed_that_is_not_the_sdks_is_named(watch, monkeypatch, tmp_path):
    (tmp_path / "pyzed.py").touch()  # as PyPI's is
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    watch().says("PyPI's pyzed is something else")


def test_the_child_does_not_outlive_a_killed_parent(zed):
    zed.set(fault="hang_in_open")
    program = (
        "from vitag_edge.zed import ZedCamera; from vitag_edge.config import CameraSettings;"
        "ZedCamera(CameraSettings(), print, print).start(); input()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as parent:
        eventually(lambda: pids(zed))
        parent.kill()
    eventually(lambda: not is_running(pids(zed)[0]))


@pytest.mark.parametrize(
    ("products", "advice"),
    [
        (["f781"], "Missing from USB: video (2b03:f780). "),
        (["f880"], "Missing from USB: sensors (2b03:f881). "),
        (["f880", "f881"], "It is on USB"),
        ([], "the whole camera"),
    ],
)
def test_the_missing_half_of_a_camera_is_named(tmp_path, monkeypatch, products, advice):
    for product in products:
        (tmp_path / product).mkdir()
        (tmp_path / product / "idVendor").write_text("2b03\n")
        (tmp_path / product / "idProduct").write_text(f"{product}\n")
    monkeypatch.setattr(usb, "USB_DEVICES", tmp_path)
    assert advice in usb.usb_advice()

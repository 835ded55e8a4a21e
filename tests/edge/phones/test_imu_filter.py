import gzip
import itertools
import math

import numpy as np
import pytest
from pytest import approx
from scipy.spatial.transform import Rotation

from support.scenes import SHARED, needs_shared
from vitag_edge.phones.imu_filter import ImuFilter


def walk(pose, rate_hz, sensors):
    """Ten seconds at 1.9 steps a second, from due east and turning left at 0.1 rad/s."""
    motion = ImuFilter()
    t = np.arange(0, 10, 1 / rate_hz)
    poses = Rotation.from_rotvec(np.outer(0.1 * t, [0, 0, 1])) * pose
    step = math.tau * 1.9 * t
    body = np.column_stack([-1.2 * np.sin(step), 0 * t, 9.81 + 2.5 * np.cos(step)])
    columns = {
        "acc": pose.inv().apply(body),
        "gyro": np.tile(pose.inv().apply([0, 0, 0.1]), (len(t), 1)),
        "mag": poses.inv().apply([0, 20, -40]),
        "quat": poses.as_quat()[:, [3, 0, 1, 2]],
        "gravity": np.tile(pose.inv().apply([0, 0, 9.81]), (len(t), 1)),
    }
    for n in range(len(t)):
        motion.step(t[n], 1 / rate_hz, *(tuple(c[n]) if name in sensors else None for name, c in columns.items()))
    return motion.read()


@pytest.mark.parametrize("rate_hz", [25, 50, 200])
@pytest.mark.parametrize("extra", ["quat", "mag", "mag gravity", ""])
@pytest.mark.parametrize("pose", [(-90, 30, 0), (40, 90, 0), (170, -80, 20)], ids=["hand", "pocket", "upside down"])
def test_motion_is_the_same_however_the_phone_is_carried(pose, extra, rate_hz):
    motion = walk(Rotation.from_euler("ZXY", pose, degrees=True), rate_hz, f"acc gyro {extra}")
    assert motion.yaw_rad == approx(1.0, abs=0.03)
    assert motion.cadence_hz == approx(1.9, abs=0.3)
    assert motion.step_energy**2 == approx(2.5 / math.sqrt(2), rel=0.3)
    if extra:
        assert math.atan2(motion.north, motion.east) == approx(1.0, abs=0.15)
    else:
        assert (motion.east, motion.north) == (0, 0)


def test_a_phone_at_rest_goes_nowhere_and_zeros_do_no_harm():
    for acc in ((0, 0, 9.81), (0, 0, 0)):
        motion = ImuFilter()
        for _ in range(1000):
            motion.step(0, 0.02, acc, (0, 0, 0), (0, 0, 0), (0, 0, 0, 0), None)
        reading = motion.read()
        assert reading.walking == 0
        assert np.isfinite(reading).all()


@needs_shared
def test_real_android_walks_point_along_their_surveyed_waypoints():
    errors_deg = []
    for file in sorted((SHARED / "data/android-walks").glob("*.gz"))[::3]:
        rows = {}
        for line in gzip.decompress(file.read_bytes()).decode().splitlines():
            stamp, kind, *values = line.split("\t")
            rows.setdefault(kind, []).append((int(stamp), *map(float, values[:3])))
        motion, times, directions = ImuFilter(), [], []
        for acc, gyro, mag in zip(
            *(rows[f"TYPE_{k}"] for k in ("ACCELEROMETER", "GYROSCOPE", "MAGNETIC_FIELD")), strict=False
        ):
            motion.step(0, 0.02, acc[1:], gyro[1:], mag[1:], None, None)
            times.append(acc[0])
            reading = motion.read()
            directions.append(complex(reading.east, reading.north))
        waypoints = rows["TYPE_WAYPOINT"]
        for start, end in itertools.pairwise(waypoints[1:]):
            leg = complex(*end[1:3]) - complex(*start[1:3])
            if abs(leg) > 4:
                direction = np.array(directions)[slice(*np.searchsorted(times, [start[0], end[0]]))].sum()
                errors_deg.append(abs(np.angle(direction / leg, deg=True)))
    assert len(errors_deg) > 30
    assert np.median(errors_deg) < 15

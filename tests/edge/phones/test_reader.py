import json
import pickle
from contextlib import suppress

import msgspec
import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from support.apps import EPOCH_NS, PLATFORMS, gravity_of, sensor_logger, sensor_spot
from vitag_edge.limits import MAX_PAYLOAD_BYTES
from vitag_edge.phones.formats import SENSOR_LOGGER, SENSOR_SPOT, ImuReader
from vitag_edge.protocol import ImuBatch, Refused, decode
from vitag_tools.lab.simulator.imu import simulate_imu
from vitag_tools.lab.simulator.steps import steps_along


def walk(carry=0, rate_hz=50, seconds=4):
    """Native batches of 200 ms. Each `carry` holds the phone in another way."""
    t, walk_t = np.arange(0, seconds, 1 / rate_hz), np.arange(-1, seconds + 1, 0.1)
    rng, walk = np.random.default_rng(carry), 4 * np.exp(0.3j * walk_t)
    imu = simulate_imu(rng, t, walk, steps_along(rng, walk_t, walk, 1.7), 0.0)
    columns, size = {"t": t + 100, **imu._asdict()}, round(rate_hz / 5)
    return [{name: each[i : i + size].tolist() for name, each in columns.items()} for i in range(0, len(t), size)]


def read_all(payloads, reader=None):
    """The batches, and the reasons for refusals."""
    reader, batches, reasons = reader or ImuReader(), [], []
    for payload in payloads:
        try:
            batches += filter(None, [reader.read(payload)])
        except Refused as refusal:
            reasons.append(refusal.reason)
    return batches, reasons


def column(batches, name):
    return np.concatenate([each[name] if isinstance(each, dict) else getattr(each, name) for each in batches])


def test_the_native_format_passes_unchanged():
    payload = json.dumps(walk()[0]).encode()
    assert ImuReader().read(payload) == decode(payload, ImuBatch)


@pytest.mark.parametrize("carry", range(4))
@pytest.mark.parametrize("platform", PLATFORMS)
def test_sensor_logger_gives_the_native_samples(platform, carry):
    native = walk(carry)
    batches, reasons = read_all(sensor_logger(batch, platform) for batch in native)
    assert not reasons
    np.testing.assert_allclose(column(batches, "t") - EPOCH_NS / 1e9, column(native, "t"), atol=1e-6)
    np.testing.assert_allclose(column(batches, "gravity"), np.concatenate([gravity_of(batch) for batch in native]))
    for name in ("acc", "gyro", "mag"):
        np.testing.assert_allclose(column(batches, name), column(native, name), atol=1e-9)
    assert all(batch.quat is None for batch in batches)


def test_sensor_spot_gives_the_native_samples():
    native = walk()
    batches, reasons = read_all(event for batch in native for event in sensor_spot(batch))
    assert not reasons
    for name in ("t", "acc", "gyro", "mag", "quat"):
        np.testing.assert_allclose(column(batches, name), column(native, name))


def test_sensors_out_of_step_are_joined_by_time():
    def event(name, t_ms):
        return json.dumps({"type": f"android.sensor.{name}", "timestamp": t_ms * 10**6, "values": [t_ms / 100, 0, 0]})

    schedule = {
        "accelerometer": range(0, 1000, 20),
        "gyroscope": range(3, 1000, 10),
        "magnetic_field": range(0, 999, 90),
    }
    events = sorted((t_ms, event(name, t_ms).encode()) for name, times in schedule.items() for t_ms in times)
    batches, reasons = read_all(payload for _, payload in events)
    t = column(batches, "t")
    assert not reasons
    np.testing.assert_allclose(t, np.arange(0, 1, 0.02))
    np.testing.assert_allclose(column(batches, "gyro")[:, 0] / 10, t + 0.003)
    np.testing.assert_allclose(column(batches, "mag")[:, 0] / 10, t, atol=0.0451)


@pytest.mark.parametrize("platform", ["android", "ios", "ios-standardised"])
def test_signs_are_never_guessed(platform):
    batches, reasons = read_all(sensor_logger(batch, platform, without=["orientation"]) for batch in walk())
    assert (batches, set(reasons)) == ([], {"unknown_signs"})


def test_an_orientation_at_odds_with_gravity_settles_nothing():
    message = json.loads(sensor_logger(walk()[0], "ios"))
    for entry in message["payload"]:
        entry["values"] = {
            "gravity": {"x": 9.8, "y": 0, "z": 1},
            "orientation": {"qw": 1, "qx": 0, "qy": 0, "qz": 0},
        }.get(entry["name"], entry["values"])
    assert read_all([json.dumps(message).encode()]) == ([], ["unknown_signs"])


def test_total_acceleration_needs_neither_gravity_nor_orientation():
    native, without = walk(), ["orientation", "gravity", "accelerometer"]
    batches, _ = read_all(sensor_logger(batch, "android-total", without) for batch in native)
    np.testing.assert_allclose(column(batches, "acc"), column(native, "acc"))


@pytest.mark.parametrize(
    "send",
    [
        lambda batch: [sensor_logger(batch, "ios", without=["gravity"])],
        lambda batch: [sensor_logger(batch, "android-total", without=["gyroscope"])],
        lambda batch: [sensor_logger(batch, "ios", without=SENSOR_LOGGER)],
        lambda batch: sensor_spot(batch, without=["gyroscope"]),
        lambda batch: sensor_spot(batch, without=["accelerometer"]),
    ],
)
def test_a_sensor_left_off_is_counted(send):
    batches, reasons = read_all(payload for batch in walk() for payload in send(batch))
    assert (batches, set(reasons)) == ([], {"missing_sensor"})


def test_sensor_spot_at_its_default_rate_is_refused():
    batches, reasons = read_all(event for batch in walk(rate_hz=5) for event in sensor_spot(batch))
    assert len(batches) <= 2 and reasons.count("too_slow") == 18


def test_a_compass_that_stops_holds_nothing_up():
    native = walk()
    events = [each for i, batch in enumerate(native) for each in sensor_spot(batch, ["rotation_vector"] * (i > 5))]
    batches, reasons = read_all(events)
    assert not reasons and batches[-1].quat is None
    np.testing.assert_allclose(column(batches, "t"), column(native, "t"))


def test_lost_repeated_and_overtaken_messages_cost_only_themselves():
    native = walk()
    batches, reasons = read_all(sensor_logger(native[i], "ios", epoch_ns=0) for i in (0, 2, 1, 2, 3, 18, 19))
    assert reasons == ["stale", "stale"]
    np.testing.assert_allclose(column(batches, "t"), column([native[i] for i in (0, 2, 3, 18, 19)], "t"))


def test_the_stream_goes_on_after_its_clock_steps_back():
    epochs_ns = [EPOCH_NS] * 10 + [EPOCH_NS - 3600 * 10**9] * 10
    batches, reasons = read_all(sensor_logger(b, "ios", epoch_ns=e) for b, e in zip(walk(), epochs_ns, strict=True))
    assert (len(batches), reasons) == (19, ["stale"])


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b"{}", "invalid"),
        (b"[]", "invalid"),
        (b'{"t":[1],"acc":[],"gyro":[]}', "invalid"),
        (b'{"payload":[{"name":"gyroscope","time":1,"values":{"x":1,"y":2}}]}', "invalid"),
        (b'{"payload":[{"name":"gyroscope","values":{"x":1,"y":2,"z":3}}]}', "invalid"),
        (b'{"type":"android.sensor.gyroscope","timestamp":1,"values":[1e9,0,0]}', "invalid"),
        (b'{"type":"android.sensor.gyroscope","timestamp":1,"values":[NaN,0,0]}', "malformed"),
        (b'{"type":"android.gps","latitude":1}', "missing_sensor"),
        (b" " * (MAX_PAYLOAD_BYTES + 1), "too_large"),
        (
            b'{"payload":[%s]}' % b",".join([b'{"name":"gravity","time":1,"values":{"x":0,"y":0,"z":9}}'] * 501),
            "too_large",
        ),
    ],
    ids=lambda value: value[:40],
)
def test_bad_payloads_are_refused_and_change_nothing(payload, reason):
    reader = ImuReader()
    assert read_all([payload], reader) == ([], [reason])
    assert vars(reader) == vars(ImuReader())


def test_memory_is_bounded_when_no_row_is_ever_made():
    reader, sizes = ImuReader(), []
    for start_ns in range(0, 4000, 400):
        entries = [{"name": "gravity", "time": start_ns + i, "values": {"x": 0, "y": 0, "z": 9}} for i in range(400)]
        read_all([json.dumps({"payload": entries}).encode()], reader)
        sizes.append(len(pickle.dumps(reader)))
    assert sizes[-1] == sizes[4]


numbers = st.floats(-1, 1) | st.sampled_from([0, 9.81, -199.0, 399.0, 1e300])
times = st.integers(0, 30).map(lambda step: step * 20_000_000) | st.sampled_from([-(10**19), 10**19, 10**30, 5 * 10**9])
named = st.fixed_dictionaries(dict.fromkeys(["x", "y", "z", "qw", "qx", "qy", "qz"], st.floats(-1, 1)))
entries = st.fixed_dictionaries({"name": st.sampled_from(list(SENSOR_LOGGER)), "time": times, "values": named})
events = st.fixed_dictionaries(
    {
        "type": st.sampled_from(list(SENSOR_SPOT)),
        "timestamp": times,
        "values": st.lists(numbers, min_size=3, max_size=4),
    }
)
anything = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from([*SENSOR_LOGGER, *SENSOR_SPOT]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["payload", "name", "time", "values", "type", "timestamp", "x", "t"]), inner)
    ),
    max_leaves=10,
)
messages = st.fixed_dictionaries({"payload": st.lists(entries, max_size=12)}) | events | anything


@seed(1)
@settings(max_examples=100, deadline=None, database=None)
@given(st.lists(messages.map(lambda message: json.dumps(message).encode()) | st.binary(max_size=20), max_size=12))
def test_any_stream_gives_valid_batches_or_refusals_and_leaves_a_working_reader(payloads):
    reader = ImuReader()
    for batch in read_all(payloads, reader)[0]:
        assert decode(msgspec.json.encode(batch), ImuBatch) == batch
        assert batch.t == sorted(set(batch.t))
    batches, _ = read_all(HEALTHY, reader)
    assert batches[-1].t[-1] == pytest.approx(EPOCH_NS / 1e9 + 100.58, abs=1e-3)


HEALTHY = [sensor_logger(batch, "ios") for batch in walk()[:3]]


@seed(2)
@settings(max_examples=100, deadline=None, database=None)
@given(st.integers(0, len(HEALTHY[0]) - 1), st.binary(min_size=1, max_size=3))
def test_damaged_bytes_give_a_valid_batch_or_a_refusal(at, damage):
    with suppress(Refused):
        batch = ImuReader().read(HEALTHY[0][:at] + damage + HEALTHY[0][at + len(damage) :])
        assert batch is None or msgspec.convert(msgspec.to_builtins(batch), ImuBatch) == batch

"""Announcements as state, through the whole core."""

import msgspec
import pytest
from pytest import approx

from support.handsets import Core
from support.street import EVERYWHERE, rule, site
from vitag_edge.alerts.rules import rules_of
from vitag_edge.site import Site

FIRE = {"id": "fire", "text": "Leave", "duration_s": 120}
CANCEL = {"id": "fire", "cancel": True}


def shown(alerts):
    """Device and text, once for each id."""
    return sorted({alert.id: (device, alert.data.text) for device, alert in alerts}.values())


def test_it_is_repeated_under_one_id_and_counted_once_until_it_expires():
    core = Core()
    core.run(1, "ab")
    assert core.send("announce", FIRE | {"duration_s": 60}).told == 2
    ends_s = core.now_s + 60
    core.run(10, "ab")
    core.run(20, "a")
    core.run(31, "abc")
    alerts = core.take("alert")
    assert shown(alerts) == [("a", "Leave"), ("b", "Leave"), ("c", "Leave")]
    assert [device for device, _ in alerts].count("a") == approx(20, abs=2)
    assert [alert.data.expires_t for _, alert in alerts] == approx([ends_s] * len(alerts), abs=0.01)
    assert core.pipeline.alerter.decided == {"announcement": 3}
    core.run(10, "abc")
    assert core.take("alert") == [] and core.send("ask/announcements", {}).announcements == []


def test_a_cancellation_reaches_a_phone_that_was_away_and_no_stranger():
    core = Core()
    core.send("announce", FIRE)
    core.run(1, "a")
    core.run(30)
    _, alert = core.take("alert")[0]
    assert core.send("announce", CANCEL).accepted and core.send("announce", CANCEL).accepted
    core.run(1, "ab")
    assert [(device, each.data.cancels) for device, each in core.take("alert")] == [("a", alert.id)]


def test_shadow_mode_holds_back_an_announcement_but_never_its_cancellation():
    core = Core(shadow=True)
    core.run(1, "a")
    receipt = core.send("announce", FIRE)
    core.run(5, "a")
    assert (receipt.shadow, receipt.told, core.take("alert")) == (True, 0, [])
    for shadow in (False, True):
        core.pipeline.configure(msgspec.structs.replace(core.pipeline.config, shadow=shadow))
        core.run(1, "a")
    core.send("announce", CANCEL)
    assert [alert.data.text for _, alert in core.take("alert")] == ["Leave", "Cancelled: Leave"]


def test_an_id_that_is_used_again_is_a_new_alert():
    core = Core()
    core.run(1, "a")
    for message in (FIRE, CANCEL, FIRE):
        core.send("announce", message)
    assert shown(core.take("alert")) == [("a", "Cancelled: Leave"), ("a", "Leave"), ("a", "Leave")]
    assert not core.send("announce", FIRE | {"text": "Stay"}).accepted
    assert not core.send("announce", FIRE | {"duration_s": 900}).accepted


@pytest.mark.parametrize(
    "payload",
    [lambda t: {"t": [t]}, lambda t: {"t": [t], "acc": [[0, 0, 981]], "gyro": [[0, 0, 0]]}],
    ids=["no samples", "refused samples"],
)
def test_a_phone_that_cannot_be_matched_is_told_all_the_same(payload):
    core = Core()
    core.send("announce", FIRE)
    core.run(1, each=lambda: core.send("imu/a", payload(core.now_s + 5000)))
    [(device, alert)] = core.take("alert")
    assert (device, alert.data.expires_t) == ("a", approx(5220))


def test_in_a_crowd_repeats_are_spread_out_but_a_phone_that_returns_is_told_at_once():
    core, crowd = Core(), [f"p{n}" for n in range(2500)]

    def stream(devices):
        for device in devices:
            core.send(f"imu/{device}", {"t": [core.now_s]})

    core.run(0.4, each=lambda: stream(crowd))
    assert core.send("announce", FIRE).told == 2500
    assert len(shown(core.take("alert"))) == 2500
    core.run(4, each=lambda: stream(crowd[1:]))
    core.run(0.2, each=lambda: stream(crowd))
    assert [device for device, _ in core.take("alert")] == ["p0"]


def test_a_zone_can_be_for_announcements_alone():
    square = EVERYWHERE | {"name": "square", "announcements_only": True}
    quiet = msgspec.convert(site(zones=[EVERYWHERE, square], rules=[]), Site)
    assert [each.zone for each in rules_of(quiet)] == ["everywhere"]
    assert Core(site=quiet).send("announce", FIRE | {"zone": "square"}).accepted
    with pytest.raises(msgspec.ValidationError, match="announcements_only"):
        msgspec.convert(site(zones=[square], rules=[rule("in", zone="square")]), Site)

"""The live view in Chromium: of a recording, and of the real daemon through a real Mosquitto."""

import json
import re
import signal
import socket
import struct
from urllib.parse import urlsplit

import msgspec
import numpy as np
import pytest
from playwright.sync_api import expect

from support.broker import Spy
from support.daemon import vitag
from support.ports import http_get
from support.street import EVERYWHERE, rule, scene, site
from support.waiting import eventually
from vitag_edge.site import Zone
from vitag_edge.storage.recording import Recorded
from vitag_tools.ops.web.replayed import Replayed
from vitag_tools.replay.labels import Labelled

MARKUP = '<img src=x onerror=alert(1)> "kerb" & <b>é</b>'
SQUARE = {"name": MARKUP, "polygon": [[-2, 4], [2, 4], [2, 8], [-2, 8]]}
SITE = {"zones": [SQUARE, EVERYWHERE | {"polygon": [[-12, 0], [12, 0], [12, 19], [-12, 19]]}]}
SITE["rules"] = [rule("first", text=MARKUP), {"kind": "cross", "name": MARKUP, "text": "x", "line": [[5, 2], [5, 9]]}]
DURATION_S = 30
DASH = "\N{EN DASH}"


def url_of(process):
    return re.search(r"http://\S+", process.greeting)[0]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    first, *rest = scene(DURATION_S).messages
    messages = [first._replace(payload=json.dumps(site(**SITE)).encode()), *rest]
    return Labelled(messages, scene(DURATION_S).truth).save(tmp_path_factory.mktemp("recording"), "<i>room")


@pytest.fixture(scope="module")
def url(serve, recording):
    url = url_of(serve("view", recording, "--port", 0))
    eventually(lambda: json.loads(get(url, "/timeline?until_s=0")[1])["complete"])
    return url


def get(url, path, **headers):
    return http_get(urlsplit(url).port, path, **headers)


def to_pixel(page):
    """From the ground to the screen, going by where the square zone is drawn."""
    box = page.locator(".zone polygon").first.evaluate("each => each.getBoundingClientRect().toJSON()")
    scale = box["width"] / 4
    return lambda x, y: (box["left"] + (x + 2) * scale, box["top"] + (8 - y) * scale)


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def position_s(page):
    return float(page.locator("#seek").input_value())


def test_a_paused_recording_shows_what_replay_decides_where_the_people_are(page, url, recording, tmp_path):
    assert vitag("replay", recording, "--out", tmp_path / "out").returncode == 0
    published = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    start_s = scene(DURATION_S).messages[0].arrived_s
    frames = [each for each in published if each["topic"].endswith("/matches") and each["t"] - start_s > 10]
    frame = max(frames, key=lambda each: len(each["payload"]["matches"]))
    truth = next(each for each in scene(DURATION_S).truth["frames"] if each["t"] == frame["payload"]["t"])
    match = next(each for each in frame["payload"]["matches"] if truth["owners"][str(each["track"])] == each["device"])
    alerts = [each for each in published if "/alert/" in each["topic"] and each["t"] <= frame["t"]]

    page.goto(f"{url}#at={frame['t'] - start_s + 0.002}")
    expect(page.locator("#people-count")).to_have_text(str(len(truth["owners"])))
    expect(page.locator("#alerts .alert b")).to_have_text([each["topic"].split("/")[-1] for each in reversed(alerts)])
    page.locator("#phones button.matched", has_text=match["device"]).click()
    expect(page.locator("#verdict")).to_contain_text(f"Matched to track {match['track']},")
    expect(page.locator("#evidence [aria-pressed=true]")).to_contain_text(f"track {match['track']}+")
    pixel = to_pixel(page)
    metre_px = pixel(1, 0)[0] - pixel(0, 0)[0]
    drawn = centre(page.locator(".person .focus"))
    np.testing.assert_allclose(drawn, pixel(*truth["positions"][match["device"]]), atol=metre_px)
    for plot in ("#range-plot", "#turn-plot", "#step-plot"):
        for series in (".measured", ".predicted"):
            assert len(re.findall("[ML]", page.locator(f"{plot} {series}").get_attribute("d"))) > 5

    page.keyboard.press("Escape")
    expect(page.locator("#detail")).to_be_hidden()
    page.mouse.click(*drawn)
    expect(page.locator("#detail-device")).to_have_text(match["device"])


def test_an_unmatched_phones_ring_lies_on_the_ground_at_its_range(serve, page, tmp_path):
    ap = {"x_m": 3.0, "y_m": 1.0, "height_m": 4.1}  # 3 m above the phone, so a range of 5 m is 4 m away
    inputs = [(0, "site", site(**SITE, ap=ap, ftm_offset_m=-1.0))]
    for t in np.arange(0.1, 3, 0.1).tolist():
        still = {"t": [t], "acc": [[0, 0, 9.81]], "gyro": [[0, 0, 0]]}
        inputs += [(t, "imu/p", still), (t, "ftm/p", {"range_m": 4.0}), (t, "tracks", {"t": t, "people": []})]
    messages = [Recorded(t, f"vitag/v1/a/{topic}", json.dumps(payload).encode()) for t, topic, payload in inputs]
    page.goto(url_of(serve("view", Labelled(messages, {}).save(tmp_path, "ring"), "--port", 0)) + "#at=2")
    expect(page.locator("#phones")).to_contain_text("5 m away")
    pixel, ring = to_pixel(page), page.locator("circle.ring").bounding_box()
    np.testing.assert_allclose((ring["x"], ring["y"]), pixel(3 - 4, 1 + 4), atol=5)


def test_markup_stays_text(page, url):
    page.goto(f"{url}#at={DURATION_S}&phone=<b>x</b>")
    expect(page.locator(".zone text")).to_have_text([MARKUP, "everywhere", MARKUP])
    expect(page.locator("#alerts")).to_contain_text(MARKUP)
    expect(page.locator("#title")).to_have_text("<i>room.mcap")
    expect(page.locator("#detail-device")).to_have_text("<b>x</b>")
    assert page.locator("img").count() == 1  # the logo


def test_a_recording_pauses_seeks_and_stops_at_its_end(page, url):
    page.goto(url)
    eventually(lambda: position_s(page) > 0.3)
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#play")).to_have_text("Play")
    paused_s = position_s(page)
    page.evaluate("async () => { for (let frame = 0; frame < 20; frame++) await new Promise(requestAnimationFrame) }")
    assert position_s(page) == paused_s

    page.locator("#seek").fill("25")
    expect(page.locator("#alerts .alert").first).to_be_visible()
    page.locator("#seek").fill("0")
    expect(page.locator("#alerts .alert")).to_have_count(0)

    page.get_by_label("Speed").select_option("8")
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#clock")).to_have_text(re.compile(r"^(0:29|0:30) / \1$"))  # the last frame falls near 30 s
    expect(page.locator("#play")).to_have_text("Play")


@pytest.mark.parametrize("speed", [1, 8])
def test_a_recording_plays_at_the_chosen_speed(page, url, speed):
    page.clock.install(time=0)
    page.goto(f"{url}#at=10")
    page.wait_for_selector("body[data-ready]")
    page.clock.pause_at(3600)
    page.get_by_label("Speed").select_option(str(speed))
    page.get_by_role("button", name="Play").click()
    page.clock.run_for(2000 // speed)  # within the 3 s that the page has loaded
    assert position_s(page) == pytest.approx(12, abs=0.3)


def test_keys_and_marks_move_through_a_recording_and_the_address_restores_the_moment(page, url):
    page.goto(f"{url}#at=12")
    page.locator("#phones button").first.click()  # which takes the focus, and must not take the space bar
    expect(page.locator("#detail-device")).not_to_be_empty()
    device = page.locator("#detail-device").text_content()
    page.keyboard.press("ArrowRight")
    expect(page).to_have_url(f"{url}#at=17&phone={device}")
    for label in ("Pause", "Play"):
        page.keyboard.press("Space")
        expect(page.locator("#play")).to_have_text(label)
    expect(page.locator("#detail-device")).to_be_visible()

    page.locator("#seek").fill("0")
    expect(page.locator("#alerts .alert")).to_have_count(0)
    page.locator("#marks button").last.click()
    alert = page.locator("#alerts .alert", has_text=page.locator("#detail-device").text_content()).first
    expect(alert.locator(".why")).to_contain_text("sure that the phone is with")
    expect(page.locator(".halo.alerted").first).to_be_visible()
    shown = page.locator("#lists").text_content()
    page.wait_for_function(
        "at => Math.abs(new URLSearchParams(location.hash.slice(1)).get('at') - at) < 0.1", arg=position_s(page)
    )
    page.reload()
    expect(page.locator("#lists")).to_have_text(shown)


def test_a_moment_that_the_replay_has_not_reached_is_previewed_like_the_real_one(recording, url):
    replayed = Replayed(recording, "room")
    timeline = replayed.timeline
    assert timeline.excerpt(0, 0)["end_s"] == pytest.approx(DURATION_S, abs=0.3)
    while timeline.excerpt(25, 27)["loaded_s"] < 27:
        assert replayed.step()
    previewed = json.loads(msgspec.json.encode(timeline.excerpt(25, 27)))
    real = json.loads(get(url, "/timeline?after_s=25&until_s=27")[1])

    def places(excerpt):
        return sorted(
            (each["track"], each["x_m"], each["y_m"]) for each in excerpt["frames"][-1][1]["people"] if each["seen"]
        )

    assert previewed["preview"] and previewed["replayed_s"] < 1 and not real["preview"]
    np.testing.assert_allclose(places(previewed), places(real), atol=0.3)


@pytest.mark.parametrize("rest", ["cut off", "zeroed"])
def test_a_damaged_recording_is_shown_as_far_as_it_goes(recording, tmp_path, rest):
    whole = recording.read_bytes()
    half = len(whole) // 2
    (tmp_path / "damaged").write_bytes(whole[:half] + (bytes(999) + whole[half + 999 :]) * (rest == "zeroed"))
    replayed = Replayed(tmp_path / "damaged", "damaged")
    replayed.fill()
    excerpt = replayed.timeline.excerpt(0, DURATION_S)
    assert 5 < excerpt["frames"][-1][0] <= excerpt["end_s"] == excerpt["loaded_s"] < 0.7 * DURATION_S


def test_on_a_tablet_the_alerts_are_in_view_and_pinching_zooms(page, url):
    page.goto(f"{url}#at={DURATION_S}")
    for width, height in ((1024, 768), (768, 1024)):
        page.set_viewport_size({"width": width, "height": height})
        expect(page.locator("#alerts .alert").first).to_be_in_viewport(ratio=1)
    zone, devtools = page.locator(".zone polygon").first, page.context.new_cdp_session(page)
    page.screenshot()  # which waits for the map to be fitted and painted
    before, (x, y) = zone.bounding_box()["width"], centre(zone)
    for kind, apart in (("touchStart", 40), ("touchMove", 60), ("touchMove", 80)):
        fingers = [{"x": x + side * apart, "y": y, "id": side + 1} for side in (-1, 1)]
        devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    eventually(lambda: (box := zone.bounding_box()) and box["width"] == pytest.approx(2 * before, rel=0.05))


def test_a_drawn_zone_is_copied_as_config_that_the_pole_accepts(page, url):
    page.goto(f"{url}#at=1")
    page.get_by_role("button", name="Draw a zone").click()
    pixel, problem = to_pixel(page), page.locator("#zone-problem")
    for corner in [(3, 3), (7, 3), (3, 8), (7, 8)]:
        page.mouse.click(*pixel(*corner))
    expect(problem).to_contain_text("crosses")
    expect(page.locator("#zone-copy")).to_be_disabled()
    page.mouse.move(*pixel(7, 8))
    page.mouse.down()
    page.mouse.move(*pixel(-1, 6), steps=3)
    page.mouse.up()
    page.get_by_label("Name").fill(MARKUP)
    expect(problem).to_contain_text("has this name already")
    page.get_by_label("Name").fill(name := MARKUP + " \\ 2")
    page.locator("#zone-copy").click()
    expect(page.locator("#zone-copy")).to_have_text("Copied")
    [copied] = msgspec.toml.decode(page.evaluate("navigator.clipboard.readText()"))["site"]["zones"]
    zone = msgspec.convert(copied, Zone)
    assert zone.name == name
    np.testing.assert_allclose(zone.polygon, [(3, 3), (7, 3), (3, 8), (-1, 6)], atol=0.21)


def test_the_demo_plays_in_the_view(serve, page):
    page.goto(url_of(serve("demo", "--view", "--kind", "room", "--duration", 10)))
    expect(page.locator("#title")).to_have_text("A simulated scene (room)")
    expect(page.locator("#scene .person").first).to_be_visible()


def test_it_fits_a_phones_screen(page, url):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{url}#at=25")
    page.locator("#phones button").first.click()
    expect(page.locator("#range-plot")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_it_listens_on_loopback_and_answers_no_other_name_or_site(url):
    assert url.startswith("http://127.0.0.1:")
    for host in ("localhost:9000", "LOCALHOST", "[::1]:8080"):  # as through an SSH tunnel
        assert get(url, "/timeline", Host=host)[0] == 200
    for host in ("pole.invalid", "localhost.pole.invalid", "127.0.0.1.pole.invalid:8080", ""):
        assert get(url, "/timeline", Host=host)[0] == get(url, "/", Host=host)[0] == 403
    assert get(url, "/timeline", **{"Sec-Fetch-Site": "cross-site"})[0] == 403
    assert get(url, "/timeline?after_s=soon")[0] == 400
    assert get(url, "/../viewer.py")[0] == 404


def test_a_running_pole_is_shown_only_while_watched_and_its_troubles_are_told(
    serve, page, broker, start_pole, start_street
):
    pole = start_pole(broker.port, site=SITE | {"conditions": [{"name": "red", "stale_after_s": 600}]}, shadow=True)
    viewer = serve("view", "--config", pole.config_path, "--port", 0)
    with Spy(broker.port, ["view", "ask/view", "matches"]) as spy:
        street = start_street(broker.port)
        street.muted = {each.topic.split("/")[-1].replace("phone", "marker") for each in scene().messages} - {"tracks"}
        eventually(lambda: len(spy.seen("matches")) > 10)
        assert not spy.seen("view") and not spy.seen("ask/view")

        page.goto(url_of(viewer))
        expect(page.locator("#scene .person").first).to_be_visible()
        street.muted = set()
        expect(page.locator(".zone text").first).to_have_text(MARKUP)
        expect(page.locator("#shadow")).to_be_visible()
        expect(page.locator("#transport")).to_be_hidden()
        expect(page.locator("#scene .label").first).to_contain_text("marker-")
        expect(page.locator("#alerts .held").first).to_contain_text(MARKUP)
        expect(page.locator("#conditions")).to_have_text(f"red: {DASH}")
        spy.send("condition/red", {"on": True})
        expect(page.locator("#conditions")).to_have_text("red: on")
        street.muted = {alerted := page.locator("#alerts b").first.text_content()}
        spy.send(f"leave/{alerted}")
        expect(page.locator("#lists")).not_to_contain_text(alerted)

    street.muted = {"tracks"}
    expect(page.locator("#state")).to_have_text("Degraded")
    expect(page.locator("#reasons")).to_contain_text("camera: ")
    expect(page.locator("#notice")).to_have_text("No fresh frames from the pole")
    expect(page.locator("#scene .person")).to_have_count(0)
    expect(page.locator("#counts b")).to_have_text([DASH] * 3)
    street.stop()
    vitag("announce", "Leave now", "--config", pole.config_path)
    expect(page.locator("#alerts .held").first).to_contain_text("Leave now")

    # A hidden tab paints nothing, and must go on asking.
    page.evaluate("""() => {
        Object.defineProperty(document, "hidden", { value: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }""")
    for _ in range(2):
        page.wait_for_event("requestfinished", lambda request: "wait=1" in request.url)

    broker.stop()
    expect(page.locator("#reasons")).to_contain_text("The broker cannot be reached")
    broker.start()
    expect(page.locator("#state")).to_have_text("Degraded")
    pole.stop(signal.SIGKILL)
    expect(page.locator("#state")).to_have_text("Offline")
    expect(page.locator("#reasons")).to_contain_text("It warns nobody")
    viewer.kill()
    expect(page.locator("#state")).to_have_text("Not connected")


@pytest.mark.soak
def test_the_pole_stops_publishing_positions_once_nobody_watches(serve, page, broker, start_pole, start_street):
    pole = start_pole(broker.port)
    start_street(broker.port)
    with Spy(broker.port, ["view", "matches"]) as spy:
        page.goto(url_of(serve("view", "--config", pole.config_path, "--port", 0)))
        spy.next("view")
        page.goto("about:blank")
        eventually(lambda: len(spy.seen("matches", spy.seen("view")[-1].at_s)) > 50)


@pytest.mark.soak
def test_a_screenshot_is_a_png_of_the_full_page(recording, tmp_path):
    result = vitag("view", recording, "--screenshot", tmp_path / "view.png")
    assert result.returncode == 0, result.stderr
    picture = (tmp_path / "view.png").read_bytes()
    assert struct.unpack(">II", picture[16:24]) == (1440, 840) and 40_000 < len(picture) < 300_000


def test_mistakes_are_refused_in_one_line(recording):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in [
            ([__file__], "not an MCAP file"),
            ([recording, "--demo"], "Leave out the recording"),
            ([recording, "--port", taken.getsockname()[1]], "already in use"),
        ]:
            result = vitag("view", *arguments)
            assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result.stderr
            assert cause in result.stderr

"""`vitag config check`, and the reference in docs/config.md."""

import re
import typing

import msgspec
import pytest

from support.appliance import FIRMWARE, ROOT
from support.daemon import vitag
from vitag_edge.config import Config, load_config
from vitag_edge.site import Site
from vitag_tools.ops.coverage import out_of_view
from vitag_tools.ops.installation import BrokerSettings

REFERENCE = (ROOT / "docs/config.md").read_text()
LENS = {"width": 1280, "height": 720, "fx": 640, "fy": 640, "cx": 640, "cy": 360}  # 90 degrees wide


def test_the_shipped_config_is_valid_and_a_misspelt_key_is_named(tmp_path):
    result = vitag("config", "check", FIRMWARE / "config.toml")
    assert (result.returncode, result.stderr) == (0, "")
    (tmp_path / "bad.toml").write_text((FIRMWARE / "config.toml").read_text().replace("height_m", "hieght_m"))
    result = vitag("config", "check", tmp_path / "bad.toml")
    assert result.returncode == 1
    assert "site.mount.hieght_m: unknown key. Did you mean height_m?" in result.stderr


def test_credentials_that_would_stop_the_daemon_are_named_unless_they_are_yet_to_be_made(tmp_path):
    (tmp_path / "logins").mkdir()
    for username, code in (("@pole", 0), ("north", 1)):
        (tmp_path / "c.toml").write_text((FIRMWARE / "config.toml").read_text().replace("@pole", username))
        result = vitag("config", "check", tmp_path / "c.toml")
        assert result.returncode == code
    assert "mqtt.password_file: No such file" in result.stderr


# A level camera 3 m up sees a chest 2 m below it from 2 * 640 / 360 = 3.6 m on, and as far to each side as ahead.
# Pitched down by 45 degrees, it sees from 2 / tan(45 + 29.4) = 0.6 m to 2 / tan(45 - 29.4) = 7.2 m.
@pytest.mark.parametrize(
    ("pitch_deg", "x_m", "y_m", "seen"),
    [(0, 0, 4.2, True), (0, 0, 2.9, False), (0, 9, 10, True), (0, -11.5, 10, False), (0, 0, -5, False),
     (45, 0, 6.5, True), (45, 0, 8, False), (45, 0, 1, True), (None, 30, 1, True), (None, 0, -5, False)],
)  # fmt: skip
def test_places_out_of_view_are_found(pitch_deg, x_m, y_m, seen):
    corners = [[x_m - 0.2, y_m], [x_m + 0.2, y_m], [x_m, y_m + 0.2]]
    site = {
        "camera": LENS,
        "mount": {"height_m": 3, "pitch_deg": pitch_deg},
        "zones": [{"name": "kerb", "polygon": corners}],
        "rules": [{"kind": "cross", "name": "step", "text": "Stop", "line": corners[:2]}],
    }
    assert out_of_view(msgspec.convert(site, Site)) == ([] if seen else ["zone 'kerb'", "the line of rule 'step'"])


def keys(kind, path=""):
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        if tag := kind.__struct_config__.tag_field:
            yield path + tag
        for field in msgspec.structs.fields(kind):
            yield from list(keys(field.type, f"{path}{field.name}.")) or [path + field.name]
    else:
        for argument in typing.get_args(kind):
            yield from keys(argument, path)


def test_the_reference_lists_every_key_and_no_other():
    config, _, broker = REFERENCE.partition("## broker.toml")
    for kind, text in ((Config, config), (BrokerSettings, broker)):
        first_cells = re.findall(r"^\| (`.*?) \|", text, re.MULTILINE)
        assert {key for cell in first_cells for key in re.findall("`(.*?)`", cell)} == set(keys(kind))


def test_the_references_example_loads(tmp_path):
    (tmp_path / "config.toml").write_text(re.search(r"```toml\n(.*?)```", REFERENCE, re.DOTALL)[1])
    assert load_config(tmp_path / "config.toml").site.rules

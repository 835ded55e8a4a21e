"""Enrolling a phone, and revoking it."""

from __future__ import annotations

import secrets
import time
from pathlib import Path
from urllib.parse import urlencode

from msgspec import Struct

from vitag_engines.errors import UserError
from vitag_tools.ops import access
from vitag_tools.ops.certificates import (
    Identity,
    is_self_signed,
    load_certificate,
    make_identity,
    pem,
    public_key_pin,
)
from vitag_tools.ops.connection import Connection, check_id
from vitag_tools.ops.installation import Installation

IN_FLIGHT_S = 0.5  # a range that the bridge took before the lock-out has reached the daemon by then


class Enrolment(Struct, omit_defaults=True):
    """What an app needs: a password for one pole, or a certificate for a fleet."""

    version: int
    device: str
    pole: str | None = None
    host: str | None = None
    port: int | None = None
    password: str | None = None
    certificate: str | None = None
    key: str | None = None
    ca: str | None = None  # the authority of the poles' certificates
    pin: str | None = None  # or the public key of a pole that made its own


def new_device() -> str:
    """Random, so it says nothing of its holder. It starts with a letter, so no command takes it for an option."""
    return f"p-{secrets.token_hex(8)}"


def enrol_on_pole(pole: Installation) -> Enrolment:
    device, password = new_device(), access.new_password()
    enrolment = Enrolment(1, device, pole.config.pole, pole.settings.hosts[0], pole.settings.password_port, password)
    if is_self_signed(certificate := load_certificate(pole.tls / "pole.crt")):
        enrolment.pin = public_key_pin(certificate)
    else:
        enrolment.ca = (pole.tls / "poles-ca.crt").read_text()
    path = pole.broker / "passwords"
    with pole.locked():
        access.write_passwords(path, access.read_passwords(path) | {device: access.hash_password(password)})
    return enrolment


def enrol_in_fleet(authority: Path, days: int) -> Enrolment:
    device = new_device()
    phone = make_identity(device, issuer=Identity.load(authority, "phones-ca"), days=days)
    poles = load_certificate(authority / "poles-ca.crt")
    return Enrolment(1, device, certificate=pem(phone.certificate), key=phone.key_pem, ca=pem(poles))


def page_url(pole: Installation, enrolment: Enrolment) -> str:
    """A browser sends no fragment to any server, so the password stays out of logs."""
    host = pole.settings.hosts[0]
    fragment = {
        "pole": enrolment.pole,
        "device": enrolment.device,
        "password": enrolment.password,
        "ws": pole.settings.websocket_port,
    }
    return f"https://{f'[{host}]' if ':' in host else host}:{pole.settings.page_port}/#{urlencode(fragment)}"


def lock_out(pole: Installation, device: str) -> str | None:
    """Save the revocation and say what was revoked, or return None if this pole would not admit the phone anyway."""
    check_id("device", device)  # it goes into an ACL file and into topics
    passwords_path, acl_path = pole.broker / "passwords", pole.broker / "certificates.acl"
    try:
        with pole.locked():
            hashes = access.read_passwords(passwords_path)
            if hashes.pop(device, None):
                access.write_passwords(passwords_path, hashes)
                return "Its password is deleted"
            if pole.in_fleet:
                acl = access.CertificateAcl.read(acl_path)
                acl.revoked.append(device)
                acl.write(acl_path)
                return "It has no password here, and any certificate in its name is now denied"
    except UserError as error:
        raise UserError(f"{device} is NOT revoked. {error}") from error
    return None


def make_pole_forget(pole: Installation, device: str) -> None:
    """The broker reloads before it takes this new connection, so nothing from the phone can follow the `leave`."""
    leave = pole.topic("leave", device)
    with Connection(pole.config.mqtt) as connection:
        connection.publish(leave, b"revoked")
        for kind in ("imu", "rtt", "leave"):  # clears whatever the phone had the broker retain
            connection.client.publish(pole.topic(kind, device), b"", retain=True)
        time.sleep(IN_FLIGHT_S)
        connection.publish(leave, b"revoked")

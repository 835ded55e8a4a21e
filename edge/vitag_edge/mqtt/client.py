"""One way to reach a broker from the `[mqtt]` table, for the daemon and the command line alike."""

from __future__ import annotations

import socket
import ssl
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.properties import VariableByteIntegers

from vitag_edge.config import Mqtt
from vitag_engines.errors import UserError

QOS_BITS = 0b110


class _Client(Client):
    def _handle_publish(self) -> MQTTErrorCode:
        """Discard a message's MQTT 5 properties before paho reads them.

        They come from a phone, unchanged by the broker, and we use none. paho hangs up over some that are legal,
        such as text with a byte-order mark, and offers no public way to skip them.
        """
        packet, has_id = self._in_packet["packet"], self._in_packet["command"] & QOS_BITS
        start = 2 + int.from_bytes(packet[:2], "big") + (2 if has_id else 0)
        length, length_bytes = VariableByteIntegers.decode(packet[start : start + 4])
        packet[start : start + length_bytes + length] = b"\0"
        return super()._handle_publish()


def make_client(settings: Mqtt, client_id: str = "") -> Client:
    """An MQTT 5 client with its login and TLS set, not yet connected. Without an id, the broker assigns one."""
    client = _Client(CallbackAPIVersion.VERSION2, client_id, protocol=MQTTv5)
    client.on_socket_open = _send_at_once
    if settings.username is not None:
        client.username_pw_set(settings.username, settings.password_file and read_password(settings.password_file))
    if settings.ca_file:
        client.tls_set_context(_tls(settings))
    return client


def explain_failure(settings: Mqtt, error: OSError | UnicodeError) -> str:
    """Why `Client.connect` raised, and what to do about it."""
    where = f"{settings.host}:{settings.port}"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the certificate of {where} is refused: {error.verify_message}. Check it, mqtt.ca_file and the clock"
    if isinstance(error, ssl.SSLError):
        return f"TLS with {where} failed: {error.reason or error}. Check that this port speaks TLS"
    cause = getattr(error, "strerror", None) or error
    return f"cannot reach {where}: {cause}. Check that the broker runs, and mqtt.host and mqtt.port"


def _send_at_once(client: Client, userdata: object, sock: Any) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Nagle's algorithm would hold an alert for 40 ms


def read_password(path: str | Path) -> str:
    """For the broker's side too. What an editor may put around a password is no part of it."""
    try:
        password = Path(path).read_text("utf-8-sig").strip()
    except OSError as error:
        raise UserError(f"{path}: mqtt.password_file: {error.strerror}. Check the path and its permissions.") from error
    except UnicodeDecodeError:
        raise UserError(f"{path}: mqtt.password_file: not UTF-8. Save the file as UTF-8.") from None
    if not password or "\n" in password:
        raise UserError(f"{path}: mqtt.password_file: not one line. Put the password in it, and nothing else.")
    return password


def _tls(settings: Mqtt) -> ssl.SSLContext:
    at_fault = f"{settings.ca_file}: mqtt.ca_file"
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            at_fault = f"{settings.cert_file} or {settings.key_file}: mqtt.cert_file, mqtt.key_file"
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")  # never prompt
    except OSError as error:
        raise UserError(f"{at_fault}: {error.strerror}. Give a readable PEM file with no passphrase.") from error
    return context

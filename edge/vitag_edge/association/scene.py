"""Everyone in view and every phone in earshot."""

from __future__ import annotations

from collections import deque
from itertools import count

import numpy as np

from vitag_edge.association.window import Window, align, camera_features
from vitag_edge.limits import MAX_PHONES
from vitag_edge.phones.clock import SenderClock
from vitag_edge.phones.phone import Phone
from vitag_edge.protocol import Frame, Range, Refused
from vitag_edge.site import Site
from vitag_edge.tracking.camera import sight, viewpoint_of
from vitag_edge.tracking.tracker import PeopleTracker
from vitag_engines.signature import WINDOW_FRAMES

FRAME_S = 0.1  # the window slides at this pace, however fast the camera
STALE_FRAME_S = 0.5
MATCHABLE_FOR_S = 3.0  # after a phone's last sample
FORGOTTEN_AFTER_S = 15.0
TILT_STEP_RAD = 1e-4  # a frame, towards the median: 3 degrees takes about a minute with people in view


class Scene:
    def __init__(self, site: Site) -> None:
        self.phones: dict[str, Phone] = {}
        self.tilt_rad = 0.0  # by which people's feet say that the configured pitch is wrong
        self._joining: dict[str, Phone] = {}  # an app's first messages may not make a whole sample
        self._site = site
        self._tracker = PeopleTracker()
        self._clock = SenderClock()
        self._frames_s: deque[float] = deque(maxlen=WINDOW_FRAMES)
        self._frame_t: float | None = None
        self._slid_s = self._due_s = float("-inf")
        self._serials = count()

    def configure(self, site: Site) -> None:
        if site.mount != self._site.mount:
            self.tilt_rad = 0.0
        self._site = site

    def hear_imu(self, device: str, payload: bytes, now_s: float) -> None:
        """Only a valid IMU batch makes a phone known. The payload is decoded last, so that a flood costs little."""
        phone = self.phones.get(device) or self._joining.get(device)
        if phone is None:
            if len(self.phones) + len(self._joining) >= MAX_PHONES:
                raise Refused("too_many_phones")
            phone = Phone(next(self._serials), now_s)
        phone.messages.spend(1, now_s)
        if batch := phone.reader.read(payload):
            phone.take_imu(batch, now_s)
            self.phones[device] = self._joining.pop(device, phone)
        elif device not in self.phones:
            self._joining[device] = phone

    def hear_range(self, device: str, ftm: Range, now_s: float) -> None:
        if device not in self.phones:
            raise Refused("unknown_phone")
        self.phones[device].take_range(ftm, now_s)

    def expire(self, now_s: float) -> list[str]:
        """Forget the phones that have gone quiet, and name them."""
        known = self.phones | self._joining
        silent = [device for device, phone in known.items() if now_s - phone.heard_s > FORGOTTEN_AFTER_S]
        for device in silent:
            self.forget(device)
        return silent

    def forget(self, device: str) -> None:
        self.phones.pop(device, None)
        self._joining.pop(device, None)

    def see(self, frame: Frame, now_s: float) -> Window:
        viewpoint = viewpoint_of(self._site, self.tilt_rad)
        sightings = sight(frame.people, viewpoint)
        if frame.t == self._frame_t:
            raise Refused("stale")  # a frozen camera, whose clock must not be learned
        self._frame_t = frame.t
        self._clock.observe(frame.t, now_s)
        at_s = frame.t + self._clock.offset_s
        dt = at_s - self._frames_s[-1] if self._frames_s else FRAME_S
        if dt < 0 or now_s - at_s > STALE_FRAME_S:
            raise Refused("stale")

        slide, step_s = at_s >= self._due_s, min(at_s - self._slid_s, 1.0)
        if slide:
            self._frames_s.extend([at_s] * (1 if self._frames_s else WINDOW_FRAMES))
            self._slid_s, self._due_s = at_s, max(self._due_s + FRAME_S, at_s + FRAME_S / 2)
        self._frames_s[-1] = at_s
        people = self._tracker.update(sightings, viewpoint, dt, slide)
        more, less = (sightings.tilt_rad > 0).sum(), (sightings.tilt_rad < 0).sum()
        self.tilt_rad += TILT_STEP_RAD * slide * float(np.sign(more - less))
        phones = {device: phone for device, phone in self.phones.items() if at_s - phone.sampled_s < MATCHABLE_FOR_S}
        x, y, vx, vy = people.state.T[:4]
        return Window(
            at_s=at_s,
            step_s=step_s,
            slid=slide,
            serials=people.serial.tolist(),
            tracks=people.track.tolist(),
            camera=camera_features(people, self._site.access_point),
            place=x + 1j * y,
            velocity=vx + 1j * vy,
            age_s=people.age_s.copy(),
            unseen_s=people.unseen_s.copy(),
            jolt=people.jolt,
            doubt=people.doubt,
            renamed=people.renamed,
            access_point=self._site.access_point,
            devices=list(phones),
            phone_serials=[phone.serial for phone in phones.values()],
            streams=align(list(phones.values()), self._frames_s),
        )

"""Training examples, taken from the same sensing and the same clues that run on a pole."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from vitag_edge.association.channels import COURSE_X, COURSE_Y, RANGE, observe
from vitag_edge.association.clues import CLUES, ClueFinder
from vitag_edge.association.rest import Rest
from vitag_edge.association.scene import Scene
from vitag_edge.association.translation import translate
from vitag_edge.association.whereabouts import describe_trails, seen_whereabouts
from vitag_edge.association.window import Window
from vitag_edge.protocol import Frame, Range, Refused, decode, parse_topic
from vitag_edge.site import Site
from vitag_engines.bundle import Model
from vitag_engines.signature import Backend, Floats, Mask
from vitag_tools.replay.driver import settings_of
from vitag_tools.replay.labels import Labelled

NOBODY = -1
CARRY_SPAN = 25  # windows on each side, over which a carrying angle is taken to be steady
SETTLED_S = 0.7  # by this age a person's velocity is known
TRAILS_A_RUN = 40
EASY_KEPT = 0.1  # of the pairs whose ranges never come close


@dataclass(frozen=True)
class Sensed:
    """A labelled scene as the matcher sees it."""

    site: Site
    windows: list[Window]
    owned: list[NDArray[np.intp]]  # for each window and person, the index of their phone, or NOBODY


class PairExamples(NamedTuple):
    """A scene's pairs, each a run of consecutive steps. Index -1 in `rivals` is no pair."""

    clues: NDArray[np.float16]  # [steps that are awake, CLUES]
    lengths: list[int]  # of the runs, in those steps
    awake: Mask  # [steps]
    true: Mask
    weight: Floats
    rivals: NDArray[
        np.int32
    ]  # [steps, 3]: the person's true pair, the phone's, and the pair that those two would leave


class WindowExamples(NamedTuple):
    """Windows of true pairs, time-major. NaN is missing."""

    camera: Floats  # [K, B, CAMERA_FEATURES]
    phone: Floats  # [K, B, CHANNELS]


class TrailExamples(NamedTuple):
    """Phones' trails, each with what the camera then saw of the owner."""

    trails: Floats  # [TRAIL_S, B, TRAIL_FEATURES]
    seen: Floats  # [WHEREABOUTS and then the course against the compass's, B]. NaN is missing.


class TrueExamples(NamedTuple):
    """What a scene teaches each path of the X-Translator."""

    windows: list[WindowExamples]
    trails: list[TrailExamples]


def sense(labelled: Labelled) -> Sensed:
    site = settings_of(labelled.messages[0]).site
    scene, sensed = Scene(site), Sensed(site, [], [])
    labels = {round(frame["t"], 3): frame["owners"] for frame in labelled.truth["frames"]}
    owners: dict[int, str | None] = {}  # a hidden person is still whoever they were last seen to be
    for message in labelled.messages:
        arrived_s, name, payload = message
        try:
            topic = parse_topic(name)
            if topic.kind == "site":
                scene.configure(settings_of(message).site)
            elif topic.kind == "imu":
                scene.hear_imu(topic.device, payload, arrived_s)
            elif topic.kind == "ftm":
                scene.hear_range(topic.device, decode(payload, Range), arrived_s)
            elif topic.kind == "tracks":
                frame = decode(payload, Frame)
                scene.expire(arrived_s)
                window = scene.see(frame, arrived_s)
                if window.slid:
                    sensed.windows.append(window)
                    sensed.owned.append(_label(window, labels.get(round(frame.t, 3), {}), owners))
        except Refused:
            continue
    return sensed


def _label(window: Window, labels: dict[str, str | None], owners: dict[int, str | None]) -> NDArray[np.intp]:
    for serial, track, unseen_s in zip(window.serials, window.tracks, window.unseen_s, strict=True):
        if unseen_s == 0:
            owner = labels.get(str(track))
            if owner and owner != owners.get(serial):
                owners.update({other: None for other, held in owners.items() if held == owner})
            owners[serial] = owner
    phones = {device: index for index, device in enumerate(window.devices)}
    return np.array([phones.get(owners.get(serial) or "", NOBODY) for serial in window.serials], np.intp)


def true_examples(sensed: Sensed) -> TrueExamples:
    return TrueExamples(list(_true_windows(sensed)), list(_true_trails(sensed)))


def _true_windows(sensed: Sensed) -> Iterator[WindowExamples]:
    """For each person with a phone, their windows and the phone's.

    Hindsight takes out what no camera could predict: the phone's range offset, and its angle to the course.
    """
    runs = defaultdict(list)
    for window, owned in list(zip(sensed.windows, sensed.owned, strict=True))[::2]:
        reported = observe(window.streams, 0.0, None).mean
        yaw = window.streams["walking"] * np.exp(1j * window.streams["yaw_rad"])
        for person in np.flatnonzero((owned != NOBODY) & (window.unseen_s == 0)):
            phone = owned[person]
            row = window.camera[:, person], reported[:, phone], yaw[:, phone]
            runs[window.serials[person], window.phone_serials[phone]].append(row)
    for run in runs.values():
        if len(run) < 10:
            continue
        camera, phone, yaw = (np.stack(column, axis=1) for column in zip(*run, strict=True))
        # The filtered velocity lags by about three frames.
        turned = np.nansum((camera[3:, :, 3] + 1j * camera[3:, :, 4]) * yaw[:-3].conj(), axis=0)
        carry = np.convolve(turned, np.hanning(2 * CARRY_SPAN + 1))[CARRY_SPAN:-CARRY_SPAN]
        course = yaw * np.exp(1j * np.angle(carry))
        phone[..., COURSE_X], phone[..., COURSE_Y] = course.real, course.imag
        residuals_m = phone[..., RANGE] - camera[..., -1]
        if np.isfinite(residuals_m).any():
            phone[..., RANGE] -= np.nanmedian(residuals_m)
        yield WindowExamples(camera[:, ::3].copy(), phone[:, ::3].copy())  # neighbours overlap, and teach the same


def _true_trails(sensed: Sensed) -> Iterator[TrailExamples]:
    """For each person with a phone, a sample of their time in view. Those who linger must not outweigh the rest."""
    runs = defaultdict(list)
    for window, owned in list(zip(sensed.windows, sensed.owned, strict=True))[::3]:
        people = np.flatnonzero((owned != NOBODY) & (window.unseen_s == 0) & (window.age_s > SETTLED_S))
        if not len(people):
            continue
        trails, compass = describe_trails(window, sensed.site.ftm_offset_m, sensed.site.mount.heading_deg)
        whereabouts = seen_whereabouts(window)
        for person, phone in zip(people, owned[people], strict=True):
            velocity = window.velocity[person]
            course = velocity / np.sqrt(abs(velocity) ** 2 + 0.05) * (compass[phone].conjugate() or np.nan)
            seen = np.array([*whereabouts[:, person], course.real, course.imag], np.float32)
            runs[window.serials[person], window.phone_serials[phone]].append((trails[:, phone], seen))
    for run in runs.values():
        sample = run[:: math.ceil(len(run) / TRAILS_A_RUN)]
        yield TrailExamples(*(np.stack(column, axis=1) for column in zip(*sample, strict=True)))


def find_clues(
    model: Model, backends: Sequence[Callable[[Model], Backend]], seed: int, sensed: Sensed
) -> list[PairExamples | None]:
    """A scene's examples by each backend, all thinned alike."""
    entropy = [seed, *map(len, sensed.owned)]  # differs from scene to scene
    return [_pair_examples(sensed, each(model), np.random.default_rng(entropy)) for each in backends]


def _pair_examples(sensed: Sensed, backend: Backend, rng: Generator) -> PairExamples | None:
    """The clues of every pair at every step, or None if the scene has no pair."""
    finder, rest, site = ClueFinder(), Rest(), sensed.site
    clues, keys, awake, true, rivals, seen = [], [], [], [], [], []
    start = 0
    for window, owned in zip(sensed.windows, sensed.owned, strict=True):
        people, phones = len(window.serials), len(window.devices)
        translation = translate(backend, window, site.ftm_offset_m, site.mount.heading_deg)
        clues.append(finder.find(window, translation).reshape(-1, len(CLUES)))
        keys.append(np.add.outer(np.array(window.serials, int) << 24, np.array(window.phone_serials, int)).ravel())
        awake.append(rest.awake(window).ravel())
        true.append((owned[:, None] == np.arange(phones)).ravel())
        seen.append(np.repeat(window.unseen_s == 0, phones))

        # The last row and column stand for nobody.
        steps = np.full((people + 1, phones + 1), NOBODY)
        steps[:people, :phones] = start + np.arange(people * phones).reshape(people, phones)
        owner = np.full(phones + 1, NOBODY)
        owner[owned] = np.arange(people)
        own, theirs = steps[np.arange(people), owned][:, None], steps[owner[:-1], np.arange(phones)]
        rivals.append(np.stack(np.broadcast_arrays(own, theirs, steps[owner[:-1], owned[:, None]]), 2).reshape(-1, 3))
        start += people * phones
    if not start:
        return None
    return _thin(rng, *map(np.concatenate, (clues, keys, awake, true, rivals, seen)))


def _thin(
    rng: Generator, clues: Floats, keys: NDArray, awake: Mask, true: Mask, rivals: NDArray, seen: Mask
) -> PairExamples:
    """Sort the steps into runs, and leave out most of those that teach nothing."""
    _, run, lengths = np.unique(keys, return_inverse=True, return_counts=True)
    # A pair is decided in its first seconds, so that is where it must look plausible to count as hard.
    order = np.argsort(run, kind="stable")
    age = np.empty(len(run))
    age[order] = np.arange(len(run)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    close = np.abs(clues[:, CLUES.index("trail_bias")]) < 1.2
    hard = np.bincount(run, close * (age < 40)) > 0.3 * np.minimum(lengths, 40)
    chance = np.where(np.bincount(run, true) > 0, 1.0, np.where(hard, np.minimum(1, 0.2 + 100 / lengths), EASY_KEPT))
    kept = rng.random(len(lengths)) < chance
    kept[0] |= not kept.any()
    order = order[kept[run[order]]]
    moved = np.full(len(run) + 1, NOBODY, np.int32)
    moved[order] = np.arange(len(order))
    weight = np.where(seen, 1.0, 0.3) / chance[run]
    return PairExamples(
        clues[order[awake[order]]].astype(np.float16),
        np.bincount(run[awake])[kept].tolist(),
        awake[order],
        true[order],
        weight[order].astype(np.float32),
        moved[rivals[order]],
    )

"""Trains the X-Translator's two encoders, by likelihood on true pairs.

Both learn position and velocity from the track as hindsight smooths it. The track encoder learns turning, cadence and
step energy from what the phone measured, through the Bhattacharyya cost itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from vitag_edge.tracking.camera import Vectors
from vitag_engines.networks.bhattacharyya import compare
from vitag_engines.networks.export import Networks
from vitag_engines.networks.layers import MODAL, REFERENCE_AGE_S, Phasor, student, sum_over_modal
from vitag_engines.networks.pair_features import cross_spectrum, negative_log_likelihoods
from vitag_engines.networks.phone_encoder import IN_VIEW
from vitag_engines.networks.track_encoder import motion_quantities
from vitag_engines.signature import (
    PHONE_CODE,
    QUANTITIES,
    TRACK_CODE,
    Floats,
    PhoneNow,
    PhoneSecond,
    PhoneSlot,
    TrackNow,
    TrackSlot,
)
from vitag_tools.lab.training.examples import NOBODY, Examples, Indices
from vitag_tools.lab.training.optimiser import Optimiser

BATCH, UNPAIRED_BATCH = 320, 96
FEWEST_STEPS, STEPS_A_RUN = 8, 40  # those who linger must not outweigh the rest
UNPAIRED_A_SCENE = 150
HINDSIGHT_S = 0.45  # the standard deviation of the smoother
MEASURED = ("turn_1s_rad", "turn_3s_rad", "cadence_hz", "step_energy")
STEP_WEIGHT = 2.0

# A scene in a mirror is as likely as the scene itself. These columns change sign.
MIRRORED: dict[Any, tuple[str, ...]] = {
    TrackSlot: ("x_m", "vx_m_s"),
    TrackNow: ("x_m", "bearing_rad"),
    PhoneSlot: ("yaw_rad",),
    PhoneSecond: ("walked_y_s", "compass_x"),
    PhoneNow: ("yaw_y",),
}
MIRRORS = [torch.tensor([1.0 - 2 * (name in odd) for name in kind._fields]) for kind, odd in MIRRORED.items()]


class TruePairs(NamedTuple):
    """Steps of true pairs, and other phones' steps, from which to learn who is in view."""

    track_slots: Floats
    track_now: Floats
    phone_slots: Floats
    phone_seconds: Floats
    phone_now: Floats
    position_m: Vectors  # in hindsight, from the AP
    velocity_m_s: Vectors
    lag: Vectors  # as `pole_lags` gives it
    any_slots: Floats
    any_seconds: Floats
    any_now: Floats
    in_view: Floats


def encode(encoder: torch.nn.Module, inputs: list[Floats]) -> Tensor:
    chunks = zip(*(torch.from_numpy(each).split(256) for each in inputs), strict=True)
    with torch.no_grad():
        return torch.cat([encoder(*(each.float() for each in chunk)) for chunk in chunks], 1)


def pole_lags(track_code: Tensor, phone_code: Tensor, track_ids: Indices, wanted: Indices) -> Vectors:
    """From true pairs' codes: the step lag as a unit phasor for each `wanted` track, by all the other tracks."""
    steps = cross_spectrum(track_code, phone_code)
    totals = np.zeros(max(track_ids.max(initial=0), wanted.max(initial=0)) + 1, complex)
    np.add.at(totals, track_ids, steps.x[0].numpy() + 1j * steps.y[0].numpy())
    totals /= np.hypot(np.abs(totals), 15)  # so that no one track decides it
    others = totals.sum() - totals[wanted]
    return others / (np.abs(others) + 1e-6)


def true_pairs(networks: Networks, examples: Examples) -> TruePairs | None:
    now, rng = TrackNow(*examples.track_now.astype(float).T), np.random.default_rng(len(examples.track_id))
    positions_m, paired = now.x_m + 1j * now.y_m, examples.track_phone != NOBODY
    picked, smoothed = [], []
    for track_id in np.unique(examples.track_id[paired]):
        rows = np.flatnonzero(examples.track_id == track_id)
        seen = rows[now.unseen_s[rows] == 0]
        if len(seen) >= FEWEST_STEPS and len(rows := rows[paired[rows] & (rows <= seen[-1])]):
            picked.append(rng.permutation(rows)[:STEPS_A_RUN])
            seen_s, wanted_s = (examples.exposed_s[examples.track_step[each]] for each in (seen, picked[-1]))
            smoothed.append(_hindsight(seen_s, positions_m[seen], wanted_s - REFERENCE_AGE_S))
    if not picked:
        return None
    tracks = np.concatenate(picked)
    phones, ids = examples.track_phone[tracks], examples.track_id[tracks]
    anyone = rng.permutation(len(examples.phone_id))[:UNPAIRED_A_SCENE]
    track_inputs, phone_inputs = examples.tracks(tracks), examples.phones(phones)
    track_code, phone_code = encode(networks.track_encoder, track_inputs), encode(networks.phone_encoder, phone_inputs)
    targets = np.vstack([np.hstack(smoothed), pole_lags(track_code, phone_code, ids, ids)]).astype(np.complex64)
    in_view = np.isin(anyone, examples.track_phone).astype(np.float32)
    return TruePairs._make([*track_inputs, *phone_inputs, *targets, *examples.phones(anyone), in_view])


def _hindsight(seen_s: Floats, positions_m: Vectors, wanted_s: Floats) -> Vectors:
    """[2, wanted]: position and velocity, by a straight line that is fitted around each time."""
    grid_s = np.arange(seen_s[0], seen_s[-1] + 0.05, 0.1)
    path_m, apart_s = np.interp(grid_s, seen_s, positions_m), grid_s - wanted_s[:, None]
    weights = np.exp(-((apart_s / HINDSIGHT_S) ** 2) / 2) + 1e-12
    weights /= weights.sum(axis=1, keepdims=True)
    centre_s = (weights * apart_s).sum(axis=1)
    apart_s -= centre_s[:, None]
    velocity = (weights * apart_s) @ path_m / (weights * apart_s**2).sum(axis=1)
    return np.array([weights @ path_m - velocity * centre_s, velocity])


def losses(networks: Networks, pairs: TruePairs, rows: Indices, others: Indices, mirror: bool) -> dict[str, Tensor]:
    """Negative log-likelihoods, each a mean over the rows."""
    arrays = [pairs.track_slots[rows], pairs.track_now[rows]]
    arrays += [
        np.concatenate([paired[rows], unpaired[others]])
        for paired, unpaired in (
            (pairs.phone_slots, pairs.any_slots),
            (pairs.phone_seconds, pairs.any_seconds),
            (pairs.phone_now, pairs.any_now),
        )
    ]
    inputs = [torch.from_numpy(array).float() * signs**mirror for array, signs in zip(arrays, MIRRORS, strict=True)]
    track_code = networks.track_encoder(*inputs[:2])
    phone_code, other_code = networks.phone_encoder(*inputs[2:]).split([len(rows), len(others)], 1)
    track, phone = TRACK_CODE.split(track_code), PHONE_CODE.split(phone_code)

    def phasor(values: Vectors, mirrored: bool) -> Phasor:
        return Phasor(torch.tensor(values.real[None, rows]) * (-1) ** mirrored, torch.tensor(values.imag[None, rows]))

    rise_m = TrackNow(*inputs[1].T).rise_m[None]
    truth = motion_quantities(phasor(pairs.position_m, mirror), phasor(pairs.velocity_m_s, mirror), rise_m)

    def nll(code: dict[str, Tensor], name: str) -> Tensor:
        mean, std = code["mean"][QUANTITIES.rows[name]], code["std"][QUANTITIES.rows[name]]
        return student(((mean - truth[name]) / std) ** 2) + std.log()

    modal = sum_over_modal(torch.cat([nll(phone, name) for name in MODAL]))
    measured = QUANTITIES.split(negative_log_likelihoods(track, phone, compare(track_code, phone_code)))
    steps, heard = cross_spectrum(track_code, phone_code), phone["heard"]
    in_view = PHONE_CODE.split(other_code)["context"][IN_VIEW]
    return {
        "track": torch.stack([nll(track, name)[0].mean() for name in truth]).sum(),
        "phone": -(phone["mode_log_weight"] - modal).logsumexp(0).mean(),
        "compass": (nll(phone, "course_x") + nll(phone, "course_y")).mean(),
        **{name: (measured[name] * heard).mean() for name in MEASURED},
        # Von Mises: log I0(κ) - κ cos(angle), where κ is the cross-spectrum's length.
        "steps": STEP_WEIGHT
        * (torch.special.i0e(steps.length()).log() + steps.length() - steps.against(phasor(pairs.lag, False)).x).mean(),
        "in view": binary_cross_entropy_with_logits(in_view, torch.from_numpy(pairs.in_view[others])),
    }


def joined(scenes: Sequence[TruePairs]) -> TruePairs:
    return TruePairs(*map(np.concatenate, zip(*scenes, strict=True)))


def fit_encoders(
    networks: Networks, pairs: TruePairs, steps: int, rate: float, rng: Generator, advance: Callable[[float], None]
) -> None:
    optimiser = Optimiser(torch.nn.ModuleList([networks.track_encoder, networks.phone_encoder]), steps, rate, advance)
    for step in range(steps):
        rows, others = rng.integers(len(pairs.lag), size=BATCH), rng.integers(len(pairs.in_view), size=UNPAIRED_BATCH)
        optimiser.step(torch.stack(list(losses(networks, pairs, rows, others, bool(step % 2)).values())).sum())

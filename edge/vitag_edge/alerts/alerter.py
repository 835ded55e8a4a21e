"""Turns matches into alerts, each for one phone and about nobody else."""

from __future__ import annotations

import math
import uuid
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import shapely

from vitag_edge.alerts.announcements import RULE, Announcements
from vitag_edge.alerts.conditions import Conditions
from vitag_edge.alerts.feedback import Unrated
from vitag_edge.alerts.log import DecisionLog
from vitag_edge.alerts.phone_states import review
from vitag_edge.alerts.rules import (
    FIRST_STEP_S,
    IN_SIGHT_S,
    Episode,
    Placement,
    RuleEvaluator,
    TrackMotion,
    cause,
    evaluator_of,
    present_motion,
    rules_of,
)
from vitag_edge.alerts.visits import Visits
from vitag_edge.association.assignment import Pair
from vitag_edge.association.matcher import Matching
from vitag_edge.association.prior import RANGING_FOR_S
from vitag_edge.config import Config
from vitag_edge.events import AlertDecided, AlertRated, AlertSilenced, Events
from vitag_edge.limits import MAX_PHONES
from vitag_edge.phones.phone import Phone
from vitag_edge.phones.registry import Phones
from vitag_edge.protocol import Alert, AlertData, Announcement, Feedback, Outgoing, Receipt, Topic, hash_device
from vitag_edge.site import Approach, Enter
from vitag_edge.view import AlertView

FRESH_FRAME_S = 1.0
REVIEW_EVERY_S = 1.0
# An alert cannot be taken back, and goes in the first of many frames that p passes the bar. A phone that cannot range
# is mostly near that bar just then, so its alert may have only this share of a match's risk of error.
UNRANGED_RISK = 0.5

RuleKey = tuple[str, str | None]  # name and zone


class Alerter:
    def __init__(self, config: Config, run_id: str) -> None:
        self.log = DecisionLog()
        self.events = Events(config.pole, run_id)
        self.announcements = Announcements(self.events)
        self.conditions, self.visits = Conditions(self.events), Visits(self.events)
        self.blind = False  # frames come, but the camera says that it cannot see
        self.decided: Counter[str] = Counter()  # alerts by rule, in shadow mode too
        self.fired: deque[AlertView] = deque(maxlen=MAX_PHONES)  # in this frame
        # A plain counter would tell a phone how many others were alerted, so ids are hashed with a secret.
        self._secret, self._issued = uuid.uuid5(uuid.NAMESPACE_OID, run_id), 0
        self._evaluators: dict[RuleKey, RuleEvaluator] = {}
        self._quiet_until_s: dict[tuple[uuid.UUID, RuleKey], float] = {}  # a cooldown outlasts a phone's silence
        self._unrated = Unrated()
        self._matching: Matching | None = None
        self._reviewed_s = float("-inf")
        self.configure(config)

    @property
    def rule_names(self) -> set[str]:
        return {RULE, *(name for name, _ in self._evaluators)}

    def configure(self, config: Config) -> None:
        self._pole, self._shadow, self._language = config.pole, config.shadow, config.site.language
        self.events.name_phones = config.events.name_phones
        zones = {zone.name: shapely.Polygon(zone.polygon) for zone in config.site.zones}
        self.announcements.zones, self.announcements.shadow = zones, config.shadow
        self.conditions.configure(config.site, zones)
        self.visits.configure(config.site.zones)
        before, self._evaluators = self._evaluators, {}
        for rule in rules_of(config.site):
            key, new = (rule.name, getattr(rule, "zone", None)), evaluator_of(rule, zones)
            if (old := before.get(key)) and old.rule == rule and old.zone == new.zone:
                new = old
            elif old and type(old) is type(new):
                new.episodes = old.episodes  # a reworded rule must not alert the same visit again
            self._evaluators[key] = new

    def decide(self, matching: Matching, phones: Mapping[str, Phone], now_s: float) -> list[Outgoing]:
        self._matching, outgoing = matching, []
        motion = present_motion(matching.snapshot)
        self.conditions.update(now_s)
        for key, evaluator in self._evaluators.items():
            rule, placements = evaluator.rule, _affected_placements(evaluator, matching, phones, motion)
            if silencer := self.conditions.silencer(rule):
                evaluator.rearm()
            for device, episode in evaluator.due(placements, now_s):
                if silencer or (evaluator.exempt and hash_device(device) in evaluator.exempt):
                    self._silence(evaluator, episode, device, silencer, now_s)
                    continue
                p, needed = placements[device].p, 1 - UNRANGED_RISK * (1 - matching.min_p)
                if p < needed and now_s - phones[device].ranged_s > RANGING_FOR_S:
                    detail = f"rule {rule.name!r} holds, but p = {p:.2f} and an alert needs {needed:.2f}"
                    self.log.note_rarely(device, now_s, "unsure", detail)
                    continue
                pseudonym = self._pseudonym(device)
                cooldown = pseudonym, key
                if (wait_s := self._quiet_until_s.get(cooldown, now_s) - now_s) > 0:
                    if not episode.cooldown_logged:
                        self.log.note(device, now_s, "cooldown", f"rule {rule.name!r} is quiet for {wait_s:.0f} s more")
                    episode.cooldown_logged = True
                    continue
                episode.alerted, self._quiet_until_s[cooldown] = True, now_s + rule.cooldown_s
                alert_id, data = self._fire(evaluator, device, placements[device], matching, now_s)
                if not self._shadow:
                    outgoing.append(self._alert(alert_id, device, phones[device], data, now_s + rule.expiry_s))
                    self._unrated.add(alert_id, pseudonym, rule.name, now_s)
        self.visits.observe(matching, motion.position, self._is_hazard, now_s)
        return outgoing

    def rate(self, device: str, feedback: Feedback, now_s: float) -> None:
        rule = self._unrated.take(feedback.alert, self._pseudonym(device))
        self.events.add(AlertRated(feedback.alert, rule, feedback.right), now_s)
        self.log.note(device, now_s, "rated", f"its owner calls {rule!r} {'right' if feedback.right else 'wrong'}")

    def announce(self, announcement: Announcement, phones: Phones, now_s: float) -> tuple[list[Outgoing], Receipt]:
        verdict = self.announcements.take(announcement, self._new_id(), now_s)
        return self._announce(phones, now_s), self.announcements.receipt(announcement, *verdict)

    def tick(self, phones: Phones, now_s: float) -> list[Outgoing]:
        self.conditions.update(now_s)
        self.visits.tick(now_s)
        outgoing = self._announce(phones, now_s)
        if now_s - self._reviewed_s >= REVIEW_EVERY_S:
            self._reviewed_s = now_s
            matching = None if self.blind else self._fresh(now_s)
            for device, state in review(matching, phones, self.log, self._shadow, now_s):
                outgoing.append(Outgoing(str(Topic(self._pole, "state", device)), state, subject="state"))
            self.log.expire(now_s)
            self._unrated.expire(now_s)
            self._quiet_until_s = {key: until_s for key, until_s in self._quiet_until_s.items() if until_s > now_s}
        return outgoing

    def release(self, device: str) -> None:
        """The phone has gone silent. Only the log keeps its id."""
        self.visits.forget(device)
        for evaluator in self._evaluators.values():
            evaluator.forget(device)

    def forget(self, device: str) -> None:
        """The phone has left. Nothing is kept, even under a hash."""
        self.release(device)
        pseudonym = self._pseudonym(device)
        self._quiet_until_s = {key: until_s for key, until_s in self._quiet_until_s.items() if pseudonym not in key}
        self._unrated.forget(pseudonym)
        self.log.forget(device)
        self.announcements.forget(device)

    def _is_hazard(self, zone: str) -> bool:
        rules = (each.rule for each in self._evaluators.values() if isinstance(each.rule, Enter | Approach))
        return any(rule.zone == zone and not self.conditions.silencer(rule) for rule in rules)

    def _silence(
        self, evaluator: RuleEvaluator, episode: Episode, device: str, condition: str | None, now_s: float
    ) -> None:
        if not episode.silence_logged:
            episode.silence_logged, rule = True, evaluator.rule
            self.events.add(AlertSilenced(rule.name, getattr(rule, "zone", None), condition), now_s, device)
            why = " and ".join(self.conditions.describe(rule)) if condition else "this phone is exempt"
            self.log.note(device, now_s, "silenced" if condition else "exempt", f"rule {rule.name!r} holds, but {why}")

    def _fire(
        self, evaluator: RuleEvaluator, device: str, placement: Placement, matching: Matching, now_s: float
    ) -> tuple[str, AlertData]:
        """Put an alert on every record, and return its id and data."""
        rule, alert_id, p = evaluator.rule, str(self._new_id()), round(placement.p, 3)
        said = rule.name, getattr(rule, "zone", None), rule.severity, rule.text
        data, conditions = AlertData(*said, p, expires_t=0), self.conditions.describe(rule)
        if rule.translations or self._language != "en":
            data.texts = {self._language: rule.text, **rule.translations}
        self._note(device, data, now_s, held=self._shadow, conditions=conditions)
        self.events.add(AlertDecided(alert_id, *said, p, self._shadow), now_s, device)
        if isinstance(rule, Enter | Approach):
            self.visits.warn(placement.track_id, rule.zone, rule.name, device, now_s)
        alone = matching.marginals[placement.row, matching.devices.index(device)] >= matching.min_p
        whom = "this person" if alone else "one of several people whom the alert suits"
        percent = min(math.floor(round(100 * p, 1)), 99)  # never "100% sure"
        why = "; ".join([cause(rule), f"{percent}% sure that the phone is with {whom}", *conditions])
        x_m, y_m = round(placement.position.real, 2), round(placement.position.imag, 2)
        self.fired.append(AlertView(device, *said, self._shadow, why, placement.track_id, x_m, y_m))
        return alert_id, data

    def _fresh(self, now_s: float) -> Matching | None:
        if self._matching and now_s - self._matching.snapshot.arrived_s > FRESH_FRAME_S:
            self._matching = None
        return self._matching

    def _announce(self, phones: Phones, now_s: float) -> list[Outgoing]:
        placements = {}
        if (matching := self._fresh(now_s)) and self.announcements:
            placed = _placements(matching, phones, present_motion(matching.snapshot), matching.placed())
            placements = {device: placement for device, placement in placed.items() if placement.unseen_s < IN_SIGHT_S}
        outgoing = []
        for device, alert_id, data, broadcast, repeat, held in self.announcements.due(
            phones.connected, placements, now_s
        ):
            if not repeat:
                self._note(device, data, now_s, held=held)
            if not held:
                alert = self._alert(alert_id, device, phones.connected[device], data, broadcast.until_s)
                outgoing.append(replace(alert, subject=broadcast.secret.hex, repeat=repeat))
        return outgoing

    def _new_id(self) -> uuid.UUID:
        self._issued += 1
        return uuid.uuid5(self._secret, str(self._issued))

    def _pseudonym(self, device: str) -> uuid.UUID:
        return uuid.uuid5(self._secret, f"device/{device}")

    def _note(self, device: str, data: AlertData, now_s: float, *, held: bool, conditions: Sequence[str] = ()) -> None:
        self.decided[data.rule] += 1
        detail = "; ".join([f"rule {data.rule!r}, zone {data.zone!r}, p = {data.confidence:.2f}", *conditions])
        self.log.note(device, now_s, "shadowed" if held else "alerted", detail)

    def _alert(self, alert_id: str, device: str, phone: Phone, data: AlertData, expires_s: float) -> Outgoing:
        data.expires_t = round(expires_s - phone.clock.offset_s, 3)
        alert = Alert(alert_id, f"/vitag/{self._pole}", data)
        return Outgoing(str(Topic(self._pole, "alert", device)), alert, qos=1, expires_s=expires_s)


def _affected_placements(
    evaluator: RuleEvaluator, matching: Matching, phones: Mapping[str, Phone], motion: TrackMotion
) -> dict[str, Placement]:
    """A zone's rule has nothing to say of those who are far from it, unless they have just been near."""
    if not matching.pairs:
        return {}
    if (area := evaluator.affected(motion)) is None:
        return _placements(matching, phones, motion, matching.placed())
    near, devices = area.tolist(), matching.devices
    kept = [near[pair.track] or (devices[pair.phone],) in evaluator.episodes for pair in matching.pairs]
    if not any(kept):
        return {}
    return _placements(matching, phones, motion, compress(matching.placed(area), kept))


def _placements(
    matching: Matching, phones: Mapping[str, Phone], motion: TrackMotion, chances: Iterable[tuple[Pair, float]]
) -> dict[str, Placement]:
    tracks, arrived_s, placements = matching.snapshot.tracks, matching.snapshot.arrived_s, {}
    ids, positions, unseen_s = tracks.id.tolist(), motion.position.tolist(), tracks.unseen_s.tolist()
    for pair, p in chances:
        if p >= matching.min_p and (phone := phones.get(device := matching.devices[pair.phone])):
            row, setting_off = pair.track, arrived_s - phone.set_off_s < FIRST_STEP_S
            placements[device] = Placement(ids[row], positions[row], p, row, unseen_s[row], phone.still_s, setting_off)
    return placements

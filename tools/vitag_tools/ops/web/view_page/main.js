// Ties the page together. A link such as #at=12.5&phone=phone-7 opens a recording paused at that moment.

import { drawDetail } from "./detail.js";
import { byId, setShapes, setText } from "./dom.js";
import { ZoneEditor } from "./editor.js";
import { Feed } from "./feed.js";
import { drawAlerts, drawHealth, drawPhones, minutes } from "./lists.js";
import { drawScene, drawSite, landmarks, placeOf } from "./map.js";
import { shareColours } from "./phones.js";
import { Viewport, distance } from "./viewport.js";

const FRESH_S = 1.5; // an older frame is not drawn, so that a frozen picture cannot pass for the present
const PICK_PX = 24;
const NOBODY = { people: [], phones: [] };

const link = new URLSearchParams(location.hash.slice(1));
let selected = link.get("phone");
let compared = null; // the person whom the user chose in place of the likeliest
let moment = null;
let stale = { site: true, scene: true };
let drawn = { site: null, tenths: null };

const redraw = () => (stale.scene = true);
const feed = new Feed(redraw);
const editor = new ZoneEditor(redraw);
const viewport = new Viewport(byId("map"), {
  onChange: () => (stale = { site: true, scene: true }),
  onGrab: (pixel) => editor.grab(viewport, pixel),
  onClick: (pixel) => (editor.active ? editor.add(viewport.toGround(pixel)) : pick(pixel)),
});

function select(device) {
  [selected, compared] = [device === selected ? null : device, null];
  editor.active = false;
  redraw();
}

function compare(person) {
  compared = person;
  redraw();
}

function pick(pixel) {
  const away = (person) => distance(viewport.toPixel(placeOf(person)), pixel);
  const [nearest] = (moment?.view.people ?? [])
    .filter((each) => away(each) < PICK_PX)
    .sort((a, b) => away(a) - away(b));
  if (!nearest) return select(null);
  const phone = moment.view.phones.find((each) => each.matched && each.person === nearest.person);
  if (phone) select(phone.device);
  else compare(nearest.person);
}

function focusOf(view) {
  const phone = view.phones.find((each) => each.device === selected);
  const chosen = phone && view.people.some((each) => each.person === compared) ? compared : null;
  return { device: selected, person: chosen ?? phone?.person ?? phone?.evidence[0]?.[0] };
}

function draw() {
  drawHealth(feed);
  if (!feed.info) return;
  const { info, history, nowS, site, alerts } = feed;
  const fresh = site && history.at(-1)?.[0] > nowS - FRESH_S;
  const view = fresh ? history.at(-1)[1] : NOBODY;
  const focus = focusOf(view);
  moment = { view, history, nowS, site, alerts };
  shareColours(view.phones.map((phone) => phone.device));

  if (site && JSON.stringify(site) !== drawn.site) {
    drawn.site = JSON.stringify(site);
    viewport.fit(landmarks(site));
  }
  if (site && stale.site) setShapes(byId("site"), drawSite(viewport, site));
  setShapes(byId("scene"), drawScene(viewport, moment, focus));
  editor.draw(viewport, site);
  drawPhones(moment, selected, select);
  drawAlerts(moment, info.live);

  const panel = editor.active ? "editor" : selected ? "detail" : "hint";
  for (const id of ["editor", "detail", "hint"]) byId(id).hidden = id !== panel;
  if (panel === "detail") drawDetail(moment, focus, compare);

  const replaying = !info.live && !info.complete && nowS >= info.end_s;
  byId("notice").hidden = fresh || (!info.live && !replaying && nowS < FRESH_S);
  setText(byId("notice"), replaying ? "Replaying up to here…" : "No fresh frames from the pole");
  byId("phones").dataset.empty = fresh ? "None is connected." : "Unknown without frames.";
  setText(byId("title"), info.title);
  document.title = `${info.title} · vitag`;
  drawTransport();
  stale = { site: false, scene: false };
  document.body.dataset.ready = "";
}

function drawTransport() {
  const { live, end_s: endS, complete } = feed.info;
  byId("transport").hidden = live;
  Object.assign(byId("seek"), { max: endS, value: feed.nowS });
  setText(byId("play"), feed.playing ? "Pause" : "Play");
  setText(byId("clock"), `${minutes(feed.nowS)} / ${minutes(endS)}${complete ? "" : "…"}`);
}

function togglePlay() {
  if (!feed.playing && feed.atEnd) feed.seek(0);
  feed.playing = !feed.playing;
  redraw();
}

byId("play").addEventListener("click", togglePlay);
byId("seek").addEventListener("input", (event) => feed.seek(event.target.valueAsNumber));
byId("speed").addEventListener("change", (event) => (feed.speed = Number(event.target.value)));
byId("zoom-in").addEventListener("click", () => viewport.zoom(1.4));
byId("zoom-out").addEventListener("click", () => viewport.zoom(1 / 1.4));
byId("fit").addEventListener("click", () => viewport.reset());
addEventListener("hashchange", () => location.reload());
addEventListener("keydown", (event) => {
  if (event.key === "Escape") select(null);
  if (event.key === " " && event.target === document.body && feed.info?.live === false) {
    event.preventDefault();
    togglePlay();
  }
});

const linkedS = Number.parseFloat(link.get("at"));
if (linkedS >= 0) {
  feed.seek(linkedS);
  feed.playing = false;
}

let paintedMs = performance.now();
requestAnimationFrame(function paint(nowMs) {
  requestAnimationFrame(paint);
  feed.advance(Math.min(0.5, Math.max(0, nowMs - paintedMs) / 1000));
  paintedMs = nowMs;
  const tenths = Math.round(10 * feed.nowS);
  if ((stale.scene || tenths !== drawn.tenths) && (feed.ready || feed.lost)) {
    drawn.tenths = tenths;
    draw();
  }
});

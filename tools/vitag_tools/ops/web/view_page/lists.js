// Everything in words: health, the phones and the alerts.

import { byId, html, setChildren, setText } from "./dom.js";
import { colourOf, percent, recentRangeM } from "./phones.js";

const STATES = {
  online: ["Online", "good"],
  degraded: ["Degraded", "warn"],
  stopped: ["Stopped", "bad"],
  offline: ["Offline", "bad"],
};

export const minutes = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

function health({ info, lost }) {
  if (lost) return ["Not connected", "bad", ["`vitag view` does not answer. Trying again."]];
  if (!info.live) return ["Replay", "plain", info.problems];
  if (info.problems.length) return ["Unknown", "bad", info.problems];
  if (!info.status) return ["Unknown", "bad", ["This pole has published no status. Check its id, and that it runs."]];
  return [...STATES[info.status.state], info.status.reasons];
}

export function drawHealth(feed) {
  const [state, tone, reasons] = health(feed);
  setText(byId("state"), state);
  byId("state").dataset.tone = byId("reasons").dataset.tone = tone;
  byId("shadow").hidden = !feed.info?.status?.shadow;
  setChildren(byId("reasons"), reasons, String, (reason) => html("li", {}, reason));
}

export function drawPhones({ view, history, nowS }, selected, onSelect) {
  setText(byId("people-count"), `${view.people.filter((person) => person.seen).length}`);
  setText(byId("phone-count"), `${view.phones.length}`);
  setText(byId("match-count"), `${view.phones.filter((phone) => phone.matched).length}`);
  const create = ({ device }) => {
    const row = html("button", { class: "phone" }, html("i", { class: "dot" }), html("b", {}, device), html("span"));
    row.style.setProperty("--phone", colourOf(device));
    row.addEventListener("click", () => onSelect(device));
    return row;
  };
  const phones = view.phones.toSorted((a, b) => a.device.localeCompare(b.device));
  setChildren(
    byId("phones"),
    phones,
    (phone) => phone.device,
    create,
    (row, phone) => {
      const rangeM = recentRangeM(phone.device, history, nowS);
      const unmatched = phone.person !== null ? "unsure" : rangeM === null ? "no range" : `${rangeM.toFixed(0)} m away`;
      row.setAttribute("aria-pressed", phone.device === selected);
      row.classList.toggle("matched", phone.matched);
      setText(row.lastChild, phone.matched ? `matched ${percent(phone.p)}` : unmatched);
    },
  );
}

export function drawAlerts({ alerts, nowS }, live) {
  const create = ([, { device, severity, text, rule, zone }]) =>
    html(
      "article",
      { class: "alert", "data-severity": severity },
      html("b", {}, device),
      html("time", { "aria-hidden": live }),
      html("p", {}, text),
      html("small", {}, [severity, rule, zone].filter(Boolean).join(" · ")),
    );
  setChildren(byId("alerts"), alerts.toReversed(), JSON.stringify, create, (row, [atS]) => {
    setText(row.querySelector("time"), live ? `${minutes(nowS - atS)} ago` : minutes(atS));
  });
}

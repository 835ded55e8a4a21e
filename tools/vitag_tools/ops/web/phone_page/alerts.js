// Shows each alert once, and only until it expires.

import { clockS } from "./clock.js";
import { html, setChildren } from "./dom.js";

const TITLES = { extreme: "Danger", severe: "Warning", moderate: "Caution", minor: "Notice" }; // the gravest first
const rank = ({ data }) => Object.keys(TITLES).indexOf(data.severity);

export class Alerts {
  #known = new Map(); // by source and id, until they expire

  constructor(element, onNew) {
    Object.assign(this, { element, onNew });
  }

  take(payload) {
    const { type, source, id, data } = JSON.parse(payload);
    const key = JSON.stringify([source, id]);
    if (type !== "vitag.alert" || this.#known.has(key) || !(data.expires_t > clockS())) return;
    const cancelled = this.#known.get(JSON.stringify([source, data.cancels]));
    if (cancelled) cancelled.dismissed = true;
    this.#known.set(key, { key, data, dismissed: false });
    this.draw();
    this.onNew(data);
  }

  /** Call often. An alert goes as it expires. */
  draw() {
    for (const { key, data } of this.#known.values()) if (data.expires_t <= clockS()) this.#known.delete(key);
    const shown = [...this.#known.values()].filter((alert) => !alert.dismissed).reverse();
    setChildren(
      this.element,
      shown.sort((a, b) => rank(a) - rank(b)),
      (alert) => alert.key,
      (alert) => this.#card(alert),
    );
  }

  #card(alert) {
    const { severity, zone, text } = alert.data;
    const button = html("button", {}, "Dismiss");
    button.addEventListener("click", () => {
      alert.dismissed = true;
      this.draw();
    });
    const title = [TITLES[severity], zone].filter(Boolean).join(" · ");
    return html(
      "article",
      { "data-severity": severity },
      html("h2", { dir: "auto" }, title),
      html("p", { dir: "auto" }, text),
      button,
    );
  }
}

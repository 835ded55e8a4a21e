// Draws a new zone, and writes it out as config. The view never changes a pole itself.

import { byId, setText, svg } from "./dom.js";
import { distance } from "./viewport.js";

const MAX_CORNERS = 256;
const GRAB_PX = 12;

const snap = (place) => place.map((metres) => Math.round(metres * 10) / 10);

export class ZoneEditor {
  active = false;
  #corners = [];

  constructor(onChange) {
    this.onChange = () => {
      setText(byId("zone-copy"), "Copy");
      onChange();
    };
    const on = (id, type, change) =>
      byId(id).addEventListener(type, () => {
        change();
        this.onChange();
      });
    on("draw", "click", () => (this.active = !this.active));
    on("zone-undo", "click", () => this.#corners.pop());
    on("zone-clear", "click", () => (this.#corners = []));
    on("zone-name", "input", () => {});
    byId("zone-copy").addEventListener("click", async () => {
      byId("zone-config").select(); // for copying by hand, where the browser lends no clipboard
      await navigator.clipboard.writeText(byId("zone-config").value);
      setText(byId("zone-copy"), "Copied");
    });
  }

  add(place) {
    if (this.#corners.length < MAX_CORNERS) this.#corners.push(snap(place));
    this.onChange();
  }

  /** A function that moves the corner under this pixel, if there is one. */
  grab(viewport, pixel) {
    const index = this.#corners.findIndex((corner) => distance(viewport.toPixel(corner), pixel) < GRAB_PX);
    if (!this.active || index < 0) return null;
    return (place) => {
      this.#corners[index] = snap(place);
      this.onChange();
    };
  }

  draw(viewport, site) {
    byId("draw").setAttribute("aria-pressed", this.active);
    byId("map").classList.toggle("drawing", this.active);
    if (!this.active) return byId("draft").replaceChildren();
    const name = byId("zone-name").value.trim().normalize("NFC");
    const problem = findProblem(name, this.#corners, site?.zones ?? []);
    const config = problem ? "" : asToml(name, this.#corners);
    setText(byId("zone-problem"), problem ?? "");
    if (byId("zone-config").value !== config) byId("zone-config").value = config;
    byId("zone-copy").disabled = Boolean(problem);
    byId("draft").replaceChildren(
      svg("polygon", { points: viewport.points(this.#corners) }),
      ...this.#corners.map(viewport.toPixel).map(([cx, cy]) => svg("circle", { cx, cy, r: 6 })),
    );
  }
}

function asToml(name, corners) {
  const quoted = JSON.stringify(name.toWellFormed()).replaceAll("\x7f", "\\u007f"); // the one escape that TOML adds
  const polygon = corners.map(([x, y]) => `[${x.toFixed(1)}, ${y.toFixed(1)}]`).join(", ");
  return `[[site.zones]]\nname = ${quoted}\npolygon = [${polygon}]\n`;
}

/** Whatever the pole would refuse. */
function findProblem(name, corners, zones) {
  if (corners.length < 3) return "A zone needs three corners or more.";
  if (touchesItself(corners.map((corner) => corner.map((metres) => Math.round(metres * 10))))) {
    return "The outline crosses or touches itself. Move a corner, or undo.";
  }
  if (corners.flat().some((metres) => Math.abs(metres) > 1000)) return "A corner is over 1000 m from the pole.";
  if (!name) return "Give the zone a name.";
  return zones.some((zone) => zone.name === name) ? "A zone has this name already." : null;
}

/** The corners are whole numbers, which makes every test exact. */
function touchesItself(corners) {
  const side = (a, b, c) => Math.sign((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]));
  const liesOn = (a, b, c) => side(a, b, c) === 0 && (c[0] - a[0]) * (c[0] - b[0]) + (c[1] - a[1]) * (c[1] - b[1]) <= 0;
  const edges = corners.map((corner, index) => [corner, corners[(index + 1) % corners.length]]);
  return edges.some(([a, b]) =>
    edges.some(
      ([c, d]) =>
        (c !== a && c !== b && liesOn(a, b, c)) ||
        (side(a, b, c) * side(a, b, d) < 0 && side(c, d, a) * side(c, d, b) < 0),
    ),
  );
}

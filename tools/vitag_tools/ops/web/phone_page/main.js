// Asks first, then streams motion and shows alerts until its user leaves.

import { Alerts } from "./alerts.js";
import { Attention, TUNES_HZ } from "./attention.js";
import { clockS } from "./clock.js";
import { byId, setText } from "./dom.js";
import { Link } from "./link.js";
import { Motion, askPermission } from "./motion.js";

const ID = /^[A-Za-z0-9._-]{1,64}$/;
const TEND_MS = 100;
const STARTING_S = 5;
const SEARCHING = "The pole is receiving this phone's motion. It can alert you once it has picked you out on camera.";
const PLACED = "The pole has picked you out on camera, and can alert you.";

/** From the link, which is then cleared so that no shared screen or bookmark shows the password. The tab keeps it. */
function readEnrolment() {
  const text = location.hash.slice(1) || history.state;
  history.replaceState(text, "", location.pathname);
  const { pole = "", device = "", password, ws } = Object.fromEntries(new URLSearchParams(text ?? ""));
  const isWhole = ID.test(pole) && ID.test(device) && password && /^\d+$/.test(ws) && ws > 0 && ws < 65536;
  return isWhole ? { pole, device, password, ws } : null;
}

function show(screen) {
  for (const id of ["consent", "joined", "ended"]) byId(id).hidden = id !== screen;
}

function end(title, text, { mayRetry }) {
  setText(byId("end-title"), title);
  setText(byId("end-text"), text);
  byId("again").hidden = !mayRetry;
  show("ended");
}

class Visit {
  #startedS = clockS();
  #state = "wait";

  constructor(enrolment, attention) {
    this.attention = attention;
    this.alerts = new Alerts(byId("alerts"), ({ severity }) => {
      attention.sound(severity === "minor" ? TUNES_HZ.notice : TUNES_HZ.alert);
    });
    this.link = new Link(enrolment, {
      onAlert: (payload) => this.alerts.take(payload),
      onRefused: () => this.#refused(),
    });
    this.motion = new Motion((batch) => this.link.send(batch));
    this.timer = setInterval(() => this.tend(), TEND_MS);
    document.onvisibilitychange = () => this.tend();
    this.tend();
    show("joined");
  }

  tend() {
    this.alerts.draw();
    this.link.tend();
    this.attention.tend();
    const problem = this.motion.problem ?? this.link.problem;
    const isStarting = this.#state === "wait" && clockS() - this.#startedS < STARTING_S;
    const state = !problem ? "good" : isStarting ? "wait" : "bad";
    if (state === "bad" && this.#state !== "bad") this.attention.sound(TUNES_HZ.trouble);
    byId("standing").dataset.state = this.#state = state;
    setText(byId("state"), { wait: "Connecting", good: "Connected", bad: "Not protected" }[state]);
    setText(byId("reason"), { wait: "", good: this.link.placed ? PLACED : SEARCHING, bad: problem }[state]);
    setText(byId("try"), this.attention.muted ? "Sound is off. Turn it on" : "Test the sound");
    const screen = this.attention.awake ? "The screen will stay on." : "Do not let the screen turn off.";
    setText(byId("awake"), `Keep this page open. ${screen}`);
  }

  async leave() {
    this.#stop();
    end("You have left", "This phone has stopped sharing.", { mayRetry: false });
    const pole = (await this.link.leave())
      ? "The pole has been told to forget it."
      : "The pole could not be told, and stops following it within seconds.";
    const erasure = `To have any recording erased, give the operator your id:\n${this.link.enrolment.device}`;
    end("You have left", `This phone has stopped sharing. ${pole}\n\n${erasure}`, { mayRetry: true });
  }

  #refused() {
    navigator.vibrate?.([200, 100, 200]);
    this.#stop();
    this.link.close();
    end("Not protected", "The pole does not accept this link, so nothing is being shared. Ask for a new one.", {
      mayRetry: false,
    });
  }

  #stop() {
    clearInterval(this.timer);
    document.onvisibilitychange = null;
    this.motion.stop();
    this.attention.stop();
    this.alerts.onNew = () => {};
    history.replaceState(null, "");
  }
}

const enrolment = readEnrolment();
let visit = null;

byId("join").addEventListener("click", async ({ target }) => {
  target.disabled = true;
  const attention = new Attention();
  if (await askPermission().catch(() => false)) visit = new Visit(enrolment, attention);
  else {
    attention.stop();
    const remedy =
      "Allow motion and orientation for this site. On an iPhone, quit the browser and scan the code again.";
    end("Motion is not allowed", `Without it the pole cannot find you. ${remedy}`, { mayRetry: true });
  }
  target.disabled = false;
});
byId("try").addEventListener("click", () => visit.attention.test());
byId("leave").addEventListener("click", () => visit.leave());
byId("again").addEventListener("click", () => show("consent"));
addEventListener("hashchange", () => location.reload());

if (enrolment) {
  setText(byId("pole"), enrolment.pole);
  setText(byId("device"), enrolment.device);
  show("consent");
} else {
  end("Scan your code to join", "This link lacks your enrolment. Ask the pole's operator for your QR code.", {
    mayRetry: false,
  });
}

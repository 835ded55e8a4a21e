// Fetches frames from the viewer, and keeps the clock: a running pole's present, or the place in a recording.

export const HISTORY_S = 20;
const AHEAD_S = 3; // of playing time
const POLL_MS = 100;
const IDLE_MS = 1000;
const PATIENCE_MS = 5000;

export class Feed {
  info = null; // the viewer's latest answer
  lost = false;
  nowS = 0;
  playing = true;
  speed = 1;
  #frames = []; // [time, view], oldest first
  #loadedS = -HISTORY_S;
  #seeks = 0;
  #answeredSeeks = -1;
  #askedMs = -Infinity;
  #busy = false;

  constructor(onAnswer) {
    this.onAnswer = onAnswer;
  }

  /** False between a seek and the arrival of its frames. */
  get ready() {
    return this.#answeredSeeks === this.#seeks;
  }

  get atEnd() {
    return this.info.complete && this.nowS >= this.info.end_s;
  }

  get site() {
    return this.info.sites.findLast(([atS]) => atS <= this.nowS)?.[1];
  }

  get history() {
    return this.#frames.filter(([atS]) => atS <= this.nowS && atS > this.nowS - HISTORY_S);
  }

  get alerts() {
    return this.info.alerts.filter(([atS]) => atS <= this.nowS);
  }

  seek(toS) {
    this.nowS = toS;
    this.#frames = [];
    this.#loadedS = toS - HISTORY_S;
    this.#seeks += 1;
  }

  /** Called for each frame that the browser paints. A hidden tab paints none, so it asks for nothing. */
  advance(elapsedS) {
    if (this.info?.live) {
      this.nowS += elapsedS; // so that the picture goes stale if the viewer hangs
    } else if (this.ready && this.playing) {
      this.nowS = Math.max(this.nowS, Math.min(this.nowS + elapsedS * this.speed, this.#loadedS));
      this.playing = !this.atEnd;
    }
    const runningOut = !this.info?.complete || this.#loadedS < Math.min(this.nowS + this.speed, this.info.end_s);
    const waitMs = !this.lost && (runningOut || !this.ready) ? POLL_MS : IDLE_MS;
    if (!this.#busy && performance.now() - this.#askedMs >= waitMs) this.#ask();
  }

  async #ask() {
    const seeks = this.#seeks;
    const untilS = Math.max(this.#loadedS, this.nowS + AHEAD_S * this.speed);
    const query = new URLSearchParams({ after_s: this.#loadedS, until_s: this.info?.live ? Infinity : untilS });
    this.#busy = true;
    this.#askedMs = performance.now();
    try {
      const info = await (await fetch(`timeline?${query}`, { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
      if (this.info && info.id !== this.info.id) location.reload();
      else if (seeks === this.#seeks) this.#take(info, untilS);
      this.lost = false;
    } catch {
      this.lost = true;
    }
    this.#busy = false;
    this.onAnswer();
  }

  #take(info, untilS) {
    this.info = info;
    if (info.complete && this.nowS > info.end_s) return this.seek(info.end_s);
    if (info.live) this.nowS = info.end_s;
    this.#frames = [...this.#frames.filter(([atS]) => atS > this.nowS - HISTORY_S), ...info.frames];
    this.#loadedS = info.live ? (info.frames.at(-1)?.[0] ?? this.#loadedS) : Math.min(untilS, info.end_s);
    this.#answeredSeeks = this.#seeks;
  }
}

// Sound, vibration, and a screen that stays on.

const BEEP_S = 0.16;
const GAP_S = 0.08;
export const TUNES_HZ = { alert: [988, 1319, 988, 1319, 988, 1319], notice: [880, 1175], trouble: [440, 330] };

export class Attention {
  #audio = new AudioContext();
  #lock = null;
  #locking = false;
  #stopped = false;

  /** Must be made during a tap, or the browser keeps it mute. */
  constructor() {
    if (navigator.audioSession) navigator.audioSession.type = "playback"; // heard despite an iPhone's silent switch
    this.#audio.resume();
  }

  /** As after a phone call. Only a tap brings the sound back. */
  get muted() {
    return this.#audio.state !== "running";
  }

  get awake() {
    return this.#lock?.released === false;
  }

  /** Call often: a browser takes the lock and the sound away whenever the page is hidden. */
  async tend() {
    if (document.hidden || this.#locking) return;
    if (this.muted) this.#audio.resume();
    if (this.awake) return;
    this.#locking = true;
    this.#lock = await navigator.wakeLock?.request("screen").catch(() => null);
    this.#locking = false;
    if (this.#stopped) this.#lock?.release();
  }

  async test() {
    await this.#audio.resume();
    this.sound(TUNES_HZ.alert);
  }

  sound(tuneHz) {
    navigator.vibrate?.(tuneHz.flatMap(() => [1000 * BEEP_S, 1000 * GAP_S]));
    if (this.muted) return; // or it would be played later, when it means nothing
    tuneHz.forEach((frequency, index) => {
      const startS = this.#audio.currentTime + index * (BEEP_S + GAP_S);
      const tone = new OscillatorNode(this.#audio, { type: "triangle", frequency });
      tone.connect(this.#audio.destination);
      tone.start(startS);
      tone.stop(startS + BEEP_S);
    });
  }

  stop() {
    this.#stopped = true;
    this.#lock?.release();
    this.#audio.close();
  }
}

// Keeps the phone connected to its pole, and knows whether its stream gets through and the pole is watching.

import { clockS } from "./clock.js";
import { MqttConnection, NO_SUBSCRIBER, SUCCESS, isRefusal } from "./mqtt.js";

const STALLED_S = 2;
const HEARTBEAT_S = 4; // the pole sends one a second
const GIVE_UP_S = 8; // on a connection that answers nothing
const RETRY_S = 1.5;
const MAX_UNANSWERED = 10; // old samples are of no use, so none is queued
const STATE_S = 60; // a full pole repeats a phone's state seldom
const SLOW_S = 2; // between messages, while the pole is full or there is no motion to send

export class Link {
  #connection = null;
  #subscribed = false;
  #everConnected = false;
  #slowed = false;
  #retryS = -Infinity;
  #watchedS = -Infinity; // when the pole last said that it was watching
  #state = null; // what the pole last said of this phone, and when
  #sentS = clockS() + SLOW_S;
  #askedS = 0; // since when the broker has owed an answer
  #answer = { code: null, sentS: -Infinity }; // to the newest batch that has one

  constructor(enrolment, { onAlert, onRefused }) {
    Object.assign(this, { enrolment, onAlert, onRefused });
  }

  /** Why the pole cannot alert this phone, or null. */
  get problem() {
    if (!this.#everConnected)
      return "The pole cannot be reached. Check the Wi-Fi, or ask whether its certificate is trusted.";
    if (!this.#subscribed) return "The connection to the pole is lost. Trying again.";
    if (clockS() - this.#answer.sentS > STALLED_S + (this.#slowed ? SLOW_S : 0)) return "The pole is not answering. Check the Wi-Fi.";
    if (this.#answer.code === NO_SUBSCRIBER) return "The pole is not running.";
    if (this.#answer.code !== SUCCESS) return "The pole refuses this phone's data. Ask for a new link.";
    if (clockS() - this.#watchedS >= HEARTBEAT_S) return "The pole is not watching. Tell its operator.";
    const { state, detail } = this.#standing;
    if (state === "full") return "The pole is full. It makes room once you walk, and announcements still reach you.";
    return ["bad_sensor", "refused"].includes(state) ? `The pole cannot use this phone's motion: ${detail}.` : null;
  }

  /** The pole has found this phone on camera. */
  get placed() {
    return this.#standing.state === "placed";
  }

  get #standing() {
    return this.#state && clockS() - this.#state.atS < STATE_S ? this.#state : {};
  }

  /** Call a few times a second. A hidden tab does not connect, since it would evict one that is being used. */
  tend() {
    if (this.#connection?.unanswered && clockS() - this.#askedS > GIVE_UP_S) this.close();
    if (!this.#connection && clockS() >= this.#retryS && !document.hidden) this.#connect();
    // With no motion to send, as in a hidden tab, the pole must still hear the phone to send it announcements.
    if (clockS() - this.#sentS > 2 * SLOW_S) this.#publish({ t: [clockS()] });
  }

  send(batch) {
    if (this.#standing.state === "full" && clockS() - this.#sentS < SLOW_S) this.#slowed = true;
    else this.#publish(batch).then(() => (this.#slowed = this.#standing.state === "full"));
  }

  async #publish(batch) {
    if (!this.#subscribed || this.#connection.unanswered >= MAX_UNANSWERED) return;
    const sentS = (this.#sentS = clockS());
    if (!this.#connection.unanswered) this.#askedS = sentS;
    const code = await this.#connection.publish(this.#topic("imu"), JSON.stringify(batch));
    this.#answer = { code, sentS };
    this.#askedS = clockS();
  }

  /** Resolves to whether the pole was told. */
  async leave() {
    const patience = new Promise((resolve) => setTimeout(resolve, 1000 * GIVE_UP_S));
    const code =
      this.#subscribed && (await Promise.race([this.#connection.publish(this.#topic("leave"), "{}"), patience]));
    this.close();
    return code === SUCCESS;
  }

  close() {
    this.#connection?.close();
    this.#connection = null;
    this.#subscribed = false;
    this.#state = null;
    this.#retryS = clockS() + RETRY_S * (0.5 + Math.random());
  }

  #topic(kind) {
    return `vitag/v1/${this.enrolment.pole}/${kind}/${this.enrolment.device}`;
  }

  async #connect() {
    const { device: username, password, ws: port } = this.enrolment;
    const heartbeat = `vitag/v1/${this.enrolment.pole}/heartbeat`;
    const onMessage = (topic, payload) => {
      if (topic === this.#topic("state")) this.#state = { ...JSON.parse(payload), atS: clockS() };
      else if (topic !== heartbeat) this.onAlert(payload);
      else if (JSON.parse(payload).watching) this.#watchedS = clockS();
    };
    const options = { username, password, onMessage, onClose: () => this.close() };
    const connection = (this.#connection = new MqttConnection(`wss://${location.hostname}:${port}/`, options));
    this.#askedS = clockS();
    let code = await connection.loggedIn;
    if (code === SUCCESS) code = await connection.subscribe(this.#topic("alert"));
    if (code < 0x80) code = await connection.subscribe(this.#topic("state"));
    if (code < 0x80) code = await connection.subscribe(heartbeat);
    if (isRefusal(code)) this.onRefused();
    else if (code < 0x80) this.#subscribed = this.#everConnected = true;
    else this.close();
  }
}

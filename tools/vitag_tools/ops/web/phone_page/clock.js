// The clock that stamps the samples, and so the one on which alerts expire. It never goes back.

const STEP_MS = 500;
let skippedMs = 0;

/** Seconds now, or at an event's `timeStamp`. */
export function clockS(timeStampMs = performance.now()) {
  // performance.now() stands still while a phone sleeps, which would let an old alert pass for fresh on waking.
  const behindMs = Date.now() - (performance.timeOrigin + performance.now() + skippedMs);
  if (behindMs > STEP_MS) skippedMs += behindMs;
  return (performance.timeOrigin + timeStampMs + skippedMs) / 1000;
}

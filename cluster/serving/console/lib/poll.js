const INTERVAL = 1500;

/** Resolves early if the signal aborts. */
export function sleep(milliseconds, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    setTimeout(wake, milliseconds);
    signal?.addEventListener("abort", wake);
  });
}

/** Call `read` until it returns false or the signal aborts. `done` gets each round's error, or null. */
export async function poll(read, signal, done = () => {}) {
  while (!signal?.aborted) {
    const began = performance.now();
    const outcome = await read().then((more) => ({ more, error: null }), (error) => ({ error }));
    if (signal?.aborted) return;
    done(outcome.error);
    if (outcome.more === false) return;
    // An answer that costs the gateway more is asked for less often, and a hidden tab asks for none.
    await sleep(Math.min(Math.max(INTERVAL, 3 * (performance.now() - began)), 4 * INTERVAL), signal);
    if (document.hidden) await new Promise((shown) => addEventListener("visibilitychange", shown, { once: true }));
  }
}

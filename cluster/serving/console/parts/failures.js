// The calls that failed in a run. A model can answer around one, and the run's status would hide that.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";

const LISTED = 5;

export function failedCalls(run) {
  const calls = causes(run.errors).filter(({ error }) => error.message !== run.error?.message);
  return calls.length > 0 && h("section.failed-calls", { "aria-label": "Failed calls" },
    h("h2", `${count(calls.length, "call")} failed, and the run went on`),
    calls.slice(0, LISTED).map(({ position, kind, name, path, error }) =>
      h("p.problem", { key: position }, h("strong", kind === "actor" ? path : `${name} in ${path}`), ": ", error.message)),
    calls.length > LISTED && h("p.muted", "Tick “With trouble” to see them all in the timeline."));
}

/** The failures where they arose, without the callers that only passed one up. Causes come first. */
function causes(failures) {
  const below = new Map(); // by position: the messages of the failures under that call
  return failures.filter(({ position, error: { message } }) => {
    for (let end = position.lastIndexOf("."); end > 0; end = position.lastIndexOf(".", end - 1)) {
      const above = position.slice(0, end);
      below.set(above, (below.get(above) ?? new Set()).add(message));
    }
    return ![...below.get(position) ?? []].some((each) => message.includes(each));
  });
}

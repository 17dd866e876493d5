// One run's pauses, as forms to answer them with.

import { answerPause, isOver } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { checkbox, problem, typed, value } from "./widgets.js";

// `yes` and `no` each hold a button's label, and what the card says once it is pressed.
const KINDS = new Map(Object.entries({
  approval: {
    title: "Approval",
    yes: ["Approve", "Approved"],
    no: ["Reject", "Rejected"],
    advice: "It runs only if you approve.",
  },
  question: {
    title: "Question",
    yes: ["Answer", "Answered"],
    no: ["Decline", "Declined"],
    advice: "Either way, your reply goes back to the actor that asked.",
  },
  error: {
    title: "Failed step",
    yes: ["Retry", "Retried"],
    no: ["Skip", "Skipped"],
    advice: "Try the step again, or go on without it.",
  },
  unknown_outcome: {
    title: "Unknown outcome",
    yes: ["Run again", "Sent again"],
    no: ["Fail it", "Failed"],
    advice: "A crash cut this short, and it may already have acted. Check before you run it again.",
  },
}));

export class Pauses {
  #entries = new Map();
  #onchange;

  constructor(onchange) {
    this.#onchange = onchange;
  }

  get size() {
    return this.#entries.size;
  }

  get waiting() {
    return [...this.#entries.values()].filter((entry) => !entry.outcome).length;
  }

  /** A card that a person has touched stays, so nothing typed is lost and no other card slides under a click. */
  update(run) {
    this.runId = run.id;
    for (const pause of run.pauses) if (!this.#entries.has(pause.id)) this.#entries.set(pause.id, { pause });
    // After one answer a run works for a while and lists no pauses, though its others still wait.
    if (run.status !== "paused" && !isOver(run)) return;
    const listed = new Set(run.pauses.map((pause) => pause.id));
    for (const [id, entry] of this.#entries) {
      if (listed.has(id)) continue;
      if (entry.touched) entry.outcome ??= "No longer waiting";
      else this.#entries.delete(id);
    }
  }

  cards() {
    return [...this.#entries.values()].map((entry) => this.#card(entry));
  }

  #card(entry) {
    const { pause, outcome } = entry;
    const kind = KINDS.get(pause.kind) ?? KINDS.get("question"); // an app can name kinds of its own
    const asks = kind === KINDS.get("question");
    const readonly = Boolean(outcome);
    // Not `disabled`, which would drop the focus. Not `submit`, or Enter in the note would approve.
    const button = (selector, approve, [label, done]) => h(selector, {
      type: "button",
      "aria-disabled": (readonly || entry.sending) && "true",
      onfocus: touch,
      onclick: (event) => this.#answer(entry, event.target.form, approve, done),
    }, label);
    const touch = () => (entry.touched = true);
    return h("form.pause", {
      key: pause.id,
      class: outcome && "settled",
      "aria-label": `${kind.title}: ${pause.name}`,
      onsubmit: (event) => event.preventDefault(),
    },
      h("div.title",
        h("span.tag.paused", kind.title),
        h("h2", pause.name),
        h("span.id.muted.grow", pause.path),
        h("strong.outcome", { role: "status" }, outcome)),
      pause.details !== null && value(pause.details),
      h("p.muted", kind.advice),
      asks && h("textarea", { name: "text", rows: 2, "aria-label": "Your answer", placeholder: "Your answer", readonly, onfocus: touch }),
      h("div.actions",
        asks && checkbox("JSON", { name: "json" }),
        pause.kind !== "error" &&
          h("input.grow", { name: "note", "aria-label": "Note", placeholder: "Note (optional)", autocomplete: "off", readonly, onfocus: touch }),
        button("button.primary", true, kind.yes),
        button("button", false, kind.no)),
      problem(entry.error));
  }

  async #answer(entry, form, approve, done) {
    if (entry.outcome || entry.sending) return;
    Object.assign(entry, { touched: true, sending: true, error: null });
    this.#onchange();
    try {
      const { note, text } = form.elements;
      const reply = text?.value ? typed(form) : null;
      await answerPause(this.runId, { pause_id: entry.pause.id, approve, note: note?.value, value: reply });
      entry.outcome = done;
    } catch (error) {
      entry.error = error;
    }
    entry.sending = false;
    this.#onchange();
  }
}

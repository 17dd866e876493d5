// One run's pauses, as forms to answer them with.

import { answerPause, isOver } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { Arguments } from "./arguments.js";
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
  replay_error: {
    title: "Code changed",
    yes: ["Replay", "Replayed"],
    no: ["Fail the run", "Failed"],
    advice: "The code no longer matches what this run has done. Restore the code and replay the run, or fail it for good.",
  },
}));

export class Pauses {
  #cards = new Map(); // by the pause's id
  #onchange;

  constructor(onchange) {
    this.#onchange = onchange;
  }

  get waiting() {
    return [...this.#cards.values()].some((card) => card.waiting);
  }

  /** Returns the cards that are new. It takes no card away, or the next would slide into its place. */
  update(run) {
    const added = run.pauses.filter((pause) => !this.#cards.has(pause.id))
      .map((pause) => new Card(run.id, pause, this.#onchange));
    for (const card of added) this.#cards.set(card.pause.id, card);
    // After one answer a run works for a while and lists no pauses, though its others still wait.
    if (run.status === "paused" || isOver(run)) {
      const listed = new Set(run.pauses.map((pause) => pause.id));
      for (const [id, card] of this.#cards) {
        card.withdrawn = !listed.has(id);
        card.remark = run.status === "cancelled" && run.error?.message; // it names the tools that were at work
      }
    }
    return added;
  }

  /** For cards that a person has cleared away. Should one's pause be listed again, it gets a new card. */
  forget(cards) {
    for (const card of cards) this.#cards.delete(card.pause.id);
  }

  runDeleted() {
    for (const card of this.#cards.values()) card.withdrawn = true;
  }

  draw() {
    return [...this.#cards.values()].map((card) => card.draw());
  }
}

/** It answers only the pause that it was made for, and has the same size whatever becomes of that pause. */
class Card {
  /** The run no longer waits for this pause. */
  withdrawn = false;
  remark;
  #runId;
  #onchange;
  #answered; // what the person did here, such as "Approved"
  #sending = false;
  #error;
  #arguments;

  constructor(runId, pause, onchange) {
    this.#runId = runId;
    this.pause = pause;
    this.#onchange = onchange;
    if (pause.takes !== "arguments") return;
    this.#arguments = new Arguments(pause.details, () => {
      this.#error = null; // it was about another text
      onchange();
    });
  }

  get waiting() {
    return !this.#answered && !this.withdrawn;
  }

  get #takesValue() {
    return this.pause.takes === "value";
  }

  /** An app can name kinds of its own. */
  get #kind() {
    return KINDS.get(this.pause.kind) ?? KINDS.get(this.#takesValue ? "question" : "approval");
  }

  /** Other kinds may take a reply too, but yes or no is a whole answer to them. */
  get #needsValue() {
    return this.#takesValue && this.#kind === KINDS.get("question");
  }

  draw() {
    const { pause } = this;
    const [asks, kind] = [this.#takesValue, this.#kind];
    const readonly = !this.waiting;
    const locked = readonly || this.#sending;
    // An edit that was never sent must not look like the call that ran.
    if (this.withdrawn && !this.#answered && !this.#sending) this.#arguments?.discard();
    const remark = this.remark || (this.waiting && this.#arguments?.editing && `${kind.yes[0]} sends the arguments as you have edited them.`);
    // Not `disabled`, which would drop the focus. Not `submit`, or Enter in the note would approve.
    const button = (selector, approve, [label, done]) => h(selector, {
      type: "button",
      "aria-disabled": locked && "true",
      onclick: (event) => this.#answer(event.target.form, approve, done),
    }, label);
    return h("form.pause", {
      key: pause.id,
      class: readonly && "readonly",
      "aria-label": `${kind.title}: ${pause.name}`,
      onsubmit: (event) => event.preventDefault(),
    },
      h("div.title",
        h("span.tag.paused", kind.title),
        h("h2", pause.name),
        h("span.id.muted.grow", pause.path),
        h("strong.outcome", { role: "status" }, this.#answered ?? (this.withdrawn && "No longer waiting"))),
      this.#arguments?.draw(locked) ?? (pause.details !== null && value(pause.details)),
      asks && h("textarea", {
        name: "text",
        rows: 2,
        "aria-label": "Your answer",
        placeholder: this.#needsValue ? "Your answer" : "Your answer (optional)",
        readonly,
      }),
      h("div.advice",
        h("p.muted", kind.advice),
        problem(this.#error) || (remark && h("p.remark", remark))),
      h("div.actions",
        asks && checkbox("JSON", { name: "json" }),
        pause.kind !== "error" &&
          h("input.grow", { name: "note", "aria-label": "Note", placeholder: "Note (optional)", autocomplete: "off", readonly }),
        this.#arguments?.button(locked),
        button("button.primary.guarded", true, kind.yes),
        button("button.guarded", false, kind.no)));
  }

  async #answer(form, approve, done) {
    if (!this.waiting || this.#sending) return;
    this.#sending = true;
    this.#error = null;
    this.#onchange();
    try {
      const value = this.#takesValue ? replyIn(form) : undefined;
      if (this.#needsValue && approve && value === undefined) throw new Error("The answer is empty. Write one, or decline.");
      const changes = approve ? this.#arguments?.changes() : undefined;
      const note = form.elements.note?.value;
      await answerPause(this.#runId, { pause_id: this.pause.id, approve, note, value, arguments: changes });
      this.#answered = changes ? `${done} as edited` : done;
      if (!changes) this.#arguments?.discard();
    } catch (error) {
      this.#error = error;
    }
    this.#sending = false;
    this.#onchange();
  }
}

/** What a person wrote, or undefined if that says nothing. JSON's 0, false and [] are real answers. */
function replyIn(form) {
  const reply = form.elements.text.value.trim() && typed(form);
  return reply === null || (typeof reply === "string" && !reply.trim()) ? undefined : reply;
}

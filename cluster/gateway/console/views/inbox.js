// Every pause that waits for a person. New ones join at the end, so nothing moves under a click.

import { get, getRun, isOver } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { count, moment } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { Pauses } from "../parts/pauses.js";
import { cancelButton, empty, loading, problem, runLink, sessionLink, status, trouble } from "../parts/widgets.js";

const LISTED = 1000;
/** Each run on show costs a request, so they are taken this many at a time. */
const BATCH = 20;

export function inbox(element, _, signal) {
  const entries = new Map();
  let page, error;

  async function refresh(entry) {
    try {
      entry.run = await getRun(entry.run.id, { tree: false });
      entry.error = null;
    } catch (failed) {
      if (failed.outage) throw failed;
      if (failed.status === 404) return entries.delete(entry.run.id);
      return (entry.error = failed); // one run's trouble must not hide the others
    }
    entry.pauses.update(entry.run);
    if (!entry.pauses.size) entries.delete(entry.run.id);
  }

  async function read() {
    const fresh = await get("runs", { status: "paused", limit: LISTED });
    const listed = new Map(fresh.items.map((run) => [run.id, run]));
    const changed = [...entries.values()].filter(({ run, pauses, error }) =>
      listed.has(run.id) ? listed.get(run.id).updated !== run.updated || error || !pauses.size : !isOver(run));
    const room = BATCH - [...entries.values()].filter(({ pauses }) => pauses.waiting).length;
    const added = fresh.items.filter((run) => !entries.has(run.id)).reverse().slice(0, Math.max(room, 0))
      .map((run) => ({ run, pauses: new Pauses(draw) }));
    for (const entry of added) entries.set(entry.run.id, entry);
    await Promise.all([...changed, ...added].map(refresh));
    page = fresh;
  }

  const settled = () => [...entries.values()].filter(({ pauses }) => pauses.size && !pauses.waiting);

  function clear() {
    for (const { run } of settled()) entries.delete(run.id);
    draw();
  }

  function group(entry) {
    const { run, pauses } = entry;
    const cancelled = (failed) => {
      entry.refused = failed;
      draw();
    };
    return h("section.paused-run", { key: run.id, "aria-label": `Run ${run.id}` },
      h("div.title",
        h("span.muted.grow", "Run ", runLink(run.id), " in session ", sessionLink(run.session_id), ` · ${moment(run.created)}`),
        run.status !== "paused" && status(run.status),
        !isOver(run) && cancelButton(run.id, cancelled)),
      problem(entry.refused ?? entry.error),
      pauses.cards());
  }

  function draw() {
    const unseen = page?.items.filter((run) => !entries.has(run.id)).length;
    render(element,
      h("div.title",
        h("h1", "Inbox"),
        h("span.muted.grow", page?.items.length > 0 && `${page.next ? "Over " : ""}${count(page.items.length, "paused run")}`),
        h("button", { onclick: clear, "aria-disabled": !settled().length && "true" }, "Clear answered")),
      trouble(error),
      !page ? !trouble(error) && loading() : [
        [...entries.values()].filter(({ pauses, error }) => pauses.size || error).map(group),
        unseen > 0 && h("p.empty", `${count(unseen, "more run")} will follow as you answer these.`),
        !entries.size && !unseen && empty("Nothing is waiting", "Approvals, questions and failed steps appear here when a run pauses."),
      ]);
  }

  draw();
  poll(read, signal, (failed) => {
    error = failed;
    draw();
  });
}

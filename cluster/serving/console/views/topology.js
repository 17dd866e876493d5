// The live graph, with the cluster's totals and the chosen actor's figures.

import { get } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { duration, number, rate } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { href } from "../lib/route.js";
import { Graph, nodesOf } from "../parts/graph.js";
import { empty, facts, loading, problem } from "../parts/widgets.js";

const KEPT_RATES = 40;
/** Readings further apart than this many seconds say nothing of the present. */
const STALE = 30;

export function topology(element, _, signal) {
  const graph = new Graph(draw);
  let reading, error;

  function draw() {
    if (error?.status === 403 && !reading) return render(element, forbidden(error));
    render(element,
      h("h1.unseen", "Topology"),
      error?.status > 0 && problem(error),
      !reading ? !error?.status && loading() : [
        totals(reading),
        h("div.split",
          h("section.panel", h("div.toolbar", graph.controls("Find an actor", "With failures")), graph.element),
          h("aside.panel", { "aria-label": "Actor", tabindex: 0 }, graph.active && details(graph.active))),
      ]);
  }

  draw();
  poll(async () => {
    const view = await get("actors");
    if (view.time === reading?.time) return; // the gateway shares each reading for a second
    reading = read(view, reading);
    graph.show(reading.roots);
  }, signal, (failed) => {
    error = failed;
    draw();
  });
}

/** The actors as a tree, each with its `rate` since the last reading, and the `total` of all from it down. */
function read(view, last) {
  const seconds = view.time - last?.time;
  const actors = new Map();
  const roots = [];
  for (const actor of view.actors) {
    const before = seconds > 0 && seconds < STALE ? last.actors.get(actor.path) : null;
    // A count falls when a host goes, and then what was done meanwhile is unknown.
    const rate = before && actor.messages >= before.messages ? (actor.messages - before.messages) / seconds : null;
    const rates = [...(before?.rates ?? []), rate].filter((each) => each !== null).slice(-KEPT_RATES);
    const names = actor.path.split("/");
    const node = { ...actor, id: actor.path, name: names.pop(), rate, rates, children: [] };
    actors.set(actor.path, node);
    (actors.get(names.join("/"))?.children ?? roots).push(node);
  }
  for (const actor of [...actors.values()].reverse()) {
    const { rate, waiting, working, errors } = actor;
    actor.total = { actors: 1, rate, waiting, working, errors };
    for (const { total } of actor.children) for (const name in total) if (total[name]) actor.total[name] += total[name];
  }
  return { time: view.time, actors, roots };
}

function totals({ actors, roots }) {
  const sum = (name) => roots.reduce((total, root) => total + root.total[name], 0);
  return facts({
    Actors: number(roots[0].total.actors),
    Nodes: number(new Set([...actors.values()].flatMap(nodesOf)).size),
    Messages: rate(roots[0].total.rate === null ? null : sum("rate")),
    Working: number(sum("working")),
    Waiting: number(sum("waiting")),
    Failed: number(sum("errors")),
  }, "dl.totals");
}

function details({ node: actor, open }) {
  const hidden = !open && actor.total.actors - 1;
  return [
    h("h2", actor.name),
    h("p.muted", actor.kind),
    actor.description && h("p", actor.description),
    actor.kind !== "state" && [
      h("h3", "Messages a second"),
      sparkline(actor.rates),
      facts({
        Path: h("span.id", actor.path),
        Rate: rate(actor.rate),
        Working: number(actor.working),
        "Waiting in its mailbox": number(actor.waiting),
        Messages: number(actor.messages),
        Failed: number(actor.errors),
        "Mean time": duration(actor.seconds / actor.messages),
        "Mean wait": duration(actor.wait_seconds / actor.messages),
      }),
    ],
    hidden > 0 && h("p.muted", `These figures are its own. Its card adds those of the ${number(hidden)} folded in it.`),
    h("h3", "Runs on"),
    actor.places.length === 0 && h("p.muted", "No host at the moment."),
    actor.places.map(({ node_id, pid }) =>
      h("p.id", { title: node_id }, `node ${node_id.slice(0, 12)} · pid ${pid}`)),
  ];
}

function sparkline(rates) {
  const most = Math.max(...rates, 1);
  const line = rates.map((each, index) => `${index} ${1 - each / most}`).join("L");
  const last = Math.max(rates.length - 1, 1);
  return h("svg.sparkline", { viewBox: `0 -0.1 ${last} 1.1`, preserveAspectRatio: "none", "aria-hidden": "true" },
    rates.length > 1 && [h("path.area", { d: `M0 1L${line}V1Z` }), h("path", { d: `M${line}` })]);
}

const forbidden = (error) =>
  empty("The topology is for operators", error.message, h("br"), "A tenant's key still has its own ",
    h("a", { href: href("runs") }, "runs"), ", ", h("a", { href: href("inbox") }, "inbox"), " and ",
    h("a", { href: href("chat") }, "chat"), ".");

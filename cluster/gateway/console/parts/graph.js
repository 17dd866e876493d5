// The actors as cards, with each parent to the left of its members.

import { h } from "../lib/dom.js";
import { count, number, rate, short } from "../lib/format.js";
import { Tree } from "./tree.js";

// In pixels.
const CARD = { width: 216, height: 56 };
const COLUMN = CARD.width + 72;
const LINE = CARD.height + 10;
const BEND = 12;

export const nodesOf = (actor) => [...new Set(actor.places.map((place) => place.node_id))];

export class Graph extends Tree {
  constructor(onchange) {
    super("div.graph", "Actors", 32, onchange);
  }

  matches(actor, words) {
    const names = [words.includes("/") ? actor.path : actor.name, actor.kind].map((name) => name.toLowerCase());
    return names.some((name) => name.includes(words)) || (words.length >= 6 && nodesOf(actor).some((node) => node.startsWith(words)));
  }

  isTroubled(actor) {
    return actor.errors > 0;
  }

  layOut() {
    const ends = this.rows.filter((row) => !row.open);
    ends.forEach((row, line) => (row.y = line * LINE));
    for (const row of this.rows.toReversed()) if (row.open) row.y = (row.below[0].y + row.below.at(-1).y) / 2;
    const depth = this.rows.reduce((most, row) => Math.max(most, row.depth), 0);
    this.size = { "--width": `${depth * COLUMN + CARD.width}px`, "--height": `${(ends.length - 1) * LINE + CARD.height}px` };
    const members = this.rows.filter((row) => row.parent);
    this.edges = members.map(edge).join("");
    this.busyEdges = members.filter((row) => isBusy(row.node.total)).map(edge).join("");
  }

  picture(rows) {
    return h("div.canvas", { ...this.size, "--card-width": `${CARD.width}px`, "--card-height": `${CARD.height}px` },
      h("svg", { "aria-hidden": "true" }, h("path", { d: this.edges }), h("path.busy", { d: this.busyEdges })),
      rows.map((row) => this.#card(row)));
  }

  /** A folded card counts for all that it hides. */
  #card(row) {
    const actor = row.node;
    const counts = row.open ? actor : actor.total;
    const nodes = nodesOf(actor);
    const where = nodes.length > 1 ? count(nodes.length, "node") : nodes[0]?.slice(0, 6);
    return h("div.actor", { ...this.item(row), class: isBusy(counts) && "busy", "--x": `${row.depth * COLUMN}px` },
      h("div", h("strong.grow", { title: actor.path }, actor.name), actor.kind !== "state" && h("span.rate", rate(counts.rate))),
      h("div.muted",
        h("span.grow", [actor.kind.split(",")[0], where].filter(Boolean).join(" · ")),
        counts.waiting > 0 && h("span.tag.paused", `${short(counts.waiting)} waiting`),
        counts.errors > 0 && h("span.tag.failed", `${short(counts.errors)} failed`)),
      this.handle(row, row.open ? "−" : `+${number(actor.total.actors - 1)}`));
  }
}

const isBusy = (counts) => counts.rate > 0 || counts.working > 0;

function edge(row) {
  const start = row.parent.depth * COLUMN + CARD.width;
  const trunk = row.depth * COLUMN - 2 * BEND;
  const [from, to] = [row.parent.y + CARD.height / 2, row.y + CARD.height / 2];
  const turn = Math.sign(to - from) * BEND;
  return `M${start} ${from}H${trunk - BEND}q${BEND} 0 ${BEND} ${turn}V${to - turn}q0 ${turn} ${BEND} ${turn}h${BEND}`;
}

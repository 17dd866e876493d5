// The actors as cards, with each parent to the left of its members.

import { h } from "../lib/dom.js";
import { count, number, rate, short } from "../lib/format.js";
import { Tree } from "./tree.js";

// In pixels.
const CARD = { narrowest: 176, widest: 232, height: 56 };
const GAP = 52;
const LINE = CARD.height + 10;
const BEND = 10;
const MARGIN = 20;

export const nodesOf = (actor) => [...new Set(actor.places.map((place) => place.node_id))];

export class Graph extends Tree {
  parents = []; // the open rows, members first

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
    ends.forEach((row, line) => (row.y = row.home = line * LINE));
    this.parents = this.rows.filter((row) => row.open).reverse();
    for (const row of this.parents) row.home = (row.below[0].home + row.below.at(-1).home) / 2;
    this.columns = this.rows.reduce((most, row) => Math.max(most, row.depth), 0) + 1;
    this.height = (ends.length - 1) * LINE + CARD.height;
  }

  /** A parent slides along its members to stay in sight, or a long column of them would have no head. */
  slide(top, bottom) {
    for (const row of this.parents) {
      const inSight = clamp(row.home, top, bottom - CARD.height - 2 * MARGIN);
      row.y = clamp(inSight, row.below[0].y, row.below.at(-1).y);
    }
  }

  picture(rows) {
    const width = clamp(Math.floor((this.element.clientWidth - MARGIN) / this.columns) - GAP, CARD.narrowest, CARD.widest);
    const column = width + GAP;
    const size = { "--width": `${this.columns * column - GAP}px`, "--height": `${this.height}px` };
    // The lines to a parent's first and last members make the trunk that the others branch from.
    const joined = new Set(rows.flatMap((row) => [row, row.below[0], row.below.at(-1)]).filter((row) => row?.parent));
    const edges = (wanted) => ({ d: [...joined].filter(wanted).map((row) => edge(row, column)).join("") });
    return h("div.canvas", { ...size, "--card-width": `${width}px`, "--card-height": `${CARD.height}px` },
      h("svg", { "aria-hidden": "true" }, h("path", edges(Boolean)), h("path.busy", edges((row) => isBusy(row.node.total)))),
      rows.map((row) => this.#card(row, column)));
  }

  /** A folded card counts for all that it hides. */
  #card(row, column) {
    const actor = row.node;
    const counts = row.open ? actor : actor.total;
    const nodes = nodesOf(actor);
    const where = nodes.length > 1 ? count(nodes.length, "node") : nodes[0]?.slice(0, 6);
    return h("div.actor", { ...this.item(row), class: isBusy(counts) && "busy", "--x": `${row.depth * column}px` },
      h("div", h("strong.grow", { title: actor.path }, actor.name), actor.kind !== "state" && counts.rate !== null && h("span.rate", rate(counts.rate))),
      h("div.muted",
        h("span.grow", [actor.kind.split(",")[0], where].filter(Boolean).join(" · ")),
        counts.waiting > 0 && h("span.tag.paused", `${short(counts.waiting)} waiting`),
        counts.errors > 0 && h("span.tag.failed", `${short(counts.errors)} failed`)),
      this.handle(row, row.open ? "−" : `+${number(actor.total.actors - 1)}`));
  }
}

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const isBusy = (counts) => counts.rate > 0 || counts.working > 0;

function edge(row, column) {
  const start = row.depth * column - GAP;
  const trunk = row.depth * column - 2 * BEND;
  const [from, to] = [row.parent.y + CARD.height / 2, row.y + CARD.height / 2];
  const turn = clamp((to - from) / 2, -BEND, BEND);
  return `M${start} ${from}H${trunk - BEND}q${BEND} 0 ${BEND} ${turn}V${to - turn}q0 ${turn} ${BEND} ${turn}h${BEND}`;
}

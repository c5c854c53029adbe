// The fleet: a square for each node, in a row for its pool and a column for its zone.
// Squares are kept from one refresh to the next, so that only those that change are touched.

import { byId, counted, element, fill, money, number, percent, share } from "./dom.js";
import { matches } from "./search.js";

const NO_ZONE = "launching";
/** In a larger fleet the squares are left out of the tab order, and the search box reaches them. */
const MOST_TAB_STOPS = 200;

function state(node) {
  if (node.health === "faulty") return "faulty";
  if (node.departure || ["Draining", "Rebooting", "Terminating"].includes(node.phase)) return "leaving";
  if (node.phase !== "Running") return "starting";
  return node.outdated && node.health === "healthy" ? "outdated" : node.health;
}

const named = (...classes) => Object.fromEntries(classes.map((it) => [it, it]));
const byUse = (resource) => ({
  legend: { "under-25": "under 25%", "under-50": "25 to 50%", "under-75": "50 to 75%", "over-75": "75% or more", unknown: "not joined" },
  of: (node) => ["under-25", "under-50", "under-75", "over-75"][Math.min(3, Math.floor(share(node[resource]) * 4))] ?? "unknown",
});
const COLOURINGS = {
  state: { legend: named("healthy", "outdated", "starting", "leaving", "faulty", "unknown"), of: state },
  capacity: { legend: named("spot", "on-demand", "reserved"), of: (node) => node.capacityType },
  cpu: byUse("cpu"),
  memory: byUse("memory"),
};

let squares = new Map();
let layout = null;
let cells = new Map();

export function drawMap({ nodes, pools }) {
  const zones = [...new Set(nodes.map((node) => node.zone).filter(Boolean))].sort();
  if (nodes.some((node) => !node.zone)) zones.push(NO_ZONE);
  const focused = byId("map").contains(document.activeElement) ? document.activeElement : null;
  drawGrid(pools, zones);
  const size = nodes.length <= 60 ? 24 : nodes.length <= 500 ? 15 : nodes.length <= 1500 ? 10 : 7;
  byId("map").style.setProperty("--size", `${size}px`);
  byId("map").style.setProperty("--gap", `${Math.round(size / 5)}px`);

  const colouring = COLOURINGS[byId("colouring").value];
  const members = new Map([...cells.values()].flatMap((row) => [...row.zones.values()]).map((cell) => [cell, []]));
  const counts = new Map();
  const kept = new Map();
  for (const node of nodes) {
    const colour = colouring.of(node);
    counts.set(colour, (counts.get(colour) ?? 0) + 1);
    kept.set(node.claim, square(node, colour, nodes.length <= MOST_TAB_STOPS));
    members.get(cells.get(node.pool).zones.get(node.zone ?? NO_ZONE)).push(kept.get(node.claim));
  }
  squares = kept;
  for (const [cell, wanted] of members) {
    const old = cell.children;
    if (old.length !== wanted.length || wanted.some((it, at) => it !== old[at])) cell.replaceChildren(...wanted);
  }
  focused?.focus({ preventScroll: true });
  const entry = ([colour, label]) => element("span", "", element("i", colour), `${number(counts.get(colour) ?? 0)} ${label}`);
  fill("legend", Object.entries(colouring.legend).map(entry));
}

function square(node, colour, tabStop) {
  const made = squares.get(node.claim) ?? element("button");
  const title = [
    node.name,
    `${node.instanceType ?? "no instance yet"}, ${node.capacityType}, ${money(node.pricePerHour)} an hour`,
    `${state(node)}, ${counted(node.pods, "pod")}, ${percent(share(node.cpu))} of CPU requested`,
  ].join("\n");
  const wanted = { class: matches(node) ? colour : `${colour} missed`, title, "data-node": node.name, tabindex: tabStop ? "0" : "-1" };
  for (const [name, value] of Object.entries(wanted)) {
    if (made.getAttribute(name) !== value) made.setAttribute(name, value);
  }
  return made;
}

function drawGrid(pools, zones) {
  const wanted = JSON.stringify([pools.map((pool) => pool.name), zones]);
  if (wanted !== layout) {
    layout = wanted;
    const row = () => ({ heading: element("th"), zones: new Map(zones.map((zone) => [zone, element("div", "nodes")])) });
    cells = new Map(pools.map((pool) => [pool.name, row()]));
    const headings = [pools.length ? "Pool" : "There is no NodePool.", ...zones].map((it) => element("th", "faint", it));
    const rows = [...cells.values()].map((it) => element("tr", "", it.heading, ...[...it.zones].map(([zone, cell]) => element("td", "", element("div", "zone faint", zone), cell))));
    byId("map").replaceChildren(element("thead", "", element("tr", "", ...headings)), element("tbody", "", ...rows));
  }
  for (const pool of pools) {
    cells.get(pool.name).heading.replaceChildren(
      element("div", pool.ready ? "" : "alarming", pool.ready ? pool.name : `${pool.name} (not ready)`),
      element("div", "faint", `${counted(pool.nodes, "node")} · ${money(pool.costPerHour)}/h`),
      ...pool.targets.map((it) => element("div", "faint", it)),
    );
  }
}

// Asks the coordinator for its view every few seconds, and says so when that view is stale.

import { drawChart } from "./chart.js";
import { buttonOf, byId, clock, span } from "./dom.js";
import { drawMap } from "./map.js";
import * as panels from "./panels.js";
import { drawResults, matches, search } from "./search.js";

const REFRESH_MS = 3000;
const SLOWEST_REFRESH_MS = 10000;
const DISTANCE_MS = 60000;
/** Typing is not held up by drawing thousands of squares after each key. */
const PAUSE_MS = 250;
const TIMEOUT_MS = 10000;
/** A coordinator plans at least every 10 s unless it has lost sight of the cluster. */
const STALE_MS = 60000;

let overview = null;
/** The node whose details are open, and the part of the page that it was chosen in. */
let [chosen, origin] = [null, null];
let [pendingSearch, nextRefresh, overdue] = [null, null, null];

async function ask(path, timeout = TIMEOUT_MS) {
  const response = await fetch(`api/v1/${path}`, { signal: AbortSignal.timeout(timeout) });
  if (!response.ok) throw new Error((await response.text()).trim());
  return { body: await response.json(), date: response.headers.get("date") };
}

function draw() {
  if (!overview) return;
  const [{ cluster, status }, nameOf] = [overview, panels.nodeNames(overview)];
  byId("cluster").textContent = cluster;
  byId("updated").textContent = `As of ${clock(status.at)}`;
  drawChart(overview.costs);
  drawMap(status);
  drawResults(status);
  panels.drawFigures(status);
  panels.drawProblems(status);
  panels.drawPending(overview);
  panels.drawRollouts(status);
  panels.drawInterruptions(status, nameOf);
  panels.drawBill(overview.bill);
  panels.drawGpus(status);
  panels.drawDecisions(overview, nameOf);
}

function warn(message) {
  byId("trouble").hidden = !message;
  byId("trouble").textContent = message;
  document.body.classList.toggle("stale", Boolean(message));
  document.title = `${message ? "Out of date · " : ""}${overview?.cluster ?? "drover"}`;
}

function warnOfSilence(why) {
  const since = overview ? ` since ${clock(overview.status.at)}` : "";
  warn(`Out of date${since}: ${why}. The coordinator may be down, or “drover dashboard” may have stopped.`);
}

async function explain() {
  const name = chosen;
  if (name === null) return;
  const only = (summary) => ({ name, summary, sections: [] });
  const answer = await ask(`nodes/${encodeURIComponent(name)}`).then(
    ({ body }) => body ?? only("There is no such node, and none that is still remembered."),
    (error) => only(`The coordinator did not answer: ${error.message}`),
  );
  if (chosen === name) panels.drawAnswer(answer);
}

function choose(name) {
  const last = chosen;
  chosen = name;
  byId("details").hidden = name === null;
  if (name !== null) {
    if (last === null) origin = document.activeElement.closest("[id]");
    panels.drawAnswer({ name, summary: "…", sections: [] });
    byId("close").focus();
    explain();
  } else if (last !== null) {
    ((origin && buttonOf(last, origin)) ?? byId("search")).focus();
  }
  writeLink();
}

/** The address holds the search and the open node, so that it can be shared. */
function writeLink() {
  const parts = Object.entries({ q: byId("search").value.trim(), node: chosen }).filter(([, value]) => value);
  history.replaceState(null, "", parts.length ? `#${new URLSearchParams(parts)}` : location.pathname);
}

function readLink() {
  const parts = new URLSearchParams(location.hash.slice(1));
  byId("search").value = parts.get("q") ?? "";
  choose(parts.get("node"));
  search(ask).then(draw);
}

async function refresh() {
  const began = performance.now();
  try {
    if (!overview || !document.hidden) {
      const { body, date } = await ask("overview");
      overview = body;
      const outdated = new Set(body.outdated);
      for (const node of body.status.nodes) node.outdated = outdated.has(node.claim);
      draw();
      const stale = Date.parse(date) - Date.parse(body.status.at) > STALE_MS;
      warn(stale ? `The coordinator has not planned for ${span(body.status.at, date)}. Check its log.` : "");
      // This also covers a tab that is hidden, and so asks nothing.
      clearTimeout(overdue);
      overdue = setTimeout(() => warnOfSilence("there has been no answer"), SLOWEST_REFRESH_MS + TIMEOUT_MS / 2);
      explain();
      if (byId("search").value) search(ask).then(draw);
    }
  } catch (error) {
    clearTimeout(overdue);
    warnOfSilence(error.message);
  }
  // A large fleet or a slow link is asked less often.
  clearTimeout(nextRefresh);
  nextRefresh = setTimeout(refresh, Math.min(SLOWEST_REFRESH_MS, Math.max(REFRESH_MS, 4 * (performance.now() - began))));
}

async function refreshDistance() {
  const reply = overview && !document.hidden ? await ask("distance", DISTANCE_MS).catch(() => null) : null;
  if (reply?.body) panels.drawDistance(reply.body);
  setTimeout(refreshDistance, reply?.body ? DISTANCE_MS : REFRESH_MS);
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.node) choose(target.dataset.node);
});
document.addEventListener("keydown", async ({ key, target }) => {
  if (key === "Escape") choose(null);
  if (key === "Enter" && target.id === "search") {
    clearTimeout(pendingSearch);
    await search(ask);
    draw();
    choose(overview?.status.nodes.find(matches)?.name ?? null);
  }
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
byId("close").addEventListener("click", () => choose(null));
for (const id of ["colouring", "warnings", "period"]) byId(id).addEventListener("input", draw);
byId("search").addEventListener("input", () => {
  clearTimeout(pendingSearch);
  pendingSearch = setTimeout(() => search(ask).then(draw).then(writeLink), PAUSE_MS);
});
window.addEventListener("resize", () => overview && drawChart(overview.costs));
window.addEventListener("hashchange", readLink);
readLink();
refresh().then(refreshDistance);

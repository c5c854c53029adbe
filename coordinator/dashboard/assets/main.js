// Asks the coordinator for its view every few seconds, and says so when that view is stale.

import { drawChart } from "./chart.js";
import { byId, clock, span } from "./dom.js";
import { drawMap, matches } from "./map.js";
import * as panels from "./panels.js";

const REFRESH_MS = 3000;
/** Typing is not held up by drawing thousands of squares after each key. */
const PAUSE_MS = 250;
const TIMEOUT_MS = 30000;
/** A coordinator plans at least every 10 s unless it has lost sight of the cluster. */
const STALE_MS = 60000;

let overview = null;
let chosen = null;
let pendingDraw = null;

async function ask(path) {
  const response = await fetch(`api/v1/${path}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error((await response.text()).trim());
  return { body: await response.json(), date: response.headers.get("date") };
}

function draw() {
  if (!overview) return;
  const { cluster, status } = overview;
  document.title = `${cluster} · drover`;
  byId("cluster").textContent = cluster;
  byId("updated").textContent = `As of ${clock(status.at)}`;
  drawChart(overview.costs);
  drawMap(status);
  panels.drawFigures(status);
  panels.drawProblems(overview);
  panels.drawRollouts(status);
  panels.drawInterruptions(status);
  panels.drawGpus(status);
  panels.drawDecisions(overview);
}

function drawSoon() {
  clearTimeout(pendingDraw);
  pendingDraw = setTimeout(draw, PAUSE_MS);
}

function warn(message) {
  byId("trouble").hidden = !message;
  byId("trouble").textContent = message;
}

async function explain(name) {
  chosen = name;
  byId("details").hidden = name === null;
  if (name === null) return;
  const only = (summary) => ({ name, summary, sections: [] });
  const answer = await ask(`nodes/${encodeURIComponent(name)}`).then(
    ({ body }) => body ?? only("It is gone."),
    (error) => only(`The coordinator did not answer: ${error.message}`),
  );
  if (chosen === name) panels.drawAnswer(answer);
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
      await explain(chosen);
    }
  } catch (error) {
    warn(`Out of date, and trying again: ${error.message}. Is “drover dashboard” still running?`);
  }
  // A large fleet or a slow link is asked less often.
  setTimeout(refresh, Math.max(REFRESH_MS, 4 * (performance.now() - began)));
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.node) explain(target.dataset.node);
});
document.addEventListener("keydown", ({ key, target }) => {
  if (key === "Escape") explain(null);
  if (key === "Enter" && target.id === "search") explain(overview?.status.nodes.find(matches)?.name ?? null);
});
byId("close").addEventListener("click", () => explain(null));
for (const id of ["colouring", "warnings"]) byId(id).addEventListener("input", draw);
byId("search").addEventListener("input", drawSoon);
window.addEventListener("resize", drawSoon);
refresh();

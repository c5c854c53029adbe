// The search box and its results. The coordinator searches, since only it knows the pods.

import { byId, counted, element, fill, nodeLink, number } from "./dom.js";

const MOST_RESULTS = 12;

/** The claims that match, or null with no search. */
let found = null;
let mistake;

export const matches = (node) => found === null || found.has(node.claim);

export async function search(ask) {
  const query = byId("search").value.trim();
  const failed = (error) => ({ body: { claims: [], mistake: `the search failed: ${error.message}` } });
  // The space keeps a query of dots from being taken for a part of the path.
  const reply = query ? await ask(`search/${encodeURIComponent(` ${query}`)}`).catch(failed) : null;
  if (query === byId("search").value.trim()) [found, mistake] = [reply && new Set(reply.body.claims), reply?.body.mistake];
}

export function drawResults({ nodes }) {
  const all = found ? nodes.filter(matches) : [];
  const summary = mistake ?? (all.length ? `${counted(all.length, "node")} found` : "None of drover's nodes matches.");
  byId("found").textContent = found ? summary : "";
  const more = all.length > MOST_RESULTS ? [element("span", "faint", `and ${number(all.length - MOST_RESULTS)} more`)] : [];
  fill("results", [...all.slice(0, MOST_RESULTS).map((node) => nodeLink(node.name)), ...more]);
}

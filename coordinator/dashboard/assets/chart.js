// Cost over time, with spot stacked on on-demand.

import { byId, clock, element, money } from "./dom.js";

const MARGIN = { left: 56, top: 8, bottom: 20, newest: 8 };

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** The least round number that is at least `value`, and whose half is round too. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= value) * power;
}

export function drawChart(costs) {
  const box = byId("chart");
  if (costs.length < 2) return box.replaceChildren(element("p", "faint", "There is no history yet."));
  const all = costs.map((it) => ({ ...it, at: Date.parse(it.at), total: it.spot + it.onDemand }));
  const from = Math.max(all[0].at, all.at(-1).at - byId("period").value * 3600e3);
  const samples = [{ ...all.findLast((it) => it.at <= from), at: from }, ...all.filter((it) => it.at > from)];
  const [first, last] = [samples[0].at, samples.at(-1).at];
  const [width, height] = [box.clientWidth, box.clientHeight];
  const top = roundUp(Math.max(0.01, ...samples.map((it) => it.total)));
  const x = (at) => MARGIN.left + ((at - first) / (last - first)) * (width - MARGIN.left - MARGIN.newest);
  const y = (cost) => MARGIN.top + (1 - cost / top) * (height - MARGIN.top - MARGIN.bottom);
  const when = (at) => clock(at).slice(last - first > 86400e3 ? 0 : 6, last - first < 600e3 ? 14 : 11);

  // A cost holds until the next sample, so the edges are steps. The newest has the right margin.
  const edge = (cost) => samples.flatMap((it, at) => [x(it.at), samples[at + 1] ? x(samples[at + 1].at) : width].map((end) => `${end},${y(cost(it))}`));
  const area = (kind, lower, upper) => shape("path", { class: kind, d: `M${[...edge(upper), ...edge(lower).reverse()].join("L")}Z` });
  const levels = [0, top / 2, top].flatMap((cost) => [
    shape("line", { x1: MARGIN.left, x2: width, y1: y(cost), y2: y(cost) }),
    shape("text", { x: MARGIN.left - 8, y: y(cost) + 4, "text-anchor": "end" }, cost ? money(cost) : "$0"),
  ]);
  const times = ["start", "middle", "end"].map((anchor, step) => {
    const at = first + ((last - first) * step) / 2;
    return shape("text", { x: x(at), y: height - 4, "text-anchor": anchor }, when(at));
  });
  const areas = [area("on-demand", () => 0, (it) => it.onDemand), area("spot", (it) => it.onDemand, (it) => it.total)];
  const label = `Cost an hour, from ${money(samples[0].total)} to ${money(samples.at(-1).total)}`;
  box.replaceChildren(shape("svg", { width, height, role: "img", "aria-label": label }, ...levels, ...times, ...areas));

  box.onpointermove = (event) => {
    const pointed = event.clientX - box.getBoundingClientRect().left;
    const it = samples.findLast((sample) => x(sample.at) <= pointed) ?? samples[0];
    byId("reading").textContent = `${clock(it.at)}: ${money(it.total)}, of which ${money(it.spot)} spot`;
  };
  box.onpointerleave = () => byId("reading").replaceChildren();
}

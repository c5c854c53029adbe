// The figures, the lists and the details of one node.

import { byId, clock, counted, element, fill, money, nodeLink, number, percent, share, span } from "./dom.js";

const MOST_ITEMS = 50;
const HOURS_A_MONTH = 730;
const NOTICES = {
  SpotInterruption: "Spot interruption",
  CapacityReservationInterruption: "Its capacity reservation ends",
  StateChange: "The instance is stopping",
  ScheduledMaintenance: "Scheduled maintenance",
  RebalanceRecommendation: "At risk of a spot interruption",
};

const strong = (text) => element("b", "", text);
const item = (title, aside, ...details) =>
  element("li", "", element("div", "pair", element("span", "", title), element("span", "faint", aside)), ...details.map((it) => element("div", "faint", it)));
const marked = (colour, title) => element("span", "", element("i", colour), title);

function list(id, items, whenEmpty) {
  const more = items.length > MOST_ITEMS ? [element("li", "faint", `and ${number(items.length - MOST_ITEMS)} more`)] : [];
  fill(id, items.length ? [...items.slice(0, MOST_ITEMS), ...more] : [element("li", "faint", whenEmpty)]);
}

/** `parts` holds a count for each colour. What is missing to `total` stays blank. */
function bar(parts, total) {
  const part = ([colour, count]) => {
    const made = element("span", colour);
    made.style.width = `${(100 * count) / Math.max(1, total)}%`;
    return made;
  };
  return element("div", "bar", ...Object.entries(parts).map(part));
}

export function drawFigures({ total, pendingPods, otherNodes }) {
  const figure = (name, value, note) => element("div", "", element("span", "faint", name), strong(value), element("span", "faint", note));
  const gib = (bytes) => number(Math.round(bytes / 2 ** 30));
  const moving = total.starting + total.leaving > 0;
  fill("figures", [
    figure("Cost an hour", money(total.costPerHour), `${money(total.costPerHour * HOURS_A_MONTH)} a month`),
    figure("Nodes", number(total.nodes), moving ? `${number(total.starting)} starting, ${number(total.leaving)} leaving` : `${number(otherNodes)} more are not drover's`),
    figure("Pods", number(total.pods), `${number(pendingPods)} pending`),
    figure("Spot", percent(total.spotShare), "of vCPUs"),
    figure("CPU requested", percent(share(total.cpu)), `of ${counted(Math.round(total.cpu.allocatable), "core")}`),
    figure("Memory requested", percent(share(total.memory)), `of ${gib(total.memory.allocatable)} GiB`),
  ]);
}

const faults = (node) => node.problems.map((it) => `${it.reason}: ${it.message}`);

export function drawProblems({ status, unschedulable }) {
  const pools = status.pools.flatMap((pool) => pool.problems.map((it) => item(marked("faulty", strong(pool.name)), "pool", it.message)));
  const pods = unschedulable.map((it) => item(marked("leaving", strong(it.workload)), `${counted(it.count, "pod")} pending`, it.reason));
  const bad = status.nodes.filter((node) => node.health === "faulty" || (node.health === "unknown" && node.phase === "Running"));
  const why = (node) => (node.problems.length ? faults(node) : [node.health === "faulty" ? "It is not Ready." : "Its kubelet is silent."]);
  const nodes = bad.map((node) => item(marked(node.health, nodeLink(node.name)), node.pool, ...why(node)));
  const pauses = status.pauses.map((it) => item(marked("leaving", strong(`Disruption is paused in ${it.pool ?? "every pool"}`)), it.until ? `until ${clock(it.until)}` : "until it is resumed", it.reason));
  const unreadable = status.unreadable.map((it) => item(marked("faulty", strong("Unreadable object")), "", it));
  list("problems", [...pauses, ...unreadable, ...pools, ...pods, ...nodes], "Nothing.");
}

export function drawRollouts({ rollouts }) {
  const rollout = ({ name, pool, phase, replaced, remaining, message }) => {
    const all = replaced + remaining;
    const progress = bar({ healthy: replaced, [phase === "Failed" ? "faulty" : "outdated"]: remaining }, all);
    return item(strong(name), phase, progress, `${number(replaced)} of ${counted(all, "node")} replaced in pool ${pool}`, message);
  };
  list("rollouts", rollouts.map(rollout), "None is under way.");
}

export function drawInterruptions({ at, nodes, interruptions, recentInterruptions }) {
  const due = (it) => (it.deadline ? `due in ${span(at, it.deadline)}` : "");
  const current = interruptions.map((it) => item(marked("leaving", nodeLink(it.node)), due(it), NOTICES[it.kind] ?? it.kind));
  const claims = new Set(nodes.map((node) => node.claim));
  const past = recentInterruptions.filter((it) => !claims.has(it.name)).map((it) => item(it.name, `${span(it.at, at)} ago`, it.message));
  list("interruptions", [...current, ...past], "None since this coordinator began to lead.");
}

export function drawGpus({ pools, nodes }) {
  const pool = ({ name, gpus, gpuHealth }) => {
    const counts = Object.entries(gpuHealth).filter(([, count]) => count > 0);
    const total = counts.reduce((sum, [, count]) => sum + count, 0);
    const words = counts.map(([health, count]) => `${number(count)} ${health}`).join(", ");
    return total ? [item(strong(name), `${number(gpus.requested)} of ${counted(gpus.allocatable, "GPU")} requested`, bar(gpuHealth, total), `Nodes: ${words}`)] : [];
  };
  const faulty = nodes.filter((node) => node.gpuHealth === "faulty").map((node) => item(marked("faulty", nodeLink(node.name)), node.instanceType, ...faults(node)));
  list("gpus", [...pools.flatMap(pool), ...faulty], "No node has a GPU.");
}

export function drawDecisions({ decisions }) {
  const row = (it) =>
    element("tr", "",
      element("td", "faint", clock(it.at)),
      element("td", it.warning ? "alarming" : "", it.reason),
      element("td", "", it.kind === "NodeClaim" ? nodeLink(it.name) : strong(it.name)),
      element("td", "", it.message));
  const rows = decisions.filter((it) => it.warning || !byId("warnings").checked).map(row);
  fill("decisions", rows.length ? rows : [element("tr", "", element("td", "faint", "None yet."))]);
}

export function drawAnswer({ name, summary, sections }) {
  const section = (it) => [element("h3", "", it.heading), element("ul", "", ...it.lines.map((line) => element("li", "", line)))];
  fill("answer", [element("h2", "", name), element("p", "", summary), ...sections.flatMap(section)]);
}

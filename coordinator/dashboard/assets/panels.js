// The figures, the lists and the details of one node.

import { byId, clock, counted, element, fill, money, nodeLink, number, percent, prose, share, span } from "./dom.js";

const MOST_ITEMS = 50;
const HOURS_A_MONTH = 730;
const NOTICES = {
  SpotInterruption: "Spot interruption",
  CapacityReservationInterruption: "Its capacity reservation ends",
  StateChange: "The instance is stopping",
  ScheduledMaintenance: "Scheduled maintenance",
  RebalanceRecommendation: "At risk of a spot interruption",
};

const HOLDS = {
  spread: "Spread and anti-affinity",
  headroom: "Headroom and minimums",
  protectedPods: "Protected pods",
  budgets: "Budgets, windows and policy",
  unconsolidated: "Not yet consolidated",
};

const strong = (text) => element("b", "", text);
const item = (title, aside, ...details) =>
  element("li", "", element("div", "pair", element("span", "", title), element("span", "faint", aside)), ...details.map((it) => element("div", "faint", typeof it === "string" ? prose(it) : it)));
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

export function drawProblems({ attention, pauses }) {
  const problem = ({ about, name, message }) => item(marked("faulty", about === "node" ? nodeLink(name) : strong(name)), about, message);
  const pause = (it) => item(marked("leaving", strong(`Disruption is paused in ${it.pool ?? "every pool"}`)), "", it.until ? `Until ${it.until}` : "Until it is resumed", it.reason);
  list("problems", [...pauses.map(pause), ...attention.map(problem)], "Nothing.");
}

/** The planner's reason, where it has no node for them, and else the scheduler's. */
export function drawPending({ status, unschedulable, gangs }) {
  const unplanned = new Set(unschedulable.map((it) => it.workload));
  const pods = (it, colour, why) => item(marked(colour, strong(it.workload)), counted(it.count, "pod"), why);
  const gang = ({ name, minPods, withRoom, obstacle }) =>
    item(marked(obstacle ? "faulty" : "starting", strong(name)), "gang", `${number(withRoom)} of ${counted(minPods, "pod")} have room`, obstacle ?? "");
  const waiting = status.pending.filter((it) => !unplanned.has(it.workload));
  list("pending", [...gangs.map(gang), ...unschedulable.map((it) => pods(it, "faulty", it.reason)), ...waiting.map((it) => pods(it, "starting", it.message))], "None.");
}

export function drawBill({ rows, idlePerHour, billPerHour, commitments }) {
  const part = (name, cost, colour) => item(name, `${money(cost)}/h`, bar({ [colour]: 100 * cost / billPerHour || 0 }, 100));
  const commitment = (it) => item(strong(it.name), `${percent(it.used)} used`, bar({ reserved: 100 * it.used }, 100), `A commitment of ${money(it.perHour)}/h`);
  const whole = item(strong("With disks and commitments"), `${money(billPerHour)}/h`);
  list("bill", [whole, ...commitments.map(commitment), ...rows.map((it) => part(it.name, it.perHour, "on-demand")), part("(idle)", idlePerHour, "unknown")]);
}

export function drawDistance(distance) {
  const parts = Object.entries(HOLDS).filter(([key]) => distance[key] > 0).map(([key, name]) => item(name, `${money(distance[key])}/h`));
  list("distance", parts.length ? [item(strong("In all"), `${money(distance.perHour)}/h`), ...parts] : [], "No cheaper fleet was found.");
}

/** A node goes by its Node's name everywhere, though decisions are about its claim. */
export function nodeNames({ status, removed }) {
  const names = new Map([...Object.entries(removed), ...status.nodes.map((node) => [node.claim, node.name])]);
  return (claim) => names.get(claim) ?? claim;
}

export function drawRollouts({ rollouts }) {
  const rollout = ({ name, pool, phase, replaced, remaining, message }) => {
    const all = replaced + remaining;
    const progress = bar({ healthy: replaced, [phase === "Failed" ? "faulty" : "outdated"]: remaining }, all);
    return item(strong(name), phase, progress, `${number(replaced)} of ${counted(all, "node")} replaced in pool ${pool}`, message);
  };
  list("rollouts", rollouts.map(rollout), "None is under way.");
}

export function drawInterruptions({ at, nodes, interruptions, recentInterruptions }, nameOf) {
  const due = (it) => (it.deadline ? `due in ${span(at, it.deadline)}` : "");
  const current = interruptions.map((it) => item(marked("leaving", nodeLink(it.node)), due(it), NOTICES[it.kind] ?? it.kind));
  const claims = new Set(nodes.map((node) => node.claim));
  const past = recentInterruptions.filter((it) => !claims.has(it.name)).map((it) => item(nodeLink(nameOf(it.name)), `${span(it.at, at)} ago`, it.message));
  list("interruptions", [...current, ...past], "None.");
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

export function drawDecisions({ decisions }, nameOf) {
  const row = (it) =>
    element("li", "",
      element("span", "faint", clock(it.at)),
      element("span", it.warning ? "alarming" : "", it.reason),
      it.kind === "NodeClaim" ? nodeLink(nameOf(it.name)) : strong(it.name),
      element("div", "", prose(it.message)));
  const rows = decisions.filter((it) => it.warning || !byId("warnings").checked).map(row);
  fill("decisions", rows.length ? rows : [element("li", "faint", "None yet.")]);
}

export function drawAnswer({ name, summary, sections }) {
  const section = (it) => [element("h3", "", it.heading), element("ul", "", ...it.lines.map((line) => element("li", "", prose(line))))];
  fill("answer", [element("h2", "", name), element("p", "", prose(summary)), ...sections.flatMap(section)]);
}

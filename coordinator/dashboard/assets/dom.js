// Builds elements and formats figures. A string only ever becomes a text node or an attribute.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** A button that opens the details of a node or a claim. */
export function nodeLink(name) {
  const link = element("button", "link", name);
  link.dataset.node = name;
  return link;
}

/** Replaces an element's children only if they differ, which spares selected text. The focus stays with its node. */
export function fill(id, children) {
  const old = byId(id).childNodes;
  if (old.length !== children.length || children.some((child, at) => !child.isEqualNode(old[at]))) {
    const focused = byId(id).contains(document.activeElement) && document.activeElement.dataset.node;
    byId(id).replaceChildren(...children);
    if (focused) buttonOf(focused, byId(id))?.focus({ preventScroll: true });
  }
}

export const buttonOf = (name, within) => within.querySelector(`[data-node="${CSS.escape(name)}"]`);

// Making a formatter costs far more than using one.
const DIGITS = [0, 1, 2, 3].map((digits) => new Intl.NumberFormat("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits }));

export const number = (value) => DIGITS[0].format(value);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => (Number.isFinite(share) ? `${Math.round(share * 100)}%` : "–");
export const share = (use) => use.requested / use.allocatable;
/** In UTC, like the times inside the coordinator's messages and in a link that someone else opens. */
export const clock = (at) => `${new Date(at).toISOString().slice(5, 19).replace("T", " ")} UTC`;
export const prose = (text) => text.replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, (at) => (Number.isNaN(Date.parse(at)) ? at : clock(at)));

export function money(dollars) {
  const digits = dollars >= 1000 ? 0 : dollars >= 1 ? 2 : 3;
  return `$${DIGITS[digits].format(dollars)}`;
}

/** The time between two moments, in one unit. */
export function span(from, to) {
  const seconds = Math.max(0, (new Date(to) - new Date(from)) / 1000);
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

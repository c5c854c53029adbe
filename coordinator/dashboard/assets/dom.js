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

/** Replaces an element's children only if they differ, which spares focus and selected text. */
export function fill(id, children) {
  const old = byId(id).childNodes;
  if (old.length !== children.length || children.some((child, at) => !child.isEqualNode(old[at]))) {
    byId(id).replaceChildren(...children);
  }
}

// Making a formatter costs far more than using one.
const DIGITS = [0, 1, 2, 3].map((digits) => new Intl.NumberFormat("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits }));
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

export const number = (value) => DIGITS[0].format(value);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => (Number.isFinite(share) ? `${Math.round(share * 100)}%` : "–");
export const share = (use) => use.requested / use.allocatable;
export const clock = (at) => CLOCK.format(new Date(at));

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

// Users' text goes in as text, never as markup.
export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const LONG_CHOICE = 24;

export function setOptions(menu, options) {
  menu.replaceChildren(...options);
  menu.classList.toggle("long", options.some(({ text }) => text.length > LONG_CHOICE));
  return menu;
}

export function short(number) {
  const size = Math.abs(number);
  return size && (size < 1e-4 || size >= 1e9) ? number.toExponential(2) : String(Number(number.toPrecision(4)));
}

export const withSign = (number) => (number > 0 ? "+" : "") + short(number);
// Of two classes the second is always orange, so a score's colour depends on the side that is explained.
export const kindOf = (score, side) => (!side ? "size" : score * side < 0 ? "negative" : "positive");
export const textCell = (text, className = "") => make("td", { title: text, className }, text);
export const numberCell = (number, format = short) => make("td", { className: "number", title: number }, format(number));

// From and to are shares of the track's width.
export function barCell(from, to, kind = "") {
  const bar = make("div", { className: `bar ${kind}` });
  bar.style.left = `${100 * Math.min(from, to)}%`;
  bar.style.width = `${100 * Math.abs(to - from)}%`;
  return make("td", {}, make("div", { className: "track" }, bar));
}

export function fill(id, rows) {
  byId(id).tBodies[0].replaceChildren(...rows);
}

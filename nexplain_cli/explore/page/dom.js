// Users' text goes in as text, never as markup.
export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const LONG_CHOICE = 24;
const MOST_MORE_DIGITS = 10;

export function setOptions(menu, options) {
  menu.replaceChildren(...options);
  menu.classList.toggle("long", options.some(({ text }) => text.length > LONG_CHOICE));
  return menu;
}

// A whole part keeps all its digits, since zeros in their place would be read as the value.
export function short(number, more = 0) {
  const size = Math.abs(number);
  if (size && (size < 1e-4 || size >= 1e9)) return number.toExponential(2 + more);
  return String(Number(number.toPrecision(Math.max(4, String(Math.trunc(size)).length) + more)));
}

// With as many more digits as it takes to tell the number from each of the others.
export function apart(number, others, format = short) {
  let more = 0;
  while (more < MOST_MORE_DIGITS && others.some((other) => other !== number && format(other, more) === format(number, more))) more++;
  return format(number, more);
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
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

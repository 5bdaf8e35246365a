// A text with its words' scores. The number under each word, and its line, say what the colour says.
import { byId, fill, kindOf, make, numberCell, short, textCell, withSign } from "./dom.js";

const STRONGEST_TINT = 45;

function word({ text, score }, largest, { signed, side }) {
  if (score === undefined) return text;
  const kind = kindOf(score, side);
  const decimals = Math.min(Math.max(2 - Math.floor(Math.log10(largest || 1)), 0), 8);
  const figure = (signed ? (score < 0 ? "−" : "+") : "") + Math.abs(score).toFixed(decimals);
  const element = make("span", { className: `word ${kind}`, title: (signed ? withSign : short)(score) },
    make("span", {}, text), make("small", {}, figure));
  element.style.background = `color-mix(in srgb, var(--${kind}) ${(STRONGEST_TINT * Math.abs(score)) / (largest || 1)}%, transparent)`;
  return element;
}

export function showWords(answer) {
  const { passages, drops = [] } = answer;
  byId("drops").hidden = !drops.length;
  fill("drops", drops.map(({ text, score, drop, is_opposite }) => make("tr", {},
    textCell(text), numberCell(score, answer.signed ? withSign : short), numberCell(drop, withSign),
    textCell(is_opposite ? "opposite to its score" : "", "note"))));
  byId("words").hidden = !passages;
  if (!passages) return;
  const largest = Math.max(0, ...passages.flatMap(({ pieces }) => pieces.map(({ score }) => Math.abs(score ?? 0))));
  byId("words").replaceChildren(...passages.flatMap(({ name, pieces }) => [
    ...(passages.length > 1 ? [make("p", { className: "note" }, name)] : []),
    pieces.length
      ? make("p", { className: "passage", dir: "auto" }, ...pieces.map((piece) => word(piece, largest, answer)))
      : make("p", { className: "note" }, "The text is empty."),
  ]));
}

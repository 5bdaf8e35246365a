// The prediction, the waterfall and its check.
import { apart, barCell, byId, fill, kindOf, make, numberCell, short, textCell, withSign } from "./dom.js";
import { highlight, reveal } from "./fields.js";
import { assignments, isChanged, model, state } from "./state.js";

const percent = (share, more = 0) => `${(100 * share).toFixed(1 + more)}%`;

// Rounding must not make a tie of a narrow lead, nor a certainty of a near one.
function chance(share, rivals) {
  if (share < 0.0005 || share >= 0.9995) return share < 0.5 ? "<0.1%" : ">99.9%";
  return apart(share, rivals, percent);
}

export function showOutputs({ outputs, explanation }) {
  const [first, second] = outputs.lines.map(({ now }) => now).sort((a, b) => b - a);
  const { threshold = 0.5, rule } = outputs;
  const cuts = [threshold, 1 - threshold];
  const rivals = (line) => (rule || model.task !== "classifier" ? cuts : line.now >= second ? [first, second] : []);
  const goal = parseFloat(state.goal["goal-value"]);
  const now = (line) => (outputs.are_probabilities ? chance(line.now, rivals(line)) : apart(line.now, [goal]));
  const before = (line) => (outputs.are_probabilities ? chance(line.before, cuts) : short(line.before));
  const some = outputs.count > outputs.lines.length ? ` (${outputs.lines.length} of ${outputs.count} shown)` : "";
  byId("prediction").textContent = ("prediction" in explanation ? `Predicted ${explanation.prediction}` : "Output") + some;
  byId("rule").textContent = rule ? `Threshold: ${rule}.` : "";
  fill("outputs", outputs.lines.map((line) => make("tr", {},
    textCell(line.name),
    numberCell(line.now, () => now(line)),
    make("td", { className: "note number" }, assignments().length && line.before !== null ? `was ${before(line)}` : ""),
    outputs.are_probabilities ? barCell(0, line.now) : make("td"),
  )));
}

function step({ feature, value, score, start, columns }, at, { signed, side }) {
  const name = columns.length ? make("button", { type: "button", className: "link" }, feature) : feature;
  const { fill } = model.features[columns[0]] ?? {};
  const cell = value === "missing" && fill !== undefined ? `missing → ${typeof fill === "number" ? short(fill) : fill}` : value;
  const line = make("tr", { className: "step" },
    make("td", { title: feature }, name),
    textCell(columns.length > 1 ? `${columns.length} fields` : cell, "value"),
    numberCell(score, signed ? withSign : short),
    barCell(at(start), at(start + score), score ? kindOf(score, side) : ""),
  );
  line.classList.toggle("changed", columns.some(isChanged));
  if (columns.length) line.addEventListener("click", () => reveal(columns, feature));
  line.addEventListener("mouseenter", () => highlight(columns));
  line.addEventListener("mouseleave", () => highlight());
  return line;
}

function showKey({ key: [down, up], side, signed, passages }) {
  const entries = {
    ...(signed && { [kindOf(-1, side)]: `← ${down}` }),
    [kindOf(1, side)]: side ? `${up} →` : "size of the gradient, which has no direction",
  };
  byId("key").replaceChildren(...Object.entries(entries).map(([kind, text]) =>
    make("span", {}, make("span", { className: `swatch ${kind}` }), make("span", {}, text))));
  byId("key").classList.toggle("worded", Boolean(passages));
}

function showCompleteness({ explanation: { passed, residual }, tolerance, allowance }) {
  Object.assign(byId("completeness"), passed === null
    ? { className: "note", textContent: "Completeness is not checked: this method does not promise it." }
    : {
      className: passed ? "passed" : "failed",
      textContent: `Completeness ${passed ? "passed" : "FAILED"}: residual ${short(Math.abs(residual))}, where a relative `
        + `tolerance of ${tolerance.toExponential()} allows ${short(allowance)}.`,
    });
}

export function showChart(answer) {
  const { waterfall, explanation: { base, value, passed }, quantity, cut } = answer;
  const points = waterfall.flatMap((line) => [line.start, line.start + line.score]).concat(passed === null ? [] : value, cut ?? []);
  const low = Math.min(...points);
  const at = (point) => (point - low) / (Math.max(...points) - low || 1);
  const total = (name, number) => make("tr", { className: "total" },
    textCell(name), make("td"), numberCell(number), passed === null ? make("td") : barCell(at(number), at(number), "mark"));
  byId("explained").textContent = answer.question;
  fill("waterfall", [
    ...(answer.has_base ? [total("base", base)] : []),
    ...waterfall.map((line) => step(line, at, answer)),
    total(quantity, value),
    ...(cut === null ? [] : [total("threshold", cut)]),
  ]);
  byId("waterfall").tHead.hidden = !waterfall.length;
  showKey(answer);
  showCompleteness(answer);
  byId("baseline").textContent = answer.baseline;
  byId("warnings").textContent = [...answer.warnings, ...model.assumptions].join(" ");
}

// Every number comes from the server; this only lays them out. Users' text goes in as text, never as markup.
const MOST_CONTROLS = 200;
const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const changes = new Map();
const controls = new Map();
let original = [];
let asking = false;
let askAgain = false;

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function short(number) {
  const size = Math.abs(number);
  return size && (size < 1e-4 || size >= 1e9) ? number.toExponential(2) : String(Number(number.toPrecision(4)));
}

const signed = (number) => (number > 0 ? "+" : "") + short(number);
const textCell = (text) => make("td", { title: text }, text);
const numberCell = (number, format = short) => make("td", { className: "number", title: number }, format(number));

function barCell(from, to, kind) {
  const bar = make("div", { className: `bar ${kind}` });
  bar.style.left = `${100 * Math.min(from, to)}%`;
  bar.style.width = `${100 * Math.abs(to - from)}%`;
  return make("td", {}, make("div", { className: "track" }, bar));
}

function fill(id, rows) {
  byId(id).tBodies[0].replaceChildren(...rows);
}

function showOutputs({ outputs, explanation }) {
  const format = outputs.are_probabilities ? (p) => `${(100 * p).toFixed(1)}%` : short;
  const some = outputs.count > outputs.lines.length ? ` (${outputs.lines.length} of ${outputs.count})` : "";
  byId("prediction").textContent = ("prediction" in explanation ? `Predicted ${explanation.prediction}` : "Output") + some;
  fill("outputs", outputs.lines.map((line) => make("tr", {},
    textCell(line.name),
    numberCell(line.now, format),
    make("td", { className: "note" }, changes.size ? `was ${format(line.before)}` : ""),
    outputs.are_probabilities ? barCell(0, line.now, "") : make("td"),
  )));
}

function showWaterfall({ waterfall, explanation, explained, quantity, tolerance, warnings }) {
  const { base, value, passed, residual } = explanation;
  const points = waterfall.flatMap((line) => [line.start, line.start + line.score]).concat(passed === null ? [] : [value]);
  const low = Math.min(...points);
  const at = (point) => (point - low) / (Math.max(...points) - low || 1);
  const total = (name, number) => make("tr", { className: "total" },
    textCell(name), make("td"), numberCell(number), passed === null ? make("td") : barCell(at(number), at(number), "mark"));
  const lines = waterfall.map((line) => make("tr", { className: "step" },
    textCell(line.feature),
    Object.assign(textCell(line.value), { className: "number" }),
    numberCell(line.score, signed),
    barCell(at(line.start), at(line.start + line.score), line.score > 0 ? "positive" : "negative"),
  ));
  byId("explained").textContent = `Explaining ${explained}`;
  fill("waterfall", [total("base", base), ...lines, total(quantity === "label-free" ? "‖f(x)‖²" : quantity, value)]);
  Object.assign(byId("completeness"), passed === null
    ? { className: "note", textContent: "Completeness is not checked: this method does not promise it." }
    : {
      className: passed ? "passed" : "failed",
      textContent: `Completeness ${passed ? "passed" : "FAILED"}: residual ${short(Math.abs(residual))}, tolerance ${tolerance.toExponential()}.`,
    });
  byId("warnings").textContent = [...warnings, ...model.assumptions].join(" ");
}

function showExamples({ examples }) {
  byId("neighbours").hidden = !examples;
  fill("examples", (examples ?? []).map((example) => make("tr", {},
    textCell(example.row + ("id" in example ? ` (id ${example.id})` : "")),
    textCell(example.label ?? ""),
    numberCell(example.distance),
    numberCell(example.score),
    barCell(0, example.score, ""),
  )));
}

function showValues() {
  for (const [column, control] of controls) {
    control.classList.toggle("changed", changes.has(column));
    for (const field of control.querySelectorAll("input, select")) {
      // The field that made a change is left alone, so that typing is not interrupted.
      if (!changes.has(column) || field !== document.activeElement) field.value = changes.get(column) ?? original[column];
    }
  }
}

function makeControl(feature, column) {
  const id = `feature-${column}`;
  const { name, levels, min, max, step } = feature;
  const fields = levels
    ? [make("select", { id }, ...levels.map((level) => new Option(level, level)))]
    : [
      make("input", { id, type: "range", min, max, step }),
      make("input", { type: "number", step: "any", ariaLabel: `${name}, exact value` }),
    ];
  for (const field of fields) {
    field.addEventListener(levels ? "change" : "input", () => {
      if (field.value === "") return;
      changes.set(column, field.value);
      showValues();
      update();
    });
  }
  return make("div", { className: "control" }, make("label", { htmlFor: id, title: name }, name), ...fields);
}

function listControls() {
  const wanted = byId("filter").value.trim().toLowerCase();
  const matches = [...model.features.entries()].filter(([, feature]) => feature.name.toLowerCase().includes(wanted));
  controls.clear();
  for (const [column, feature] of matches.slice(0, MOST_CONTROLS)) controls.set(column, makeControl(feature, column));
  byId("controls").replaceChildren(...controls.values());
  byId("unlisted").textContent = matches.length > MOST_CONTROLS ? `${matches.length - MOST_CONTROLS} more: find them by name.` : "";
  showValues();
}

function listTargets() {
  const [chosen, targets] = [byId("target").value, model.targets[byId("method").value]];
  byId("target").replaceChildren(...targets.map((target) => new Option(target, target, false, target === chosen)));
}

async function ask() {
  const question = {
    row: Number(byId("row").value),
    method: byId("method").value,
    target: byId("target").value,
    set: [...changes].map(([column, value]) => `${model.features[column].name}=${value}`),
  };
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(question) };
  try {
    return await (await fetch("explain", request)).json();
  } catch {
    return { error: "nexplain is no longer running. Start it again." };
  }
}

// One request at a time, and always one after the last change.
async function update() {
  askAgain = true;
  if (asking) return;
  main.ariaBusy = asking = true;
  while (askAgain) {
    askAgain = false;
    show(await ask());
  }
  main.ariaBusy = asking = false;
}

function show(answer) {
  Object.assign(byId("error"), { hidden: !answer.error, textContent: answer.error ?? "" });
  byId("results").classList.toggle("stale", Boolean(answer.error));
  if (answer.error) return;
  const { row, id } = answer.explanation;
  const facts = [`Row ${row} of ${model.rows}, counted from 0`, id && `id ${id}`, answer.label && `label ${answer.label}`];
  byId("about-row").textContent = facts.filter(Boolean).join(", ");
  byId("commands").textContent = answer.commands.join("\n\n");
  original = answer.original;
  for (const part of [showValues, showOutputs, showWaterfall, showExamples]) part(answer);
}

function reset() {
  changes.clear();
  update();
}

const model = await (await fetch("model")).json();
document.title = `${model.title} - nexplain`;
byId("title").textContent = `${model.title}, ${model.task}`;
byId("row").max = model.rows - 1;
byId("filter").hidden = model.features.length <= 20;
byId("method").append(...Object.keys(model.targets).map((method) => new Option(method, method, false, method === model.method)));
byId("row").addEventListener("input", () => byId("row").value !== "" && reset());
byId("method").addEventListener("change", () => { listTargets(); update(); });
byId("target").addEventListener("change", update);
byId("filter").addEventListener("input", listControls);
byId("reset").addEventListener("click", reset);
byId("copy").addEventListener("click", () => navigator.clipboard.writeText(byId("commands").textContent));
listTargets();
listControls();
update();

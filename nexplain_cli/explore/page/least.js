// The least changes that reach a goal, each with a button that puts it into the fields.
import { byId, make, setOptions, short } from "./dom.js";
import { assignments, edit, edits, model, problems, row, undoAll } from "./state.js";

const kept = new Set();
let update;
let post;
let latest = 0;
// The answers on show hold for the row as it was asked about, and as each of them leaves it.
let views = [];
let start;
const view = () => JSON.stringify([row(), assignments()]);

function goal() {
  const name = byId("goal").value;
  const value = { to: byId("goal-sign").value + byId("goal-value").value, target: name };
  return { ...(model.goals.are_classes ? { to: name || null, target: null } : value), freeze: [...kept] };
}

function button(text, ariaLabel, onclick, className = "") {
  return make("button", { type: "button", ariaLabel, className, onclick }, text);
}

function apply(changes) {
  undoAll();
  for (const [column, text] of Object.entries(start)) edit(column, text);
  for (const [name, , to] of changes) edit(model.features.findIndex((feature) => feature.name === name), String(to));
  views.push(view());
  update();
}

function setKept(name, isKept) {
  kept[isKept ? "add" : "delete"](name);
  const buttons = [...kept].map((each) => button(`${each} ×`, `Let ${each} change`, () => setKept(each, false)));
  byId("kept").replaceChildren(...(kept.size ? ["Kept as it is:", ...buttons] : []));
  if (views.length) apply([]); // the new search starts where the last one did
  find();
}

function card({ changes, distance, prediction, probability }, n) {
  const lines = changes.map(([name, from, to]) => make("p", {},
    make("span", {}, `${name}: ${from ?? "missing"} → ${to}`), " ",
    button("keep", `Keep ${name} as it is`, () => setKept(name, true), "link note"),
  ));
  const gives = probability === null ? short(prediction) : prediction;
  return make("li", {},
    make("div", {}, ...lines, make("p", { className: "note" }, `Distance ${short(distance)}, gives ${gives}`)),
    button("Apply", `Apply change ${n + 1}`, () => apply(changes), "apply"),
  );
}

function show(verdict = "", cards = [], command = "", failed = false) {
  byId("least-answers").replaceChildren(...cards);
  Object.assign(byId("least-verdict"), { textContent: verdict, className: failed ? "failed" : "note" });
  byId("least-command").textContent = command;
  byId("least").ariaBusy = false;
}

function clear() {
  latest += 1;
  views = [];
  show();
}

async function find() {
  clear();
  if (problems().length) return;
  [views, start] = [[view()], { ...edits() }];
  if (!model.goals.are_classes && !byId("goal-value").value.trim()) return show("Type the value to reach.", [], "", true);
  const mine = latest;
  show("Searching…");
  byId("least").ariaBusy = true;
  const reply = await post("counterfactual", { goal: goal() });
  if (mine !== latest) return;
  if (reply.error) return show(reply.error, [], "", true);
  show(`Goal: ${reply.goal}. ${reply.verdict}`, reply.answers.map(card), reply.command);
}

export function forgetOutdatedChanges() {
  byId("find").disabled = problems().length > 0;
  if (byId("find").disabled || !views.includes(view())) clear();
}

export function startLeast(onChange, poster) {
  [update, post] = [onChange, poster];
  if (!model.goals) return;
  const { names, are_classes, has_default } = model.goals;
  const options = names.map((name) => new Option(name, name));
  setOptions(byId("goal"), has_default ? [new Option("(the runner-up)", ""), ...options] : options);
  byId("goal-sign").hidden = byId("goal-value").hidden = are_classes;
  byId("least").hidden = false;
  byId("least-goal").addEventListener("input", clear);
  byId("least-goal").addEventListener("submit", (event) => {
    event.preventDefault();
    find();
  });
}

// The least changes that reach a goal, each with a button that puts it into the fields.
import { apart, byId, make, sentence, setOptions, short } from "./dom.js";
import { showFields } from "./fields.js";
import { assignments, edit, edits, model, numberFault, problems, row, save, setLocked, state, undoAll } from "./state.js";

const GOAL_FIELDS = ["goal", "goal-sign", "goal-value"];
let update;
let post;
let search = new AbortController();
// The answers on show hold for the row as it was asked about, and as each of them leaves it.
let views = [];
let start;
const view = () => JSON.stringify([row(), assignments(), state.locks]);
const columnOf = (name) => model.features.findIndex((feature) => feature.name === name);

function goal() {
  const name = byId("goal").value;
  const value = { to: byId("goal-sign").value + byId("goal-value").value.trim(), target: name };
  const freeze = state.locks.map((column) => model.features[column].name);
  return { ...(model.goals.are_classes ? { to: name || null, target: null } : value), freeze };
}

function button(text, ariaLabel, onclick, className = "") {
  return make("button", { type: "button", ariaLabel, className, onclick }, text);
}

function apply(changes) {
  undoAll();
  for (const [column, text] of Object.entries(start)) edit(column, text);
  for (const [name, , to] of changes) edit(columnOf(name), String(to));
  views.push(view());
  update();
}

export function showLocks() {
  const buttons = state.locks.map((column) => {
    const { name } = model.features[column];
    return button(`${name} ×`, `Unlock ${name}`, () => searchAgain(column, false));
  });
  byId("kept").replaceChildren(...(buttons.length ? ["Locked:", ...buttons] : []));
  save();
  showFields();
  forgetOutdatedChanges();
}

function searchAgain(column, locked) {
  const hasSearched = views.length > 0;
  if (hasSearched) apply([]); // the new search starts where the last one did
  setLocked(column, locked);
  showLocks();
  byId("find").focus(); // the button that was pressed is gone
  if (hasSearched) find();
}

function card({ changes, distance, prediction, probability }, n) {
  const lines = changes.map(([name, from, to]) => make("p", {},
    make("span", {}, `${name}: ${from ?? "missing"} → ${to}`), " ",
    button("lock", `Lock ${name} and search again`, () => searchAgain(columnOf(name), true), "link note"),
  ));
  const gives = probability === null ? apart(prediction, [Number(byId("goal-value").value)]) : prediction;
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
  search.abort();
  views = [];
  byId("goal-value").ariaInvalid = false;
  show();
}

async function find() {
  clear();
  if (problems().length) return;
  const fault = !model.goals.are_classes && numberFault(byId("goal-value").value);
  [views, start] = [[view()], { ...edits() }];
  byId("goal-value").ariaInvalid = Boolean(fault);
  if (fault) return show(`The value to reach ${fault}`, [], "", true);
  const { signal } = (search = new AbortController());
  show("Searching…");
  byId("least").ariaBusy = true;
  const reply = await post("counterfactual", signal, { goal: goal() });
  if (signal.aborted) return;
  if (reply.error) return show(sentence(reply.error), [], "", true);
  show(`Goal: ${reply.goal}. ${reply.verdict}`, reply.answers.map(card), reply.command);
}

export function forgetOutdatedChanges() {
  byId("find").disabled = problems().length > 0;
  if (byId("find").disabled || !views.includes(view())) clear();
}

function readGoal({ target: { id, value } }) {
  if (state.goal[id] === value) return;
  state.goal[id] = value;
  save();
  clear();
}

export function startLeast(onChange, poster) {
  [update, post] = [onChange, poster];
  if (!model.goals) return;
  const { names, are_classes, has_default, recourse } = model.goals;
  Object.assign(byId("recourse"), { textContent: `The model's constraints: ${recourse}.`, hidden: !recourse });
  const options = names.map((name) => new Option(name, name));
  setOptions(byId("goal"), has_default ? [new Option("(the runner-up)", ""), ...options] : options);
  byId("goal-sign").hidden = byId("goal-value").hidden = are_classes;
  byId("least").hidden = false;
  for (const id of GOAL_FIELDS) byId(id).value = state.goal[id] ?? byId(id).value;
  for (const type of ["input", "change"]) byId("least-goal").addEventListener(type, readGoal);
  showLocks();
  byId("least-goal").addEventListener("submit", (event) => {
    event.preventDefault();
    find();
  });
}

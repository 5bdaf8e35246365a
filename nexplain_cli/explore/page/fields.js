// A field for each column. Numbers are typed as text, since a browser's number box drops the k of 90k unseen.
import { byId, make, setOptions, short } from "./dom.js";
import { edit, edits, isChanged, isLocked, model, original, row, setLocked, undo, undoAll } from "./state.js";

const MOST_CONTROLS = 200;
const FEW_FEATURES = 20;
const controls = new Map();
let update;
let onLock;
let invalid = [];
let revealed = [];

// The row's own value lies between two steps as a rule, so the nearest step stands for it.
function isAtOriginal(slider, column) {
  const { min, max, step } = slider;
  const home = make("input", { type: "range", min, max, step, value: original(column) });
  return typeof original(column) === "number" && home.value === slider.value;
}

function makeLock(column) {
  const { name, held } = model.features[column];
  const title = `Lock ${name}, so that the least change leaves it alone`;
  const onclick = () => {
    setLocked(column, !isLocked(column));
    onLock();
  };
  const hidden = held || !model.goals || model.goals.frozen.includes(name);
  return make("button", { type: "button", className: "lock", title, ariaLabel: `Lock ${name}`, hidden, onclick });
}

function aboutGap({ levels, fill }) {
  if (fill !== undefined) return `Missing, so the model fills in ${typeof fill === "number" ? short(fill) : fill}.`;
  return levels ? "Missing, which is a level of its own to the model." : "Missing, so the model's preprocessing fills it in.";
}

function makeControl(column) {
  const id = `feature-${column}`;
  const { name, levels, min, max, step, gap, held, is_text } = model.features[column];
  const options = (levels ?? []).filter((level) => level !== gap).map((level) => new Option(level, level));
  if (gap !== undefined) options.push(new Option("(missing)", gap));
  const fields = levels
    ? [setOptions(make("select", { id }), options)]
    : is_text ? [make("textarea", { id, rows: 5, dir: "auto", spellcheck: false })] : [
      make("input", { id, type: "range", min, max, step }),
      make("input", { type: "text", autocomplete: "off", spellcheck: false, ariaLabel: `${name}, exact value` }),
    ];
  for (const field of fields) {
    field.addEventListener(levels ? "change" : "input", () => {
      if (field.type === "range" && isAtOriginal(field, column)) undo(column);
      else edit(column, field.value);
      update();
    });
  }
  const label = make("label", { htmlFor: id }, held ? `${name} (held, no score)` : name);
  const note = make("p", { className: "note gap" });
  controls.set(column, make("div", { className: "control" }, label, ...fields, makeLock(column), note));
  return controls.get(column);
}

function listControls() {
  const wanted = byId("filter").value.trim().toLowerCase();
  const names = (column) => [model.features[column].name, model.features[column].group ?? ""].map((name) => name.toLowerCase());
  const matches = [...model.features.keys()].filter((column) => names(column).some((name) => name.includes(wanted)));
  if (wanted) matches.sort((a, b) => names(b).includes(wanted) - names(a).includes(wanted));
  const groups = new Map();
  controls.clear();
  byId("controls").replaceChildren();
  for (const column of matches.slice(0, MOST_CONTROLS)) {
    const { group } = model.features[column];
    if (group !== null && !groups.has(group)) {
      groups.set(group, byId("controls").appendChild(make("fieldset", {}, make("legend", {}, group))));
    }
    (groups.get(group) ?? byId("controls")).append(makeControl(column));
  }
  byId("unlisted").textContent = matches.length > MOST_CONTROLS ? `${matches.length - MOST_CONTROLS} more: find them by name.` : "";
}

// A level that the model never saw is on the menu only in the row that has it.
function offerUnseen(menu, column) {
  const own = original(column);
  const offered = menu.querySelector(".unseen");
  if (offered?.value === own) return;
  offered?.remove();
  if (typeof own === "string" && !model.features[column].levels.includes(own)) {
    menu.append(make("option", { className: "unseen", value: own }, `${own} (unseen)`));
  }
}

export function showFields(invalidColumns = invalid) {
  invalid = invalidColumns;
  byId("controls").disabled = row() === null;
  byId("reset").disabled = row() === null;
  let longest = 0;
  for (const [column, control] of controls) {
    const feature = model.features[column];
    // A value that is not known yet is blank, and no gap.
    const value = edits()[column] ?? original(column);
    const text = String(value === null ? feature.gap : value ?? "");
    const isGap = value !== undefined && (feature.levels ? text : text.trim()) === feature.gap;
    const [exact, slider] = [control.querySelector("select, textarea, [type=text]"), control.querySelector("[type=range]")];
    control.classList.toggle("changed", isChanged(column));
    exact.ariaInvalid = invalid.includes(column);
    control.querySelector(".lock").ariaPressed = isLocked(column);
    control.querySelector(".gap").textContent = isGap ? aboutGap(feature) : "";
    if (feature.levels) offerUnseen(exact, column);
    if (feature.levels && value === undefined) exact.selectedIndex = -1;
    else if (exact.value !== text || exact.selectedIndex === -1) exact.value = text;
    slider?.classList.toggle("missing", isGap);
    if (slider) exact.placeholder = isGap ? "missing" : "";
    if (slider && value !== undefined) slider.value = Number(isGap ? feature.fill : isChanged(column) ? text : original(column));
    if (slider) longest = Math.max(longest, text.length);
  }
  byId("controls").style.setProperty("--longest", longest);
}

// Without columns, those that were last revealed.
export function highlight(columns = revealed) {
  const wanted = new Set(columns);
  for (const [column, control] of controls) control.classList.toggle("linked", wanted.has(column));
}

// Brings these columns' fields into view, even those that the filter or the limit had left out.
export function reveal(columns, name) {
  if (!columns.every((column) => controls.has(column))) {
    byId("filter").value = name;
    listControls();
    showFields();
  }
  revealed = columns;
  highlight();
  controls.get(columns.at(-1))?.scrollIntoView({ block: "nearest" });
  controls.get(columns[0])?.children[1].focus();
}

export function startFields(onChange, onLocksChange) {
  [update, onLock] = [onChange, onLocksChange];
  byId("filter").hidden = model.features.length <= FEW_FEATURES;
  byId("filter").addEventListener("input", () => {
    listControls();
    showFields();
  });
  byId("reset").addEventListener("click", () => {
    undoAll();
    revealed = [];
    highlight();
    update();
  });
  listControls();
}

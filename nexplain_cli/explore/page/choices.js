// The header: row, method, target and versus.
import { byId, setOptions } from "./dom.js";
import { model, row, state } from "./state.js";

const MENUS = ["method", "target", "versus"];

// Gives the value that is chosen in the end: the first, if the wanted one is not on offer.
function offer(id, values, wanted) {
  const chosen = values.includes(wanted) ? wanted : values[0];
  setOptions(byId(id), values.map((value) => new Option(value || "nothing", value, false, value === chosen)));
  return chosen;
}

// The target and the versus that were wanted stay in the state, and return with a method or a target that can have them.
function listMenus() {
  state.method = offer("method", Object.keys(model.targets), state.method);
  const target = offer("target", model.targets[state.method], state.target);
  const rivals = model.have_rivals.includes(target) ? model.rivals.filter((rival) => rival !== target) : [];
  // Nothing is set against itself, so the other class stands in for a default that is the target.
  const usual = rivals.includes(model.versus) || !model.versus ? model.versus : rivals.at(-1);
  offer("versus", [...new Set([...(rivals.length ? [usual] : []), "", ...rivals])], state.versus);
  byId("versus").disabled = !rivals.length;
}

export function choices() {
  return { row: row(), ...Object.fromEntries(MENUS.map((id) => [id, byId(id).value])) };
}

export function startChoices(update) {
  const box = byId("row");
  const readRow = () => {
    state.row = box.value;
    update();
  };
  box.value = state.row;
  box.addEventListener("input", readRow);
  const move = (step) => {
    box.value = Math.min(Math.max((row() ?? -step) + step, 0), model.rows - 1);
    readRow();
  };
  box.addEventListener("keydown", (event) => {
    const step = { ArrowUp: 1, ArrowDown: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    move(step);
  });
  byId("previous").addEventListener("click", () => move(-1));
  byId("next").addEventListener("click", () => move(1));
  for (const id of MENUS) {
    byId(id).addEventListener("change", () => {
      state[id] = byId(id).value;
      listMenus();
      update();
    });
  }
  byId("versus").parentElement.hidden = !model.rivals.length;
  listMenus();
}

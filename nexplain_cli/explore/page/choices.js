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

// The versus that was wanted stays in the state, and returns with a target that can have it.
function listMenus() {
  state.method = offer("method", Object.keys(model.targets), state.method);
  state.target = offer("target", model.targets[state.method], state.target);
  const isOutput = model.targets.contrib.includes(state.target);
  const rivals = isOutput ? model.rivals.filter((rival) => rival !== state.target) : [];
  offer("versus", [...new Set([...(rivals.length ? [model.versus] : []), "", ...rivals])], state.versus);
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
  box.addEventListener("keydown", (event) => {
    const step = { ArrowUp: 1, ArrowDown: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    box.value = Math.min(Math.max((row() ?? -step) + step, 0), model.rows - 1);
    readRow();
  });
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

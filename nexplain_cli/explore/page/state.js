// What the user chose and typed. It is kept as typed, so that a fragment is never taken for a value.
// The address's query holds the token.
export const model = await (await fetch(`model${location.search}`)).json();

// `edits` holds text by row and then by column: an edit never moves to another row. `locks` are columns, in every row.
// Until a target is chosen, each method has its own default.
export const state = { row: "0", method: model.method, target: "", versus: model.versus, edits: {}, locks: [], goal: {} };
// The last row that the server gave, as the input has it.
export const loaded = { row: null, values: [] };

// A browser may refuse storage, which costs only the memory across a reload.
try {
  Object.assign(state, JSON.parse(sessionStorage.getItem(model.key)));
} catch {}

export function save() {
  try {
    sessionStorage.setItem(model.key, JSON.stringify(state));
  } catch {}
}

export const row = () => (/^\s*\d+\s*$/.test(state.row) && Number(state.row) < model.rows ? Number(state.row) : null);
export const edits = () => state.edits[row()] ?? {};
export const original = (column) => (loaded.row === row() ? loaded.values[column] : undefined);

export const isLocked = (column) => state.locks.includes(column);

export function setLocked(column, locked) {
  state.locks = [...state.locks.filter((other) => other !== column), ...(locked ? [column] : [])];
}

export function edit(column, text) {
  state.edits[row()] = { ...edits(), [column]: text };
}

export function undo(column) {
  delete edits()[column];
}

export function undoAll() {
  delete state.edits[row()];
}

export function numberFault(text) {
  if (!text.trim()) return "is empty. Type a number.";
  if (!/^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(text.trim())) {
    return `must be a plain number, such as 1500 or -0.25, not “${text.slice(0, 40)}”.`;
  }
  return Number.isFinite(Number(text)) ? null : "has too many digits. Type a number nearer the data.";
}

function fault(column, text) {
  const { levels, gap, is_text, is_index, min, max } = model.features[column];
  if (levels || is_text || text.trim() === gap) return null;
  const fits = !is_index || (Number.isInteger(Number(text)) && Number(text) >= min && Number(text) <= max);
  return numberFault(text) ?? (fits ? null : `must be a whole number from ${min} to ${max}.`);
}

// Each names its field, and its column unless it is the Row box.
export function problems() {
  if (row() === null) {
    const found = state.row.trim() ? `There is no row ${state.row.slice(0, 40)}.` : "Row is empty.";
    return [{ error: `${found} Set Row to a whole number from 0 to ${model.rows - 1}.` }];
  }
  return Object.entries(edits())
    .filter(([column, text]) => fault(column, text))
    .map(([column, text]) => ({ column: Number(column), error: `${model.features[column].name} ${fault(column, text)}` }));
}

export function isChanged(column) {
  const text = edits()[column];
  if (text === undefined || fault(column, text)) return false;
  const { levels, gap, is_text } = model.features[column];
  if (is_text) return text !== original(column);
  if ((levels ? text : text.trim()) === gap) return original(column) !== null;
  return (levels ? text : Number(text)) !== original(column);
}

export function assignments() {
  return Object.entries(edits()).filter(([column]) => isChanged(column)).map(([column, text]) => {
    const { name, levels, is_text } = model.features[column];
    return `${name}=${levels || is_text ? text : text.trim()}`;
  });
}

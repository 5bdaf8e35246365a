// Asks the server after each change, and shows its answer or what is wrong. Every number comes from the server.
import { showChart, showOutputs } from "./chart.js";
import { choices, startChoices } from "./choices.js";
import { byId, sentence } from "./dom.js";
import { showExamples } from "./examples.js";
import { showFields, startFields } from "./fields.js";
import { forgetOutdatedChanges, showLocks, startLeast } from "./least.js";
import { showPictures } from "./pictures.js";
import { assignments, loaded, model, problems, row, save } from "./state.js";
import { showWords } from "./words.js";

const CONFLICT = 409;
// A request that has taken this many milliseconds is slow: the page says so, and a change cancels it.
const PATIENCE = 300;
const COPIED_FOR = 3000;
const main = document.querySelector("main");
let asking = false;
let askAgain = false;
let slow = null;
let copiedTimer;
// Why the results on show do not answer what is typed: a fault, or a mended one whose answer is still to come.
let refusal = null;
let stale = true;

async function ask(path, signal, more = {}) {
  const body = JSON.stringify({ ...choices(), set: assignments(), ...more });
  try {
    const response = await fetch(path + location.search, { method: "POST", headers: { "Content-Type": "application/json" }, body, signal });
    return { ...(await response.json()), mayRetry: response.status === CONFLICT };
  } catch {
    return { error: "nexplain is no longer running. Start it again, and open the new address that it prints." };
  }
}

function aboutRow() {
  if (row() === null) return "No row is chosen";
  const { id, label } = loaded.row === row() ? loaded : {};
  return [`Row ${row()} of ${model.rows}, counted from 0`, id && `id ${id}`, label && `label ${label}`].filter(Boolean).join(", ");
}

function showStatus() {
  const faults = [...problems(), ...(refusal ? [refusal] : [])];
  stale ||= faults.length > 0;
  byId("error").hidden = !faults.length;
  byId("faults").textContent = faults.map(({ error }) => error).join("\n");
  byId("retry").hidden = !refusal?.mayRetry;
  byId("working").hidden = !slow || faults.length > 0;
  byId("row").ariaInvalid = row() === null;
  byId("results").classList.toggle("stale", stale);
  byId("copy").disabled = stale || asking;
  if (stale) byId("commands").textContent = "";
  byId("about-row").textContent = aboutRow();
  showFields(faults.map(({ column }) => column));
}

function show(answer) {
  byId("results").hidden = false;
  byId("commands").textContent = answer.commands.join("\n\n");
  for (const part of [showOutputs, showPictures, showWords, showChart, showExamples]) part(answer);
}

// The server stops computing when the request is aborted.
async function explain() {
  const [request, started] = [new AbortController(), Date.now()];
  const timer = setInterval(() => {
    if (askAgain) return request.abort();
    byId("seconds").textContent = `${Math.floor((Date.now() - started) / 1000)} s`;
    if (slow) return;
    [slow, stale, refusal] = [request, true, null];
    byId("job").textContent = `Working on ${choices().method}. Any change stops it.`;
    showStatus();
  }, PATIENCE);
  const answer = await ask("explain", request.signal);
  clearInterval(timer);
  slow = null;
  if (request.signal.aborted) return;
  refusal = answer.error ? { ...answer, error: sentence(answer.error) } : null;
  if (!refusal) show(answer);
  stale &&= askAgain;
}

// The fields get their values first, whatever becomes of the explanation.
async function loadRow() {
  const wanted = row();
  const reply = await ask("row");
  refusal = reply.error ? reply : null;
  if (refusal) return;
  Object.assign(loaded, reply, { row: wanted });
  askAgain = true;
}

// One request at a time, and always one after the last change. An invalid field is asked as the row has it,
// so that not even the dimmed chart explains a fragment.
async function update() {
  const wasAsking = asking;
  main.ariaBusy = asking = askAgain = true;
  slow?.abort();
  byId("copied").textContent = "";
  save();
  forgetOutdatedChanges();
  showStatus();
  if (wasAsking) return;
  while (askAgain && row() !== null) {
    askAgain = false;
    await (loaded.row === row() ? explain() : loadRow());
    showStatus();
  }
  main.ariaBusy = asking = false;
  showStatus();
}

async function copy() {
  clearTimeout(copiedTimer);
  try {
    await navigator.clipboard.writeText(byId("commands").textContent);
    byId("copied").textContent = "Copied";
    copiedTimer = setTimeout(() => (byId("copied").textContent = ""), COPIED_FOR);
  } catch {
    getSelection().selectAllChildren(byId("commands"));
    byId("copied").textContent = "The browser would not copy. The text is selected for you.";
  }
}

document.title = `${model.title} - nexplain`;
byId("title").textContent = `${model.title}, ${model.task}`;
byId("copy").addEventListener("click", copy);
byId("retry").addEventListener("click", update);
if (!model.features.length) byId("inputs-heading").textContent = "Image";
startChoices(update);
startFields(update, showLocks);
startLeast(update, ask);
update();

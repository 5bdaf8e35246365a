// Asks the server after each change, and shows its answer or what is wrong. Every number comes from the server.
import { showChart, showOutputs } from "./chart.js";
import { choices, startChoices } from "./choices.js";
import { byId } from "./dom.js";
import { showExamples } from "./examples.js";
import { showFields, startFields } from "./fields.js";
import { forgetOutdatedChanges, startLeast } from "./least.js";
import { showPictures } from "./pictures.js";
import { assignments, model, problems, rememberOriginal, row, save } from "./state.js";
import { showWords } from "./words.js";

const OTHER_RUN = 409;
const main = document.querySelector("main");
let asking = false;
let askAgain = false;
// Why the results on show do not answer what is typed: a fault, or a mended one whose answer is still to come.
let refusal = null;
let stale = true;

async function ask(path, more = {}) {
  const body = JSON.stringify({ run: model.run, ...choices(), set: assignments(), ...more });
  try {
    const response = await fetch(path, { method: "POST", headers: { "Content-Type": "application/json" }, body });
    return { ...(await response.json()), needsReload: response.status === OTHER_RUN };
  } catch {
    return { error: "nexplain is no longer running. Start it again.", needsReload: true };
  }
}

function showStatus() {
  const faults = [...problems(), ...(refusal ? [refusal] : [])];
  stale ||= faults.length > 0;
  byId("error").hidden = !faults.length;
  byId("faults").textContent = faults.map(({ error }) => error).join("\n");
  byId("reload").hidden = !refusal?.needsReload;
  byId("row").ariaInvalid = row() === null;
  byId("results").classList.toggle("stale", stale);
  byId("copy").disabled = stale;
  if (stale) byId("commands").textContent = "";
  if (row() === null) byId("about-row").textContent = "No row is chosen";
  showFields(faults.map(({ column }) => column));
}

function show(answer) {
  const { row, id } = answer.explanation;
  const facts = [`Row ${row} of ${model.rows}, counted from 0`, id && `id ${id}`, answer.label && `label ${answer.label}`];
  byId("about-row").textContent = facts.filter(Boolean).join(", ");
  byId("commands").textContent = answer.commands.join("\n\n");
  rememberOriginal(row, answer.original);
  for (const part of [showOutputs, showPictures, showWords, showChart, showExamples]) part(answer);
}

// One request at a time, and always one after the last change. An invalid field is asked as the row has it,
// so that not even the dimmed chart explains a fragment.
async function update() {
  save();
  forgetOutdatedChanges();
  showStatus();
  askAgain = true;
  if (asking) return;
  main.ariaBusy = asking = true;
  while (askAgain && row() !== null) {
    askAgain = false;
    const answer = await ask("explain");
    refusal = answer.error ? answer : null;
    if (!refusal) show(answer);
    stale &&= askAgain;
    showStatus();
  }
  main.ariaBusy = asking = false;
}

document.title = `${model.title} - nexplain`;
byId("title").textContent = `${model.title}, ${model.task}`;
byId("copy").addEventListener("click", () => navigator.clipboard.writeText(byId("commands").textContent));
byId("reload").addEventListener("click", () => location.reload());
if (!model.features.length) byId("inputs-heading").textContent = "Image";
startChoices(update);
startFields(update);
startLeast(update, ask);
update();

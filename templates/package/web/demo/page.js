// The demo page: it replays the recorded calls, and then runs the model on the visitor's input.
import { ENTRIES, HAS_STATE } from "../engine.js";
import { invoke, onGrid, open, recorded, recordedCalls, replay } from "../replay.js";
import { Field, brief } from "./field.js";

const SHOWN = 12; // The values of an output.
const WARM_CALLS = 25;
const WARM_MILLISECONDS = 2000;

const find = (selector) => document.querySelector(selector);
const inMs = (milliseconds) => `${brief(milliseconds, 3)} ms`;

let model, calls, fields;
// With state, JAX's outputs hold only along the recorded run. This is its next call, or -1 off it.
let next = 0;

/** Loads the model and opens the form. Throws if the model does not agree with JAX. */
export async function start() {
  calls = await recordedCalls();
  const started = performance.now();
  model = await open();
  find("#times").textContent = `Loaded in ${inMs(performance.now() - started)}.`;
  find("[role=status]").textContent = "Comparing with JAX…";
  await replay(model).finally(openForm); // Also if it differs, so that the visitor can see where.
}

async function openForm() {
  for (const [entry, times] of await warmTimes()) {
    const median = times.sort((a, b) => a - b)[times.length >> 1];
    find("#times").append(` Warm median${HAS_STATE ? ` of ${entry}` : ""}: ${inMs(median)} over ${times.length} calls.`);
  }
  find("#recorded").append(...calls.map(({ label, entry }) => new Option(HAS_STATE && !label.includes(entry) ? `${label}: ${entry}` : label)));
  find("#recorded").onchange = action(() => choose(find("#recorded").selectedIndex));
  find("#arrays").onsubmit = action(run);
  find("#reset").onclick = action(reset);
  await reset();
  find("#arrays").hidden = false;
  if (find("#text")) await offerText();
}

async function offerText() {
  const { generate, hasChatTemplate } = await import("./text.js");
  const [text, count, isChat, reply] = ["textarea", "[type=number]", "[type=checkbox]", "output"].map((each) => find(`#text ${each}`));
  Object.assign(isChat, { checked: hasChatTemplate, disabled: !hasChatTemplate });
  find("#text").onsubmit = action(async () => {
    await reset();
    next = -1;
    for await (reply.value of generate(model, text.value, isChat.checked, count.valueAsNumber)) {
      await new Promise((resolve) => setTimeout(resolve)); // Lets the page draw the token.
    }
  });
  find("#text").hidden = false;
}

/** Times the first recorded run, over and over. The replay has warmed the runtime up. */
async function warmTimes() {
  const [times, deadline] = [new Map(), performance.now() + WARM_MILLISECONDS];
  const steps = calls.filter((call) => call.run === calls[0].run);
  const arrays = await Promise.all(steps.map(({ inputs }) => Promise.all(inputs.map(recorded))));
  for (let count = 0; count < 3 || (count < WARM_CALLS && performance.now() < deadline); count += steps.length) {
    await model.reset();
    for (const [place, { entry }] of steps.entries()) {
      const { milliseconds } = await invoke(model, entry, arrays[place]);
      times.set(entry, [...(times.get(entry) ?? []), milliseconds]);
    }
  }
  return times;
}

/** An event's handler, which holds the page's controls while it works, and shows its error. */
function action(work) {
  const hold = (isBusy) => document.querySelectorAll("button, #recorded").forEach((each) => (each.disabled = isBusy));
  return async (event) => {
    event.preventDefault();
    find("[role=alert]").textContent = "";
    hold(true);
    try {
      await work();
    } catch (error) {
      find("[role=alert]").textContent = error.message ?? error;
      find("table").hidden = true;
    }
    hold(false);
    (event.submitter ?? event.target).focus();
  };
}

async function choose(place) {
  const { entry, inputs } = calls[place];
  const arrays = await Promise.all(inputs.map(recorded));
  fields = ENTRIES[entry].inputs.map((port, index) => new Field(port, arrays[index]));
  find("#recorded").selectedIndex = place;
  find("#inputs").replaceChildren(...fields.map((field) => field.element));
}

async function reset() {
  await model.reset();
  next = 0;
  find("table").hidden = true;
  for (const each of document.querySelectorAll("#took, output")) each.textContent = "";
  await choose(0);
}

async function run() {
  const place = find("#recorded").selectedIndex;
  const call = calls[place];
  const { outputs, milliseconds } = await invoke(model, call.entry, await Promise.all(fields.map((field) => field.read())));
  const isRecorded = fields.every((field) => field.isRecorded) && (!HAS_STATE || place === next);
  const expected = isRecorded ? await Promise.all(call.outputs.map(recorded)) : [];
  next = isRecorded ? place + 1 : -1;
  find("#took").textContent = `This call took ${inMs(milliseconds)}.`;
  find("tbody").replaceChildren();
  ENTRIES[call.entry].outputs.forEach((port, index) => addRow(port, outputs[index], expected[index]));
  find("table").hidden = false;
  if (HAS_STATE && calls[next]) await choose(next);
}

function addRow({ name, grid }, { shape, data }, expected) {
  const values = onGrid(data, grid);
  const difference = (value, i) => (Object.is(value, values[i]) ? 0 : Math.abs(Number(value) - Number(values[i])));
  const error = expected?.data.reduce((most, value, i) => Math.max(most, difference(value, i)), 0);
  const theirs = expected ? `${summary(expected.data)}\nLargest difference: ${brief(error, 2)}` : `JAX was not run on this input${HAS_STATE ? " and state" : ""}.`;
  const row = find("tbody").insertRow();
  for (const text of [`${name}\n(${shape.join(", ")})`, summary(values), theirs]) row.insertCell().textContent = text;
}

function summary(values) {
  const first = Array.from(values.slice(0, SHOWN), (value) => brief(value)).join(" ");
  const top = values.reduce((best, value, i) => (value > values[best] ? i : best), 0);
  return `${first}${values.length > SHOWN ? " …" : ""}${values.length > 1 ? `\nLargest: ${brief(values[top])} at ${top}` : ""}`;
}

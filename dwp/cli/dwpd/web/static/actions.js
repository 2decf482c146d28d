// Performs the action of any button with `data-action`. The server draws each question that comes first.
// When an action is done, the document gets the event "acted", with its name and its result.

import { refresh } from "./live.js";

const dialog = document.getElementById("question");
const result = document.getElementById("result");
const underWay = new Set();
// What was typed in a dialog that was closed, until it is sent.
const drafts = new Map();

export function announce(text, { refused = false } = {}) {
  result.classList.toggle("refused", refused);
  result.querySelector("p").textContent = text;
}

async function post(address, values) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(values) };
  const response = await fetch(address, request).catch(() => {
    throw new Error("dwpd web does not answer. See whether this was done before you try again.");
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text;
}

// The same thing is never under way twice. A refusal is shown in its form, if that is still open.
async function once(action, control, work) {
  if (underWay.has(action.key)) return;
  const refusal = control.querySelector(".refusal");
  refusal?.replaceChildren();
  announce("");
  underWay.add(action.key);
  control.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    if (refusal && isShown(control)) refusal.textContent = error.message;
    else announce(error.message, { refused: true });
  } finally {
    underWay.delete(action.key);
    control.ariaBusy = null;
  }
}

const isShown = (form) => dialog.open && dialog.contains(form);

async function perform(action, values, form) {
  const text = await post(action.address, values);
  drafts.delete(action.key);
  if (isShown(form)) dialog.close();
  announce(text);
  refresh();
  document.dispatchEvent(new CustomEvent("acted", { detail: { name: action.name, text } }));
}

function typedIn(form) {
  const filled = [...form.querySelectorAll("input, select, textarea")].filter((field) => field.value);
  const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);
  return Object.fromEntries(filled.map(({ name, value, dataset }) => [name, "lines" in dataset ? lines(value) : value]));
}

function show(form) {
  dialog.replaceChildren(form);
  dialog.ariaLabel = form.querySelector("h2").textContent;
  dialog.ariaDescription = form.querySelector(".effect").textContent;
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("[autofocus]").focus();
}

async function ask(action, values, earlier) {
  const html = await post(`${action.address}/question`, values);
  const form = new DOMParser().parseFromString(html, "text/html").forms[0];
  if (!earlier) {
    for (const [name, value] of drafts.get(action.key) ?? []) form.elements[name].value = value;
    form.addEventListener("input", () => drafts.set(action.key, new FormData(form)));
  }
  form.elements.back.addEventListener("click", () => (earlier ? show(earlier) : dialog.close()));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const all = { ...values, ...typedIn(form), ...JSON.parse(form.dataset.pinned) };
    once(action, form, () => ("last" in form.dataset ? perform : ask)(action, all, form));
  });
  show(form);
}

function start(button) {
  const { action: address, values } = button.dataset;
  const action = { name: button.name, address, key: address + JSON.parse(values).task };
  once(action, button, () => (button.ariaHasPopup ? ask : perform)(action, JSON.parse(values), null));
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-action], #question button");
  // By the second click of two, another button may be under the pointer.
  if (button && event.detail > 1) event.preventDefault();
  else if (button?.dataset.action) start(button);
});

dialog.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  if (event.repeat && !event.target.matches("textarea")) event.preventDefault();
  else if (event.ctrlKey || event.metaKey || event.target.matches("form")) dialog.querySelector("form").requestSubmit();
});

result.querySelector("button").addEventListener("click", () => announce(""));

// Comments on lines, and what follows a decision. The tab keeps each task's comments until they are sent.

import { announce } from "./actions.js";
import { others, shortcut, shown } from "./review.js";

const DECISIONS = ["approve", "send-back"];
const { address, change } = shown.dataset;
const diff = shown.querySelector(".diff");
const comments = JSON.parse(sessionStorage.getItem(address)) ?? [];
const editors = new Map();

const lines = () => [...diff.querySelectorAll("details[open] .line")];
const isOn = (comment, { dataset }) =>
  comment.change === change && ["path", "side", "number"].every((key) => comment[key] === dataset[key]);

function placeOf(comment) {
  const notes = [comment.side === "old" && "removed", comment.change !== change && "in an earlier change"];
  return [`${comment.path}, line ${comment.number}`, ...notes.filter(Boolean)].join(", ");
}

function save() {
  const written = comments.filter((comment) => comment.text.trim());
  written.sort((a, b) => a.path.localeCompare(b.path) || a.number - b.number);
  sessionStorage.setItem(address, JSON.stringify(written));

  const message = written.map((each) => `${placeOf(each)}:\n> ${each.quote}\n${each.text.trim()}`).join("\n\n");
  for (const { dataset } of shown.querySelectorAll("[data-action]")) {
    dataset.values = JSON.stringify({ ...JSON.parse(dataset.values), comments: message });
  }

  const count = written.length ? `${written.length} unsent ${written.length === 1 ? "comment" : "comments"}` : "";
  const unsent = document.getElementById("unsent");
  if (unsent.textContent !== count) unsent.textContent = count;
}

function remove(comment) {
  editors.get(comment)?.remove();
  comments.splice(comments.indexOf(comment), 1);
  save();
}

function focusLine(line) {
  if (!line) return;
  line.tabIndex = -1;
  line.focus({ preventScroll: true });
  line.scrollIntoView({ block: "nearest" });
}

function newEditor(comment, line) {
  const editor = document.getElementById("comment").content.firstElementChild.cloneNode(true);
  const field = editor.querySelector("textarea");
  editor.querySelector("small").textContent = `Comment on ${placeOf(comment)}${line ? "" : `: ${comment.quote}`}`;
  field.value = comment.text;
  field.addEventListener("input", () => {
    comment.text = field.value;
    save();
  });
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    focusLine(line);
    if (!comment.text.trim()) remove(comment);
  });
  editor.querySelector("button").addEventListener("click", () => {
    focusLine(line);
    remove(comment);
  });
  editors.set(comment, editor);
  return editor;
}

function commentOn(line) {
  for (const empty of comments.filter((each) => !each.text.trim())) remove(empty);
  let comment = comments.find((each) => isOn(each, line));
  if (!comment) {
    const { path, side, number } = line.dataset;
    comment = { change, path, side, number, quote: line.querySelector(".code").textContent, text: "" };
    comments.push(comment);
    line.after(newEditor(comment, line));
  }
  const field = editors.get(comment).querySelector("textarea");
  field.focus();
  field.scrollIntoView({ block: "nearest" });
}

// A long diff comes in parts, so a comment's line may appear at any time.
function putBack() {
  for (const comment of comments.filter((each) => !editors.get(each)?.isConnected)) {
    if (comment.change === change) {
      const line = lines().find((each) => isOn(comment, each));
      line?.after(newEditor(comment, line));
    } else {
      const earlier = document.getElementById("earlier");
      earlier.append(newEditor(comment, null));
      earlier.hidden = false;
    }
  }
}

function onKey(event) {
  const key = shortcut(event);
  const line = event.target.closest(".line");
  const step = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (line && step) focusLine(lines()[lines().indexOf(line) + step]);
  else if (line && (key === "c" || key === "Enter")) commentOn(line);
  else if (key === "c") focusLine(lines().find((each) => each.getBoundingClientRect().top > 0) ?? lines().at(-1));
  else return;
  event.preventDefault();
}

// A diff that is still on its way, or that could not be fetched, is not there to be approved.
function offerApproval() {
  shown.querySelector("[name=approve]").disabled = !diff.querySelector(".diff-top");
}

function afterDecision({ detail: { name, text } }) {
  if (!DECISIONS.includes(name)) return;
  sessionStorage.removeItem(address);
  sessionStorage.setItem("result", text);
  location.assign(others()[0]?.href ?? shown.dataset.start);
}

if (diff) {
  diff.addEventListener("click", (event) => {
    const line = event.target.closest(".line");
    // Selecting code to copy it ends in a click too.
    if (line && !getSelection().toString()) commentOn(line);
  });
  diff.addEventListener("diff-loaded", putBack);
  diff.addEventListener("diff-loaded", offerApproval);
  document.addEventListener("keydown", onKey);
  document.addEventListener("acted", afterDecision);
  offerApproval();
  putBack();
  save();
}

// A screen reader hears of a live region's text only if that comes after the page.
addEventListener("load", () => {
  announce(sessionStorage.getItem("result") ?? "");
  sessionStorage.removeItem("result");
});

// Asks for this page again whenever there is news, and merges the answer into what is on the screen.
// One request is under way at a time, so an older answer cannot follow a newer one.
// After each merge the document gets the event "merged".

import { merge } from "./merge.js";

const POLL_MS = 300;
const RETRY_MS = 1000;
const PATIENCE_MS = 45_000; // A tunnel can go silent without closing.
const NO_ANSWER = "dwpd web does not answer, so this page may be out of date. Trying again…";
const FAILED = "This page could not be drawn, so it may be out of date. The terminal of dwpd web says why.";

const page = document.getElementById("page");
const connection = document.getElementById("connection");
const refreshes = [];
let turn = new AbortController();

// Shows the present state without waiting for news. Call it after an action. It never rejects.
export function refresh() {
  return new Promise((done) => {
    refreshes.push(done);
    turn.abort();
  });
}

class Refusal extends Error {}

// Returns the page's HTML, or nothing if it is still at the version `since`.
async function ask(since) {
  const address = new URL(location.href);
  if (since) address.searchParams.set("since", since);
  const signal = AbortSignal.any([turn.signal, AbortSignal.timeout(PATIENCE_MS)]);
  // With a cache, a browser makes tabs of the same address wait for each other.
  const response = await fetch(address, { signal, cache: "no-store" });
  const text = await response.text();
  if (response.ok) return text;
  if (response.status === 500) throw new Refusal(FAILED);
  throw response.status < 500 ? new Refusal(text) : new Error(response.statusText); // A proxy cannot reach it.
}

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  if (document.title !== fresh.title) document.title = fresh.title;
  merge(page, fresh.getElementById("page"));
  document.dispatchEvent(new Event("merged"));
}

// A screen reader would read the same words out again each time that they were set.
function say(words) {
  if (connection.textContent !== words) connection.textContent = words;
}

// Without `ms`, it lasts until the turn is ended.
function pause(ms) {
  return new Promise((done) => {
    if (turn.signal.aborted) done();
    turn.signal.addEventListener("abort", done);
    if (ms) setTimeout(done, ms);
  });
}

async function follow() {
  let isCurrent = true;
  for (;;) {
    turn = new AbortController();
    if (document.hidden && !refreshes.length) {
      isCurrent = false;
      await pause(); // A hidden tab costs nothing, and holds none of the browser's few connections.
      continue;
    }
    const callers = refreshes.splice(0);
    let rest = 0;
    try {
      const html = await ask(isCurrent && !callers.length && page.dataset.version);
      if (html) show(html);
      else rest = POLL_MS;
      isCurrent = true;
      say("");
    } catch (error) {
      if (turn.signal.aborted) {
        refreshes.push(...callers);
        continue;
      }
      [isCurrent, rest] = [false, RETRY_MS];
      say(error instanceof Refusal ? error.message : NO_ANSWER);
    }
    for (const done of callers) done();
    if (rest) await pause(rest);
  }
}

document.addEventListener("visibilitychange", () => turn.abort());
follow();

// Asks for this page again whenever there is news, and merges the answer into what is on the screen.
// After each merge the document gets the event "merged".

import { merge } from "./merge.js";

const RETRY_MS = 1000;
const page = document.getElementById("page");
const connection = document.getElementById("connection");

// Without `since`, the answer comes at once. Call it after an action.
export async function refresh(since) {
  const address = new URL(location.href);
  if (since) address.searchParams.set("since", since);
  const response = await fetch(address);
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  const fresh = new DOMParser().parseFromString(text, "text/html");
  document.title = fresh.title;
  merge(page, fresh.getElementById("page"));
  document.dispatchEvent(new Event("merged"));
}

// A hidden tab asks nothing, so it costs nothing and holds none of the browser's few connections.
async function visible() {
  while (document.hidden) {
    await new Promise((done) => document.addEventListener("visibilitychange", done, { once: true }));
  }
}

async function follow() {
  for (;;) {
    await visible();
    try {
      await refresh(page.dataset.version);
      connection.textContent = "";
    } catch (error) {
      connection.textContent = error instanceof TypeError ? "dwpd web does not answer." : error.message;
      await new Promise((done) => setTimeout(done, RETRY_MS));
    }
  }
}

follow();

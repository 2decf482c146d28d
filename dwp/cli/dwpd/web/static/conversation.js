// Appends a run's steps as they come, and stays at the end only while the reader is there.

import { fetchFragment, onEach } from "./fragment.js";

const PACE_MS = 500;
const SLOWEST_PACE_MS = 4000;
const RETRY_MS = 3000;
const NEAR_THE_END_PX = 24;

const pause = (ms) => new Promise((done) => setTimeout(done, ms));
const fetchSteps = async (log, query) => (await fetchFragment(log.dataset.source, query)).firstElementChild;

function append(log, steps) {
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_THE_END_PX;
  log.append(steps);
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

function say(log, words) {
  if (log.nextElementSibling.textContent !== words) log.nextElementSibling.textContent = words;
}

// A quiet log is asked for ever less often, unless the page has news.
async function rest(quietMs) {
  let wake;
  const news = new Promise((done) => (wake = done));
  document.addEventListener("merged", wake);
  setTimeout(wake, Math.min(quietMs / 4, SLOWEST_PACE_MS));
  await Promise.all([pause(PACE_MS), news]);
  document.removeEventListener("merged", wake);
}

async function follow(log) {
  let grewAt = performance.now();
  for (let query = {}; log.isConnected; await rest(performance.now() - grewAt)) {
    if (document.hidden) continue;
    try {
      const steps = await fetchSteps(log, query);
      query = { after: steps.dataset.after };
      if (steps.childElementCount) {
        append(log, steps);
        grewAt = performance.now();
      }
      say(log, log.childElementCount ? "" : query.after ? "Nothing has been printed yet." : "Nothing was printed.");
      if (!query.after) return;
    } catch (error) {
      say(log, error.message);
      await pause(RETRY_MS);
    }
  }
}

async function showEarlier(log, button) {
  button.disabled = true;
  try {
    const steps = await fetchSteps(log, { earlier: button.dataset.earlier });
    const fromTheEnd = log.scrollHeight - log.scrollTop;
    button.replaceWith(...steps.children);
    log.scrollTop = log.scrollHeight - fromTheEnd;
    log.focus({ preventScroll: true });
  } catch (error) {
    say(log, error.message);
    button.disabled = false;
  }
}

onEach(".conversation", (log) => {
  log.addEventListener("click", ({ target }) => target.dataset.earlier && showEarlier(log, target));
  follow(log);
});

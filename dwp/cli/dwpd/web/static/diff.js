// Loads a diff once, and each further part of it when the reader comes near or asks for it.

import { fetchFragment, onEach } from "./fragment.js";

const loading = new WeakMap();
const nearby = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => loadPart(entry.target)),
  { rootMargin: "100% 0px" },
);

async function fill(element, query) {
  try {
    element.replaceChildren(await fetchFragment(element.closest(".diff").dataset.source, query));
  } catch (error) {
    const reason = Object.assign(document.createElement("p"), { role: "alert", textContent: error.message });
    const again = Object.assign(document.createElement("button"), { type: "button", textContent: "Reload" });
    again.dataset.load = "again";
    element.replaceChildren(reason, again);
    return;
  }
  element.classList.remove("pending");
  element.dispatchEvent(new Event("diff-loaded", { bubbles: true }));
}

async function load(diff) {
  await fill(diff);
  for (const part of diff.querySelectorAll(".pending")) nearby.observe(part);
}

function loadPart(part) {
  nearby.unobserve(part);
  if (part.isConnected && part.matches(".pending") && !loading.has(part)) loading.set(part, fill(part, part.dataset));
  return loading.get(part);
}

async function goToFile(diff, { part, file }) {
  await loadPart(diff.querySelector(`.diff-part[data-part="${part}"]`));
  const heading = diff.querySelector(`[data-part="${part}"] > [data-file="${file}"] > summary`);
  heading?.scrollIntoView();
  heading?.focus();
}

async function onClick({ target, currentTarget: diff }) {
  if (target.dataset.load === "again") load(diff);
  if (target.dataset.load === "part") loadPart(target.closest(".diff-part"));
  if (target.dataset.load === "all") {
    target.disabled = true;
    for (const part of diff.querySelectorAll(".pending")) await loadPart(part);
    target.remove();
  }
}

onEach(".diff", (diff) => {
  diff.addEventListener("click", onClick);
  diff.addEventListener("click", (event) => {
    if (!event.target.matches("a[data-file]")) return;
    event.preventDefault();
    goToFile(diff, event.target.dataset);
  });
  load(diff);
});

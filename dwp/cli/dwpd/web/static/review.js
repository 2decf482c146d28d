// Going from change to change. Only the list follows the news: if the change on the screen is no longer
// in it, the reader is told so, and chooses when to leave.

const KEYS = { j: "#next", k: "#previous", a: "[name=approve]", s: "[name=send-back]", "?": "#keys summary" };

export const shown = document.getElementById("change");
const links = () => [...document.querySelectorAll("#waiting a")];
const isShown = (link) => link.pathname === shown.dataset.address;

// The key that was pressed, unless it is meant for a field, a dialog or the browser.
export function shortcut(event) {
  const isTaken = event.target.closest("input, select, textarea") || document.querySelector("dialog[open]");
  return isTaken || event.ctrlKey || event.metaKey || event.altKey ? null : event.key;
}

let place = 0;

// The other changes that wait, starting with the next.
export function others() {
  const rest = links().filter((link) => !isShown(link));
  return [...rest.slice(place), ...rest.slice(0, place)];
}

function warnIfOutdated(listed) {
  const notice = document.getElementById("outdated");
  const waiting = listed?.dataset.change ?? "none";
  if (waiting === (notice.dataset.waiting ?? shown.dataset.change)) return;
  notice.dataset.waiting = waiting;
  if (waiting === shown.dataset.change) notice.replaceChildren();
  else if (!listed) notice.replaceChildren("This change no longer waits for a review.");
  else {
    const link = Object.assign(document.createElement("a"), { href: listed.href, textContent: "Read the new one" });
    notice.replaceChildren("Another change has taken the place of this one. ", link);
  }
}

function compareWithList() {
  document.querySelector(".top a[href$='/review']").ariaCurrent = "page";
  const listed = links().find(isShown);
  if (listed) {
    listed.ariaCurrent = "page";
    place = links().indexOf(listed);
  }
  for (const button of shown.querySelectorAll("#previous, #next")) button.disabled = !others().length;
  warnIfOutdated(listed);
}

function openFirst() {
  // What came of the last decision stays on the screen when the next change opens by itself.
  const result = document.querySelector("#result p")?.textContent;
  if (result && links().length) sessionStorage.setItem("result", result);
  links()[0]?.click();
}

if (shown.dataset.change) {
  history.replaceState(null, "", shown.dataset.address);
  compareWithList();
  const current = links().find(isShown);
  current?.parentElement.scrollTo(current.offsetLeft - current.offsetWidth / 2, current.offsetTop - current.offsetHeight);
  document.addEventListener("merged", compareWithList);
  document.getElementById("next").addEventListener("click", () => others().at(0).click());
  document.getElementById("previous").addEventListener("click", () => others().at(-1).click());
  document.addEventListener("keydown", (event) => {
    const control = !event.repeat && KEYS[shortcut(event)];
    if (control) document.querySelector(control)?.click();
  });
} else {
  document.addEventListener("merged", openFirst);
  openFirst(); // News may have come before this script did.
}

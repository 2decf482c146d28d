// Fetches a piece of a page that the server has drawn. A refusal is thrown, with its reason.

export async function fetchFragment(source, query = {}) {
  const address = new URL(source, location.href);
  for (const [name, value] of Object.entries(query)) address.searchParams.set(name, value);
  const response = await fetch(address).catch(() => Promise.reject(new Error("dwpd web does not answer.")));
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return Object.assign(document.createElement("template"), { innerHTML: text }).content;
}

// Calls `start` once for each element that matches, now or after a later merge.
export function onEach(selector, start) {
  const started = new WeakSet();
  const look = () => {
    for (const element of document.querySelectorAll(selector)) {
      if (!started.has(element)) start(element);
      started.add(element);
    }
  };
  document.addEventListener("merged", look);
  look();
}

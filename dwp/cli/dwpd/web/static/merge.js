// Makes a node equal to a fresh copy while touching as little as it can, so that scrolling, focus,
// selection and typed text survive. Elements are matched by id or name, or else by their order,
// so a button that is about to be pressed never turns into that of another action.
// An element with `data-keep` belongs to a script, and is replaced only when its id changes.

const READERS_OWN = new Set(["open"]);

// `inUse` is found once, before any change, since asking for the selection makes a browser lay the page out.
export function merge(shown, fresh, inUse = [document.activeElement, getSelection().anchorNode]) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    mergeText(shown, fresh.data);
  } else if (!shown.hasAttribute("data-keep")) {
    mergeAttributes(shown, fresh);
    mergeChildren(shown, fresh, inUse);
  }
}

// Replacing all of a text would drop a selection in the part that has stayed.
function mergeText(shown, text) {
  const old = shown.data;
  let same = 0;
  while (same < old.length && old[same] === text[same]) same++;
  shown.replaceData(same, old.length - same, text.slice(same));
}

function mergeAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (READERS_OWN.has(name) || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

function mergeChildren(shown, fresh, inUse) {
  const keyOf = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? node.getAttribute?.("name") ?? ""}`;
  const unused = Map.groupBy([...shown.childNodes].reverse(), keyOf);
  const wanted = [...fresh.childNodes].map((node) => {
    const old = unused.get(keyOf(node))?.pop();
    if (old) merge(old, node, inUse);
    return old ?? node;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  arrange(shown, wanted, inUse);
}

// Moving an element resets its focus, selection and scrolling. So text moves around elements, and
// elements move around the one that the reader is using.
function arrange(parent, wanted, inUse) {
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node.parentNode === parent && node.nodeType === Node.ELEMENT_NODE) {
      const isNextElement = next?.nodeType === Node.TEXT_NODE && next.nextElementSibling === node;
      if (isNextElement || inUse.some((each) => node.contains(each))) next = node;
    }
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// Makes a node equal to a fresh copy while touching as little as it can, so that scrolling, focus,
// selection and typed text survive. Elements are matched by id, or else by their order.
// An element with `data-keep` belongs to a script, and is replaced only when its id changes.

const READERS_OWN = new Set(["open"]);

export function merge(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
  } else if (!shown.hasAttribute("data-keep")) {
    mergeAttributes(shown, fresh);
    mergeChildren(shown, fresh);
  }
}

function mergeAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (READERS_OWN.has(name) || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

function mergeChildren(shown, fresh) {
  const keyOf = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const unused = Map.groupBy([...shown.childNodes].reverse(), keyOf);
  const wanted = [...fresh.childNodes].map((node) => {
    const old = unused.get(keyOf(node))?.pop();
    if (old) merge(old, node);
    return old ?? node;
  });
  // Moving an element takes its focus away, so what has gone is removed first, and text moves around it.
  for (const node of [...unused.values()].flat()) node.remove();
  let next = shown.firstChild;
  for (const node of wanted) {
    if (node.parentNode === shown && node.contains(document.activeElement)) next = node;
    if (node === next) next = next.nextSibling;
    else shown.insertBefore(node, next);
  }
}

// Elements are built here and never from markup, so that text from a config or the network stays text.

export const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Leaves unchanged text alone, so that a selection survives and a screen reader does not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Leaves an unchanged drawing alone, so that a paused page costs nothing to paint. */
export function setShapes(parent, shapes) {
  const isSame =
    shapes.length === parent.children.length && shapes.every((each, i) => each.isEqualNode(parent.children[i]));
  if (!isSame) parent.replaceChildren(...shapes);
}

/** One child for each item, kept for as long as its key is. Focus and a half-made click then outlive a redraw. */
export function setChildren(parent, items, keyOf, create, update = () => {}) {
  const wanted = new Map(items.map((item) => [String(keyOf(item)), item]));
  for (const child of [...parent.children]) if (!wanted.has(child.dataset.key)) child.remove();
  const present = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  [...wanted].forEach(([key, item], index) => {
    const child = present.get(key) ?? create(item);
    child.dataset.key = key;
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
    update(child, item);
  });
}

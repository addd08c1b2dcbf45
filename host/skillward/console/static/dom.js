// Building the page. A string only ever becomes a text node, so nothing from a plugin can be markup.

const STEERING = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

/** Spell out the characters that would be invisible, or would reorder their neighbours. */
const plain = (text) => text.replace(STEERING, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : plain(String(child))));

export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
  return element;
}

/** h("a.big", {href, onclick}, "text"). The attributes may be left out, and a false child is skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(children[0]?.constructor === Object ? children.shift() : {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Show a list, and keep the elements of items that were there, so that focus and open details survive a refresh. */
export function sync(container, items, keyOf, render) {
  const keys = new Set(items.map(keyOf));
  for (const child of [...container.children]) if (!keys.has(child.key)) child.remove();
  const kept = new Map([...container.children].map((child) => [child.key, child]));
  items.forEach((item, index) => {
    const element = kept.get(keyOf(item)) ?? Object.assign(render(item), { key: keyOf(item) });
    if (container.children[index] !== element) container.insertBefore(element, container.children[index] ?? null);
  });
}

export function download(name, bytes) {
  // Of no type that a browser would show, whatever the plugin called it.
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const link = (page, parameters) => `#${page}?${new URLSearchParams(parameters)}`;

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const sentence = (text) =>
  text.replace(/^(it|its|a|the|there|that|saving|another) /, (word) => word[0].toUpperCase() + word.slice(1));

export function duration(ms) {
  if (ms == null) return "–";
  return ms < 999.5 ? `${Number(ms.toPrecision(3))} ms` : `${(ms / 1000).toFixed(1)} s`;
}

export function moment(when) {
  const date = new Date(when);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  const text = date.toLocaleString([], {
    ...day,
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    hour12: false,
  });
  return h("time.muted", { datetime: date.toISOString(), title: date.toISOString() }, text);
}

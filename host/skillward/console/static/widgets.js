// The parts that several pages have.

import { counted, fill, h, sentence } from "./dom.js";

const TONES = new Map([
  ...["enabled", "healthy", "ok", "granted"].map((word) => [word, "good"]),
  ...["degraded", "denied", "rate_limited", "approval_required", "not granted", "draft", "not saved"].map((word) => [
    word,
    "warn",
  ]),
  ...["disabled", "unchecked", "running", "hidden", "read", "write", "execute", "admin"].map((word) => [word, "plain"]),
]);
const PAGE = 100;

export const badge = (word) => h(`span.badge.${TONES.get(word) ?? "bad"}`, word);

export const notice = (tone, text) => h(`p.notice.${tone}`, sentence(text));

export const empty = (...text) => h("p.empty", text);

export const code = (text) => h("pre", { tabindex: 0 }, text);

export function toast(text, tone = "good") {
  const element = h(`p.toast.${tone}`, { onclick: () => element.remove() }, sentence(text));
  fill(document.querySelector("#toasts"), element);
  setTimeout(() => element.remove(), tone === "good" ? 4000 : 20_000);
}

/** Do work for a button, one at a time. It is not `disabled` meanwhile, which would lose the keyboard's place. */
export async function busy(element, work) {
  if (element.ariaBusy || element.ariaDisabled) return;
  element.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    toast(error.message, "bad");
  } finally {
    element.ariaBusy = null;
  }
}

export const button = (label, work, kind = "") =>
  h(`button${kind && `.${kind}`}`, { type: "button", onclick: (event) => busy(event.currentTarget, work) }, label);

/** Ctrl, or Command, with this key. */
export function shortcut(element, key, work) {
  element.addEventListener("keydown", (event) => {
    if (event.key !== key || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    work();
  });
}

/** Whether the operator agrees. The safe answer has the focus. */
export function agree(title, text, verb) {
  const answers = [h("button", { value: "no", autofocus: true }, "Cancel"), h("button.danger", { value: "yes" }, verb)];
  const dialog = h(
    "dialog",
    { "aria-label": title },
    h("h2", title),
    h("p", sentence(text)),
    h("div.actions", answers),
  );
  for (const answer of answers) answer.onclick = () => dialog.close(answer.value);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}

export const choice = (options, attributes) =>
  h(
    "select",
    attributes,
    Object.entries(options).map(([value, label]) => Object.assign(h("option", label), { value })),
  );

/** A list of links with a filter. Tab stops once in it, and the arrow keys move within it. */
export function finder(noun, { href, words, render }) {
  let items = [],
    chosen = null,
    room = PAGE;
  const search = h("input", { type: "search", placeholder: `Filter ${noun}s`, "aria-label": `Filter ${noun}s` });
  const list = h("div.rows"),
    foot = h("div.foot.muted");

  function draw() {
    const terms = search.value.toLowerCase().split(/\s+/);
    const found = items.filter((item) => terms.every((term) => item.words.includes(term)));
    const focused = list.contains(document.activeElement) && document.activeElement.getAttribute("href");
    fill(
      list,
      found.slice(0, room).map((item) => h("a.row", { href: item.href }, render(item.value))),
    );
    const more = () => {
      room += PAGE;
      draw();
      list.children[room - PAGE].focus();
    };
    const tally =
      found.length < items.length ? `${found.length} of ${counted(items.length, noun)}` : counted(items.length, noun);
    fill(foot, tally, found.length > room && button("Show more", more));
    mark();
    row(focused)?.focus();
  }

  const row = (address) => [...list.children].find((child) => child.getAttribute("href") === address);

  function mark() {
    const stop = row(chosen) ?? list.firstChild;
    for (const child of list.children) {
      child.ariaCurrent = child.getAttribute("href") === chosen ? "true" : null;
      child.tabIndex = child === stop ? 0 : -1;
    }
  }

  function onkeydown(event) {
    const stops = [search, ...list.children],
      step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !stops.includes(event.target)) return;
    event.preventDefault();
    stops[stops.indexOf(event.target) + step]?.focus();
  }

  search.oninput = () => {
    room = PAGE;
    draw();
  };
  return {
    element: h("aside.card.finder", { onkeydown, "aria-label": `${noun}s` }, search, list, foot),
    show(values) {
      items = values.map((value) => ({ value, href: href(value), words: words(value).toLowerCase() }));
      draw();
    },
    choose(address) {
      chosen = address;
      mark();
    },
  };
}

/** A list beside what is chosen in it. A narrow window has room for one of the two. */
export function split(page, list) {
  const detail = h("section.detail"),
    element = h("div.split", list.element, detail);
  let turn = 0;
  let shown;
  return {
    element,
    /** Show what `build` gives, unless something else has been chosen meanwhile. */
    async open(address, build, { focus = true } = {}) {
      const mine = ++turn,
        before = document.activeElement;
      list.choose(address);
      const content = await Promise.resolve()
        .then(build)
        .catch((error) => notice("bad", error.message));
      if (mine !== turn || content === shown) return; // putting it in again would take the focus from a typist
      shown = content;
      const hadFocus = detail.contains(document.activeElement);
      element.classList.toggle("open", Boolean(address));
      fill(
        detail,
        address && h("a.back", { href: `#${page}` }, `← All ${page === "editor" ? "files" : page}`),
        content,
      );
      if (address && (hadFocus || (focus && before === document.activeElement))) detail.querySelector("h2")?.focus();
    },
  };
}

export const heading = (title, ...beside) => h("div.title", h("h2", { tabindex: -1 }, title), beside);

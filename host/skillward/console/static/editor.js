// The Editor page. Each file that was opened keeps its text, saved or not, for as long as the tab lives.

import { get, post } from "./api.js";
import { counted, fill, h, link } from "./dom.js";
import { TEMPLATES } from "./templates.js";
import { agree, badge, button, choice, code, finder, heading, notice, shortcut, split, toast } from "./widgets.js";

const address = ({ name }) => link("editor", { name });

function sourceArea() {
  const area = h("textarea.source", {
    spellcheck: "false",
    wrap: "off",
    autocapitalize: "off",
    "aria-label": "Source",
  });
  const gutter = h("div.gutter.muted", { "aria-hidden": "true" });
  const type = (event, text) => {
    event.preventDefault();
    document.execCommand("insertText", false, text); // which keeps the history for undo
  };
  let leaving = false;
  area.onkeydown = (event) => {
    const isBare = !(event.shiftKey || event.ctrlKey || event.metaKey || event.altKey || event.isComposing);
    const line = area.value.slice(0, area.selectionStart).split("\n").pop();
    if (isBare && event.key === "Tab" && !leaving && area.selectionStart === area.selectionEnd) type(event, "    ");
    if (isBare && event.key === "Enter")
      type(event, `\n${line.match(/^[ \t]*/)[0]}${line.trimEnd().endsWith(":") ? "    " : ""}`);
    leaving = event.key === "Escape";
  };
  const number = () =>
    fill(
      gutter,
      area.value
        .split("\n")
        .map((_, index) => index + 1)
        .join("\n"),
    );
  area.addEventListener("input", number);
  area.onscroll = () => (gutter.scrollTop = area.scrollTop);
  return { area, number, element: h("div.code", gutter, area) };
}

function verdictCard({ problem, skills, notes }, saving) {
  const title = problem ? (saving ? "Kept as a draft" : "It does not pass") : saving ? "Saved" : "It passes the check";
  const named = (skill) =>
    skill.tools.map((name) =>
      h("li", h("code", saving ? h("a", { href: link("tools", { name, skill: skill.name }) }, name) : name)),
    );
  return h(
    "section.card",
    { "aria-label": "Verdict" },
    h("div.title", h("h3", title), badge(problem ? "broken" : "ok")),
    problem && [saving && h("p.muted", "Your text is safe, and whatever ran before still runs."), code(problem)],
    skills.length > 0 && h("ul.rules", skills.map(named)),
    saving && skills.some((skill) => skill.is_new) && h("p.muted", "It is live behind the wall, with nothing granted."),
    notes.map((note) => notice("warn", note)),
  );
}

export function editorPage() {
  const sheets = new Map();
  const list = finder("file", {
    href: address,
    words: (file) => file.name,
    render: (file) => [h("strong.clipped", file.name), file.draft ? badge("draft") : file.isNew && badge("not saved")],
  });
  const panes = split("editor", list),
    about = h("p.muted");
  let folder;
  let known = new Set();

  /** `stored` is what the server last said of the file. One that is new has no revision. */
  function sheet(name, stored) {
    const { area, number, element } = sourceArea(),
      output = h("div", { role: "status" }),
      state = h("span.muted");
    const isDirty = () => !stored.revision || area.value !== stored.text.replace(/\r\n?/g, "\n");
    const report = (verdict, saving) => fill(output, verdictCard(verdict, saving)).scrollIntoView({ block: "nearest" });
    function update() {
      fill(state, isDirty() ? "Not saved" : stored.problem ? "A draft, which is not live" : "Saved");
      remove.hidden = !folder && Boolean(stored.revision);
      discard.hidden = !stored.problem || !stored.saved;
    }
    function load(file) {
      stored = file;
      area.value = file.text;
      fill(output, file.problem && verdictCard({ problem: file.problem, skills: [], notes: [] }, true));
      number();
      update();
    }
    async function save(overwrite = false) {
      try {
        stored = await post("save", { name, text: area.value, revision: stored.revision ?? null, overwrite });
        report(stored.verdict, true);
        update();
        await refresh();
      } catch (error) {
        if (!error.conflict) throw error;
        const theirs = await get("file", { name, latest: true }).catch(() => null);
        const mine = async () =>
          (await agree(`Overwrite ${name}?`, "The other version will be lost.", "Overwrite")) && save(true);
        const adopt = async () =>
          (await agree("Drop your changes?", "Your text will be replaced by the other version.", "Drop")) &&
          load(theirs);
        const differs = theirs && theirs.text !== area.value;
        fill(
          output,
          h(
            "section.card",
            { "aria-label": "Conflict" },
            notice("warn", `${error.message}. Nothing was saved, and your text is still above.`),
            differs && h("details", h("summary", "The other version"), code(theirs.text)),
            h(
              "div.actions",
              button("Overwrite it", mine, "danger"),
              differs && button("Take the other version", adopt),
            ),
          ),
        ).scrollIntoView({ block: "nearest" });
      }
    }
    const discard = button("Discard the draft", async () => {
      if (!(await agree("Discard the draft?", "The editor goes back to the version that runs.", "Discard"))) return;
      await post("discard", { name, revision: stored.revision });
      load(await get("file", { name }));
      area.focus();
      await refresh();
    });
    const remove = button(
      "Delete",
      async () => {
        if (!(await agree(`Delete ${name}?`, "The file is deleted for good, and its skills are turned off.", "Delete")))
          return;
        if (stored.revision) await post("delete", { name, revision: stored.revision });
        sheets.delete(name);
        toast(`${name} is deleted.`);
        location.hash = "editor";
        await refresh();
      },
      "danger",
    );
    const saver = Object.assign(
      button("Save", () => save(), "primary"),
      { disabled: !folder },
    );
    const check = button("Check", async () => report(await post("check", { name, text: area.value }), false));
    const keys = h("span.muted.keys", "Ctrl+S saves. Esc, then Tab, leaves the text.");
    const card = h(
      "section.card",
      heading(name, state),
      element,
      h("div.actions", saver, check, discard, remove, keys),
    );
    shortcut(card, "s", () => saver.click());
    area.addEventListener("input", update);
    load(stored);
    return { content: [card, output], isDirty, revision: () => stored.revision };
  }

  function starter() {
    const name = h("input", {
      required: true,
      pattern: "[A-Za-z][A-Za-z0-9_\\-]{0,39}(\\.py)?",
      title: "A letter, then letters, digits, _ or -",
      autocomplete: "off",
      placeholder: "greeter",
    });
    const template = choice(Object.fromEntries(Object.keys(TEMPLATES).map((label) => [label, label])));
    function onsubmit(event) {
      event.preventDefault();
      const stem = name.value.replace(/\.py$/, ""),
        file = `${stem}.py`;
      if (!sheets.has(file) && !known.has(file))
        sheets.set(file, sheet(file, { text: TEMPLATES[template.value].replaceAll("NAME", stem) }));
      location.hash = address({ name: file });
    }
    const fields = h("div.fields", h("label", "Name", name), h("label", "Template", template));
    return h("form.card", { onsubmit }, heading("New tool"), fields, h("div.actions", h("button.primary", "Start")));
  }

  async function opened(name) {
    if (!sheets.get(name)?.isDirty()) {
      const file = await get("file", { name });
      const held = sheets.get(name); // which may have been typed in meanwhile
      if (!held?.isDirty() && file.revision !== held?.revision()) sheets.set(name, sheet(name, file));
    }
    return sheets.get(name).content;
  }

  async function refresh() {
    const answer = await get("files");
    folder = answer.folder;
    known = new Set(answer.files.map((file) => file.name));
    const unsaved = [...sheets].filter(([name, each]) => !each.revision() && !known.has(name));
    list.show([...answer.files, ...unsaved.map(([name]) => ({ name, isNew: true }))]);
    const off = [
      "Saving and deleting are off. To turn them on, set ",
      h("code", "console.edit"),
      " in the policy to one of its ",
      h("code", "plugins"),
      " folders.",
    ];
    fill(about, folder ? [`${counted(answer.files.length, "file")} in `, h("code", folder)] : off);
  }

  addEventListener(
    "beforeunload",
    (event) => [...sheets.values()].some((each) => each.isDirty()) && event.preventDefault(),
  );
  return {
    element: h("div.page", h("div.bar", about, h("a.button", { href: "#editor?new" }, "New tool")), panes.element),
    async open(file) {
      await refresh();
      await panes.open(file.name ? address(file) : "new" in file && "#editor?new", () =>
        file.name ? opened(file.name) : starter(),
      );
    },
    refresh,
  };
}

// The Skills page: each skill's status, its grant beside its request, and what an operator can do with it.

import { get, post, request } from "./api.js";
import { caller, callerFields } from "./caller.js";
import { counted, download, fill, h, link } from "./dom.js";
import { agree, badge, busy, button, code, empty, finder, heading, notice, split, toast } from "./widgets.js";

const ORDER = ["unhealthy", "broken", "degraded", "enabled", "disabled"];
const MAX_UPLOAD = 100e6;
const address = ({ name, source }) => link("skills", { name, source: source ?? "" });

/** A table of the policy, as pairs of a dotted key and one value. */
const rules = (value, key = "") => {
  if (Array.isArray(value)) return value.flatMap((item) => rules(item, key));
  if (value && typeof value === "object")
    return Object.entries(value).flatMap(([name, item]) => rules(item, key ? `${key}.${name}` : name));
  return [[key, String(value)]];
};

const rule = (key, value, mark) => h("li", h("span", h("code.muted", key), " ", h("code", value)), mark);

function permissions(skill) {
  const grant = rules(skill.grant),
    unmet = skill.requests.some((row) => !row.granted);
  const requests = skill.requests.map((row) =>
    rule(row.key, row.value, badge(row.granted ? "granted" : "not granted")),
  );
  return h(
    "div.pair",
    h(
      "section.card",
      { "aria-label": "Requests" },
      h("h3", "It requests"),
      requests.length ? h("ul.rules", requests) : h("p.muted", "Nothing."),
      unmet &&
        h(
          "p.muted",
          "The console grants nothing. To review and grant this, run ",
          h("code", `skillward enable ${skill.name}`),
          ".",
        ),
    ),
    h(
      "section.card",
      { "aria-label": "Grant" },
      h("h3", "The policy grants"),
      grant.length
        ? h(
            "ul.rules",
            grant.map((pair) => rule(...pair)),
          )
        : h("p.muted", "Nothing: no files, programs or network."),
    ),
  );
}

function tools(skill) {
  const runs = !["disabled", "broken"].includes(skill.status);
  const rows = skill.tools.map((tool) => {
    const name = runs ? h("a", { href: link("tools", { name: tool.name, skill: skill.name }) }, tool.name) : tool.name;
    const marks = h("span.marks", !tool.offered && badge("hidden"), badge(tool.level));
    return h("li", h("span", h("code", name), h("span.muted.clipped", tool.description.split("\n")[0])), marks);
  });
  const rejected = Object.entries(skill.rejected).map(([name, why]) =>
    notice("warn", `${name} cannot be offered: ${why}`),
  );
  return (
    rows.length + rejected.length > 0 &&
    h("section.card", h("h3", counted(rows.length, "tool")), h("ul.rules", rows), rejected)
  );
}

export function skillsPage() {
  let chosen = {},
    shown;
  const list = finder("skill", {
    href: address,
    words: (skill) => `${skill.name} ${skill.status} ${skill.source} ${skill.description}`,
    render: (skill) => [
      h("strong.clipped", skill.name),
      badge(skill.status),
      h("span.muted.clipped", skill.description || skill.source),
    ],
  });
  const panes = split("skills", list),
    tally = h("p.muted");

  function detail(skill) {
    const { name } = skill,
      source = skill.source ?? "",
      report = h("div", { role: "status" });
    const turn = (enabled) => async () => {
      await post("switch", { name, source, enabled });
      toast(`${name} is ${enabled ? "enabled" : "disabled"}.`);
      await refresh();
    };
    async function health() {
      const checkup = await post("health", { name, caller: caller() });
      const line = h("div.title", h("h3", "Health"), badge(checkup.status));
      fill(
        report,
        h("section.card", line, checkup.message && h("p", checkup.message), checkup.problems.map(code), callerFields),
      );
    }
    async function remove() {
      if (
        !(await agree(
          `Delete ${source}?`,
          "The package is deleted and its skills are turned off. What they stored stays.",
          "Delete",
        ))
      )
        return;
      await post("remove", { source });
      toast(`${source} is deleted.`);
      chosen = {};
      location.hash = "skills";
      await refresh();
    }
    const save = async () => download(`${name}.zip`, await (await request("GET", "export", { name })).blob());
    const actions = [
      skill.can_enable && button("Enable", turn(true), "primary"),
      skill.can_disable && button("Disable", turn(false)),
      skill.can_disable && button("Check health", health),
      skill.file && h("a.button", { href: link("editor", { name: skill.file }) }, "Edit"),
      skill.is_package && button("Export", save),
      skill.installed && button("Delete", remove, "danger"),
    ];
    const problem = (tone) => (text) => (text.trim().includes("\n") ? code(text) : notice(tone, text));
    return [
      h(
        "section.card",
        heading(name, badge(skill.status), h("span.muted", source)),
        skill.description && h("p.prose", skill.description),
        skill.error && problem(skill.status === "degraded" ? "warn" : "bad")(skill.error),
        skill.notes.map(problem("warn")),
        h("div.actions", actions),
      ),
      report,
      skill.status !== "broken" || skill.tools.length ? permissions(skill) : null,
      tools(skill),
    ];
  }

  const load = () => get("skill", { name: chosen.name, source: chosen.source ?? "" });

  function open(parameters, focus = true) {
    chosen = parameters;
    if (!chosen.name)
      return panes.open(null, () => empty("Choose a skill to see what it may do, or drop a zip here to import one."));
    return panes.open(address(chosen), async () => detail((shown = await load())), { focus });
  }

  async function refresh() {
    const skills = (await get("skills")).sort((a, b) => ORDER.indexOf(a.status) - ORDER.indexOf(b.status));
    list.show(skills);
    const groups = Object.groupBy(skills, (skill) => skill.status);
    fill(
      tally,
      Object.entries(groups)
        .map(([status, group]) => `${group.length.toLocaleString("en")} ${status}`)
        .join(" · "),
    );
    if (chosen.name && JSON.stringify(await load().catch(() => null)) !== JSON.stringify(shown))
      await open(chosen, false);
  }

  async function install(file, replace = false) {
    if (file.size > MAX_UPLOAD) throw new Error(`${file.name} is larger than 100MB; use \`skillward install\`.`);
    try {
      const { installed, refused } = await (await request("POST", "import", { replace }, file)).json();
      const problems = Object.entries(refused)
        .map(([label, why]) => `\n${label} was refused: ${why}`)
        .join("");
      toast(
        `Imported ${installed.map((skill) => skill.name).join(", ")}. That grants nothing, and turns nothing on.${problems}`,
        problems ? "bad" : "good",
      );
      await refresh();
      location.hash = address(installed[0]);
    } catch (error) {
      if (!error.conflict) throw new Error(`${file.name} was not imported: ${error.message.replace(/^skill: /, "")}`);
      if (await agree("Replace it?", `${error.message}. The new one would keep its grant.`, "Replace"))
        await install(file, true);
    }
  }

  const picker = h("input", { type: "file", accept: ".zip,.skill,.md,.tgz,.gz", multiple: true, hidden: true });
  const importer = h("button", { type: "button", onclick: () => picker.click() }, "Import a zip…");
  const take = (files) =>
    busy(importer, async () => {
      for (const file of files) await install(file);
    });
  picker.onchange = () => {
    take([...picker.files]);
    picker.value = "";
  };
  const element = h("div.page", h("div.bar", tally, importer, picker), panes.element);
  const hover = (isOver) => (event) =>
    element.classList.toggle("dropping", isOver && event.dataTransfer.types.includes("Files"));
  Object.assign(element, { ondragover: hover(true), ondragleave: hover(false) });
  element.ondrop = (event) => {
    hover(false)(event);
    take([...event.dataTransfer.files]);
  };
  return { element, open, refresh };
}

// The Tools page: trying a tool. The call takes the same path as any other, and is audited.

import { get, post } from "./api.js";
import { caller, callerFields } from "./caller.js";
import { fill, h, link } from "./dom.js";
import { schemaFields } from "./form.js";
import { result } from "./result.js";
import { badge, busy, button, empty, finder, heading, notice, shortcut, split } from "./widgets.js";

const address = ({ name, skill }) => link("tools", { name, skill });

async function detail({ name, skill: owner }) {
  const skill = await get("skill", { name: owner });
  const tool = skill.tools.find((each) => each.name === name);
  if (!tool) throw new Error(`${owner} has no tool ${name}.`);
  const shared = !name.startsWith(`${owner}_`); // by all SKILL.md packages
  const fields = schemaFields(tool.input_schema, new Map(shared ? [["skill", owner]] : []));
  const output = h("div", { role: "status" }),
    run = h("button.primary", "Run");
  let asking;
  const stop = Object.assign(
    button("Stop", () => post("stop", asking)),
    { hidden: true },
  );

  async function call() {
    const text = fields.read();
    if (!form.reportValidity()) return;
    asking = { caller: caller(), audience: skill.audience };
    fill(output);
    const slow = setTimeout(() => (stop.hidden = false), 300);
    try {
      fill(output, result(await post("call", { tool: name, arguments: text, ...asking })));
      output.scrollIntoView({ block: "nearest" });
    } finally {
      clearTimeout(slow);
      if (document.activeElement === stop) run.focus();
      stop.hidden = true;
    }
  }

  const form = h("form.stack", fields.elements, callerFields, h("div.actions", run, stop, fields.toggle));
  form.onsubmit = (event) => {
    event.preventDefault();
    busy(run, call);
  };
  shortcut(form, "Enter", () => form.requestSubmit());
  return [
    h(
      "section.card",
      heading(name, badge(tool.level), h("a", { href: link("skills", { name: owner, source: skill.source }) }, owner)),
      tool.description && h("p.prose", tool.description),
      !tool.offered && notice("warn", "The policy hides this tool. Run it to see which rule does."),
      form,
    ),
    output,
  ];
}

export function toolsPage() {
  const list = finder("tool", {
    href: address,
    words: (tool) => `${tool.name} ${tool.skill} ${tool.level} ${tool.description}`,
    render: (tool) => [
      h("strong.clipped", tool.name.startsWith(`${tool.skill}_`) ? tool.name : `${tool.skill}: ${tool.name}`),
      badge(tool.offered ? tool.level : "hidden"),
      h("span.muted.clipped", tool.description),
    ],
  });
  const panes = split("tools", list);
  return {
    element: h(
      "div.page",
      h(
        "div.bar",
        h(
          "p.muted",
          "Calls made here are real. They run behind the wall, and are audited. The console makes no scheduled calls.",
        ),
      ),
      panes.element,
    ),
    open: (tool) =>
      panes.open(tool.name && address(tool), () =>
        tool.name ? detail(tool) : empty("Choose a tool of an enabled skill to try it."),
      ),
    refresh: async () => list.show(await get("tools")),
  };
}

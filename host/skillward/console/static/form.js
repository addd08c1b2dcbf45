// A form from a tool's schema. It gives the arguments as JSON text, in which a large integer keeps its digits.

import { h } from "./dom.js";
import { choice } from "./widgets.js";

const isObject = (value) => value?.constructor === Object;

/** The one type that a field has apart from null, if it has just one. */
function narrowed(schema) {
  const all = Array.isArray(schema.anyOf) ? schema.anyOf : [schema.type].flat().map((type) => ({ ...schema, type }));
  const others = all.filter((option) => option?.type !== "null");
  return { only: others.length === 1 && isObject(others[0]) ? others[0] : {}, nullable: others.length < all.length };
}

/** A control whose value is JSON text, unless it `isText`. */
function control({ type, enum: values }) {
  const options = Array.isArray(values) ? values : type === "boolean" && [true, false];
  if (options) {
    const select = choice({ "": "" });
    select.append(
      ...options.map((value) =>
        Object.assign(h("option", typeof value === "string" ? value : JSON.stringify(value)), {
          value: JSON.stringify(value),
        }),
      ),
    );
    return { element: select, kind: type === "boolean" ? type : "choice" };
  }
  if (type === "integer" || type === "number")
    return { element: h("input", { autocomplete: "off" }), kind: type, isNumber: true };
  if (type === "string")
    return { element: h("textarea", { rows: 1, spellcheck: "false" }), kind: "text", isText: true };
  return {
    element: h("textarea.source", { rows: 2, spellcheck: "false" }),
    kind: typeof type === "string" ? `${type}, as JSON` : "JSON",
  };
}

function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

function field(name, given, required, preset) {
  const schema = isObject(given) ? given : {},
    { only, nullable } = narrowed(schema);
  const { element, kind, isText, isNumber } = control(only);
  if (schema.default != null) {
    const text = `Default: ${typeof schema.default === "string" ? schema.default : JSON.stringify(schema.default)}`;
    if (element.options) element.options[0].text = text;
    else element.placeholder = text;
  }
  if (preset) element.value = isText ? preset : JSON.stringify(preset);
  element.oninput = () => element.setCustomValidity("");
  const about = [h("code", name), h("span.muted", ` ${kind}${required ? ", required" : ""}`)];
  return {
    element: h(
      "label",
      h("span", about),
      typeof schema.description === "string" && h("span.muted.hint", schema.description),
      element,
    ),
    /** Its `"name": value`; or nothing, if it is left out or is not valid. */
    read() {
      const text = isText ? element.value : element.value.trim(),
        pair = (value) => [`${JSON.stringify(name)}: ${value}`];
      if (!text && !required) return [];
      if (!text && nullable) return pair("null");
      if (isText) return pair(JSON.stringify(text));
      if (isJson(text)) return pair(text);
      // Numbers as people type them (+5, .5, 007) go as text, which the tool reads by its own type.
      if (isNumber && /^[+-]?(\d+\.?\d*|\.\d+)$/.test(text)) return pair(JSON.stringify(text));
      element.setCustomValidity(
        !text
          ? "This needs a value."
          : isNumber
            ? "Write a number, such as 1200.5."
            : 'Write JSON, such as ["a", "b"].',
      );
      return [];
    },
  };
}

export function schemaFields(schema, presets) {
  const required = Array.isArray(schema.required) ? schema.required : [];
  const properties = Object.entries(isObject(schema.properties) ? schema.properties : {});
  const fields = properties.map(([name, property]) =>
    field(name, property, required.includes(name), presets.get(name)),
  );
  const read = () => `{${fields.flatMap((each) => each.read()).join(", ")}}`;

  // For what a form cannot say: an empty text in place of a default, or arguments that the schema does not list.
  const whole = h("textarea.source", { rows: 5, spellcheck: "false", "aria-label": "Arguments", hidden: true });
  const form = h(
    "div.stack",
    fields.length ? fields.map((each) => each.element) : h("p.muted", "It lists no arguments."),
  );
  const toggle = h("input", { type: "checkbox" });
  toggle.onchange = () => {
    if (toggle.checked) whole.value = read();
    for (const each of form.querySelectorAll("input, select, textarea")) each.disabled = toggle.checked;
    [form.hidden, whole.hidden] = [toggle.checked, !toggle.checked];
  };
  return {
    elements: [form, whole],
    toggle: h("label.check", toggle, "Edit as JSON"),
    read: () => (toggle.checked ? whole.value : read()),
  };
}

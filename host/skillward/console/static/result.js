// What a call gave back. Only pictures made of pixels are shown; any other file, SVG and HTML too, is a download.

import { post } from "./api.js";
import { counted, download, h } from "./dom.js";
import { badge, button, code } from "./widgets.js";

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

function file({ name, type, size, data }) {
  const save = () =>
    download(
      name,
      Uint8Array.from(atob(data), (char) => char.charCodeAt(0)),
    );
  return h(
    "div.stack",
    data &&
      PICTURES.includes(type) &&
      h("img", { src: `data:${type};base64,${data}`, alt: "The picture that the tool returned" }),
    h(
      "div.actions",
      h("code", name),
      h("span.muted", `${type}, ${counted(size, "byte")}`),
      data === null ? "Too large for the console." : button("Download", save),
    ),
  );
}

export function result(outcome, title = "Result") {
  const element = h("section.card", { "aria-label": "Result", tabindex: -1 });
  const answer = (approve) => async () => {
    const next = result(await post("answer", { id: outcome.approval, approve }), title);
    element.replaceWith(next);
    next.focus();
  };
  const parts = outcome.approval
    ? [
        h("p", "The policy asks for approval of this call."),
        h("div.actions", button("Approve", answer(true), "primary"), button("Reject", answer(false))),
      ]
    : [
        outcome.text && code(outcome.text),
        outcome.value && code(outcome.value),
        outcome.rule && h("p.muted", "Decided by the rule ", h("code", outcome.rule), "."),
        outcome.traceback && h("details", h("summary", "Traceback"), code(outcome.traceback)),
        outcome.files.map(file),
      ];
  element.append(
    h("div.title", h("h3", title), badge(outcome.code === "ok" ? "tool_error" : (outcome.code ?? "ok"))),
    h("div.stack", parts),
  );
  return element;
}

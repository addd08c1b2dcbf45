// Who the console calls as. It is one choice for all tools and health checks.

import { fill, h } from "./dom.js";

const [user, roles, attributes] = ["none", "support, admin", "tenant=acme, region=eu"].map((placeholder) =>
  h("input", { placeholder, spellcheck: "false", autocomplete: "off" }),
);
const agent = h("select"),
  profile = h("label", "Profile", agent),
  summary = h("summary");
const list = (field) =>
  field.value
    .split(",")
    .map((part) => part.trim())
    .filter(Boolean);
const describe = () =>
  fill(
    summary,
    `Call as: ${[user.value || "no user", ...list(roles), agent.value, ...list(attributes)].filter(Boolean).join(", ")}`,
  );
let profiles;

export const callerFields = h(
  "details.caller",
  { oninput: describe },
  describe(),
  h("div.fields", h("label", "User", user), h("label", "Roles", roles), h("label", "Attributes", attributes), profile),
);

export function setProfiles(names) {
  if (profiles === String(names)) return;
  profiles = String(names);
  profile.hidden = !names.length;
  fill(
    agent,
    Object.assign(h("option", "none"), { value: "" }),
    names.map((name) => Object.assign(h("option", name), { value: name })),
  );
  describe();
}

export function caller() {
  const pairs = list(attributes).map((pair) => pair.match(/^(.+?)\s*=\s*(.*)$/)?.slice(1));
  if (!pairs.every(Boolean)) throw new Error("Write each attribute as NAME=VALUE.");
  return {
    user: user.value.trim() || null,
    roles: list(roles),
    agent: agent.value || null,
    attributes: Object.fromEntries(pairs),
  };
}

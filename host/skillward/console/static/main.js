// The frame around the pages. Each page is made once, so what was typed in one is there on coming back.

import { activityPage } from "./activity.js";
import { get, repeat, takeCode } from "./api.js";
import { setProfiles } from "./caller.js";
import { fill, h, sentence } from "./dom.js";
import { editorPage } from "./editor.js";
import { skillsPage } from "./skills.js";
import { toolsPage } from "./tools.js";

const MAKERS = new Map(
  Object.entries({ skills: skillsPage, tools: toolsPage, activity: activityPage, editor: editorPage }),
);
const [main, banner, waiting, policy] = ["main", "#banner", "#waiting", "#policy"].map((name) =>
  document.querySelector(name),
);
const pages = new Map();
let current, edition;

function warn(text) {
  text = sentence(text ?? "");
  if (banner.textContent !== text) fill(banner, text);
  banner.hidden = !text;
}

async function route() {
  await takeCode();
  const [wanted, query] = location.hash.slice(1).split("?");
  const name = MAKERS.has(wanted) ? wanted : "skills";
  if (!pages.has(name)) pages.set(name, MAKERS.get(name)());
  const page = pages.get(name),
    arrived = page !== current;
  current = page;
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#${name}` ? "page" : null;
  if (arrived) {
    const title = name[0].toUpperCase() + name.slice(1);
    document.title = `${title} · Skillward`;
    fill(main, h("h1.unseen", title), page.element);
  }
  await Promise.all([page.open?.(Object.fromEntries(new URLSearchParams(query))), arrived && page.refresh()]);
}

async function look() {
  const status = await get("status");
  warn(
    status.policy_error && `The policy's file has a mistake, so the last good one is in force: ${status.policy_error}`,
  );
  fill(policy, status.policy?.split("/").pop() ?? "No policy").title = status.policy ?? "";
  fill(waiting, status.waiting, h("span.unseen", " waiting for approval")).hidden = !status.waiting;
  setProfiles(status.agents);
  const before = edition;
  edition = status.edition;
  if (before && before !== edition) await current.refresh();
}

const navigate = () => route().catch((error) => warn(error.message));
addEventListener("hashchange", navigate);
addEventListener("trouble", (event) => warn(event.detail));
// A file that is dropped beside the mark must not replace the page.
for (const name of ["dragover", "drop"])
  addEventListener(name, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
await takeCode();
navigate();
repeat(main, 2, look)();

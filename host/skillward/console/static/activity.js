// The Activity page: approvals, rate and latency, the latest records, errors, and each tool's figures.

import { get, repeat } from "./api.js";
import { approvalsPanel } from "./approvals.js";
import { chart } from "./charts.js";
import { duration, fill, h, moment, sync } from "./dom.js";
import { badge, choice, code } from "./widgets.js";

const WINDOWS = { "5m": "Last 5 minutes", "1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days" };
const OUTCOMES = [
  "ok",
  "running",
  "denied",
  "rate_limited",
  "tool_error",
  "invalid_arguments",
  "timeout",
  "limit_exceeded",
  "crashed",
  "unavailable",
];
const FACTS = {
  tool: "Tool",
  user: "User",
  arguments: "Arguments",
  message: "Message",
  rule: "Rule",
  address: "Address",
  via: "Called by",
  detail: "Detail",
};
const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: value < 100 ? 3 : 21 });

const subject = (record) =>
  ["call", "start"].includes(record.event)
    ? record.tool
    : `${record.event}: ${record.tool ?? record.address ?? record.message}`;

const facts = (record, ...more) =>
  h(
    "div.stack.inset",
    h(
      "dl",
      Object.entries(FACTS).map(([name, label]) => record[name] && [h("dt.muted", label), h("dd", record[name])]),
      more,
    ),
    record.traceback && code(record.traceback),
  );

const recordRow = (record) =>
  h(
    "details",
    h(
      "summary.record",
      moment(record.time),
      badge(record.outcome),
      h("code.clipped", subject(record)),
      h("span.muted.clipped.user", record.user),
      h("span.muted.took", record.duration_ms != null && duration(record.duration_ms)),
    ),
    facts(record),
  );

function errorRow({ latest, fix }) {
  const summary = h(
    "summary.error",
    h("strong"),
    badge(latest.outcome),
    h("code.clipped", subject(latest)),
    h("span.muted.clipped", latest.message),
  );
  return h(
    "details",
    summary,
    facts(
      latest,
      h("dt.muted", "Likely fix"),
      h(
        "dd",
        fix.split("`").map((part, index) => (index % 2 ? h("code", part) : part)),
      ),
    ),
  );
}

function toolRow(row) {
  const memory = row.memory ? `${Math.round(row.memory / 1e6)} MB` : "–";
  const cells = [
    ...[row.calls, row.failures, row.denials].map(number),
    ...[row.p50_ms, row.p95_ms, row.p99_ms].map(duration),
    memory,
  ];
  return h(
    "tr",
    h("th", { scope: "row" }, h("code", row.tool)),
    cells.map((cell) => h("td", cell)),
  );
}

function charts({ timeline, seconds }) {
  const [unit, length] = seconds < 60 ? ["second", 1] : seconds < 3600 ? ["minute", 60] : ["hour", 3600];
  const rate = (name, tone, count) => ({ name, tone, value: (bucket) => (count(bucket) * length) / seconds });
  const rates = [rate("all", "main", (b) => b.calls), rate("failed or denied", "bad", (b) => b.failures + b.denials)];
  const latencies = [
    { name: "p95", tone: "faint", value: (b) => b.p95_ms ?? 0 },
    { name: "p50", tone: "main", value: (b) => b.p50_ms ?? 0 },
  ];
  return [chart(`Calls per ${unit}`, timeline, rates, number), chart("Latency", timeline, latencies, duration)];
}

export function activityPage() {
  const approvals = approvalsPanel(),
    element = h("div.page");
  const span = Object.assign(choice(WINDOWS, { "aria-label": "Period" }), { value: "1h" });
  const order = choice({ busiest: "Busiest", slowest: "Slowest" }, { "aria-label": "Order of tools" });
  const outcome = choice(
    { "": "Any outcome", ...Object.fromEntries(OUTCOMES.map((each) => [each, each])) },
    { "aria-label": "Outcome" },
  );
  const [skill, user] = ["Skill", "User"].map((name) =>
    h("input", { type: "search", placeholder: name, "aria-label": name }),
  );
  const paused = h("input", { type: "checkbox" });
  const totals = h("p.totals"),
    plots = h("div.pair"),
    tools = h("tbody"),
    moreErrors = h("span.muted"),
    moreTools = h("span.muted");
  const records = h("div.lines"),
    errors = h("div.lines.tall");

  async function showRecords() {
    const latest = await get("records", { skill: skill.value.trim(), user: user.value.trim(), outcome: outcome.value });
    sync(records, latest, (record) => `${record.seq} ${record.time} ${record.outcome}`, recordRow);
    records.dataset.empty = "No such records.";
  }

  async function showFigures() {
    const figures = await get("figures", { window: span.value });
    const total = (name) =>
      h("span", h("strong", number(figures.timeline.reduce((sum, bucket) => sum + bucket[name], 0))), ` ${name}`);
    fill(totals, ["calls", "failures", "denials"].map(total));
    fill(plots, charts(figures));
    fill(tools, figures[order.value].map(toolRow));
    fill(
      moreTools,
      figures.tools > figures[order.value].length && `${figures[order.value].length} of ${number(figures.tools)}`,
    );
    fill(
      moreErrors,
      figures.error_groups > figures.errors.length &&
        `the latest ${figures.errors.length} of ${number(figures.error_groups)} kinds`,
    );
    // One that is open stays as it is, or it would close under its reader each time that it happened again.
    if (!errors.querySelector("[open]")) {
      sync(errors, figures.errors, ({ latest }) => `${latest.seq} ${latest.time}`, errorRow);
      figures.errors.forEach(({ count }, index) =>
        fill(errors.children[index].querySelector("strong"), `${number(count)}×`),
      );
    }
    errors.dataset.empty = "No errors in this period.";
  }

  let asked = false;
  const pollRecords = repeat(element, 1, async () => {
    if (asked || !paused.checked) await showRecords();
    asked = false;
  });
  function refreshRecords() {
    asked = true;
    return pollRecords();
  }
  records.addEventListener("toggle", (event) => (paused.checked ||= event.target.open), true); // to let it be read
  const refreshFigures = repeat(element, 5, showFigures);
  order.onchange = refreshFigures;
  span.onchange = () => {
    fill(errors);
    refreshFigures();
  };
  const columns = ["Tool", "Calls", "Failures", "Denials", "p50", "p95", "p99", "Memory"].map((name) =>
    h("th", { scope: "col" }, name),
  );
  fill(
    element,
    approvals.element,
    h("div.bar", totals, span),
    plots,
    h(
      "div.pair.uneven",
      h(
        "section.card",
        { "aria-label": "Live calls" },
        h("div.title.spread", h("h2", "Live calls"), h("label.check", paused, "Pause")),
        h("div.filters", { onchange: refreshRecords }, outcome, skill, user),
        records,
      ),
      h("section.card", { "aria-label": "Errors" }, h("div.title", h("h2", "Errors"), moreErrors), errors),
    ),
    h(
      "section.card",
      { "aria-label": "Figures for each tool" },
      h("div.title.spread", h("div.title", h("h2", "Tools"), moreTools), order),
      h("div.scrolls", { tabindex: 0 }, h("table", h("thead", h("tr", columns)), tools)),
    ),
  );
  return { element, refresh: () => Promise.all([approvals.refresh(), refreshRecords(), refreshFigures()]) };
}

// A bar for each stretch of time. `series` are drawn in order, each over the one before.

import { h } from "./dom.js";

/** The next round number, so that the scale's labels are short. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}

export function chart(title, buckets, series, show) {
  const peak = Math.max(...buckets.map(series[0].value)),
    top = ceiling(peak);
  const days = new Date(buckets.at(-1).start) - new Date(buckets[0].start) > 20 * 3600e3 ? { weekday: "short" } : {};
  const when = (bucket) =>
    new Date(bucket.start).toLocaleString([], { ...days, hour: "2-digit", minute: "2-digit", hour12: false });
  const column = (bucket) => {
    const bars = series
      .filter(({ value }) => value(bucket))
      .map(({ tone, value }) => {
        const bar = h(`i.${tone}`);
        bar.style.height = `${(100 * value(bucket)) / top}%`;
        return bar;
      });
    return h(
      "span",
      { title: [when(bucket), ...series.map(({ name, value }) => `${name}: ${show(value(bucket))}`)].join("\n") },
      bars,
    );
  };
  return h(
    "figure.card.chart",
    h(
      "figcaption.title",
      h("h3", title),
      series.map(({ name, tone }) => h("span.legend.muted", h(`i.${tone}`), name)),
    ),
    h(
      "div.scale.muted",
      { "aria-hidden": "true" },
      [top, top / 2, 0].map((value) => h("span", show(value))),
    ),
    h("div.plot", { role: "img", "aria-label": `${title}: the peak is ${show(peak)}` }, buckets.map(column)),
    h(
      "div.axis.muted",
      { "aria-hidden": "true" },
      [buckets[0], buckets[buckets.length >> 1], buckets.at(-1)].map((bucket) => h("span", when(bucket))),
    ),
  );
}

// The calls that wait for an answer, in any host on this state folder.

import { get, post, repeat } from "./api.js";
import { fill, h, moment, sync } from "./dom.js";
import { result } from "./result.js";
import { button, code, notice } from "./widgets.js";

export function approvalsPanel() {
  const title = h("h2"),
    list = h("div.stack"),
    last = h("div", { role: "status" });
  const waiting = h("section.card.attention", { "aria-label": "Approvals", hidden: true }, title, list);
  const element = h("div.stack.quiet", waiting, last);

  function render(approval) {
    const { id } = approval,
      row = h("article.stack");
    const answer = (approve) => async () => {
      fill(
        last,
        result(await post("answer", { id, approve }), `${approval.tool} was ${approve ? "approved" : "rejected"}`),
      );
      await refresh();
      last.firstChild.focus({ preventScroll: true });
    };
    const draw = ({ shown, whole, obstacle }) =>
      fill(
        row,
        h(
          "div.title",
          h("strong", approval.user ?? "A caller with no user"),
          "asked at",
          moment(approval.asked * 1000),
        ),
        code(whole ? shown : `${shown}…`),
        obstacle && notice("warn", obstacle),
        h(
          "div.actions",
          // Nothing is approved that has not been shown in full.
          !whole &&
            button("Show all of it", async () =>
              draw(await get("approval", { id }))
                .querySelector("pre")
                .focus(),
            ),
          whole && !obstacle && button("Approve", answer(true), "primary"),
          button("Reject", answer(false)),
        ),
      );
    return draw(approval);
  }

  /** The rest have moved up, and a click that was meant for one call must not answer the next. */
  function holdBack() {
    for (const each of list.querySelectorAll("button")) {
      each.ariaDisabled = "true";
      setTimeout(() => (each.ariaDisabled = null), 700);
    }
  }

  const refresh = repeat(element, 2, async () => {
    const { total, oldest } = await get("approvals");
    waiting.hidden = !total;
    fill(title, `Waiting for approval (${total > oldest.length ? `the oldest ${oldest.length} of ` : ""}${total})`);
    const before = [...list.children];
    sync(list, oldest, (approval) => `${approval.id} ${approval.obstacle}`, render);
    if (before.some((row) => !row.isConnected)) holdBack();
  });
  return { element, refresh };
}

// The dialog that shows one record whole.

import { Channel } from "./api.js";
import { byId, element, failure, grouped } from "./dom.js";
import { enlargeable } from "./enlarge.js";
import { build } from "./markup.js";
import { events, shownPage } from "./records.js";
import { current, go, onChange } from "./state.js";
import { setSteps } from "./steps.js";

const channel = new Channel();
const dialog = byId("detail");
const content = byId("detail-content");
let shown = null;

async function load(record) {
  byId("detail-title").textContent = `Record ${grouped(record)}`;
  byId("payload").href = `download?${new URLSearchParams({ record, split: current().split })}`;
  byId("payload").hidden = true;
  content.replaceChildren(element("p", { class: "empty" }, ["Reading…"]));
  try {
    const answer = await channel.ask("record", { record });
    if (!answer) return;
    content.replaceChildren(enlargeable(build(answer.content)));
    byId("payload").hidden = false;
    setSteps(answer.steps, answer.plots);
  } catch (error) {
    content.replaceChildren(failure(error, () => load(record)));
  }
}

/** The state that shows the record before or after this one, or null if there is none. */
function neighbour(direction) {
  const { record, where, start } = current();
  const page = shownPage();
  const index = page?.positions.indexOf(record) ?? -1;
  if (index < 0) return where || record + direction < 0 ? null : { record: record + direction };
  if (page.positions[index + direction] !== undefined) {
    return { record: page.positions[index + direction] };
  }
  const beyond = direction > 0 ? page.following : page.preceding;
  return beyond === null ? null : { record: beyond, start: Math.max(start + direction * page.size, 0) };
}

function drawArrows() {
  byId("previous-record").setAttribute("aria-disabled", !neighbour(-1));
  byId("next-record").setAttribute("aria-disabled", !neighbour(1));
}

for (const [id, direction] of [["previous-record", -1], ["next-record", 1]]) {
  byId(id).addEventListener("click", () => {
    const changes = neighbour(direction);
    if (changes) go({ ...changes, step: 0 }, { replace: true });
  });
}

const close = () => go({ record: null, step: 0 });
byId("close").addEventListener("click", close);
dialog.addEventListener("close", () => dialog.open || current().record === null || close());
dialog.addEventListener("pointerdown", ({ target, clientX, clientY }) => {
  if (target !== dialog) return;
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  if (clientX < left || clientX > right || clientY < top || clientY > bottom) close();
});
events.addEventListener("page", drawArrows);
for (const change of ["renumber", "edition"]) {
  events.addEventListener(change, () => shown === null || load(shown));
}

onChange(({ record }) => {
  drawArrows();
  if (record === shown) return;
  shown = record;
  setSteps(0);
  if (record === null) {
    channel.abandon();
    content.replaceChildren(); // This also stops any sound.
    dialog.close();
  } else {
    if (!dialog.open) dialog.showModal();
    load(record);
  }
});

// The page of records, with its filter, its layout and its pager.

import { Channel } from "./api.js";
import { build, byId, element, failure, grouped, notice } from "./dom.js";
import { address, current, go, onChange } from "./state.js";

const channel = new Channel();
const content = byId("records");
let requested = null; // the part of the state that the page was last loaded for
let page = null;
let count = null; // the number of matching records, once it is known

/** Dispatches "load" when a request starts, "page" when it ends, and "renumber" after damage. */
export const events = new EventTarget();

export const shownPage = () => page;

export function setCount(value) {
  count = value ?? null;
  drawPager();
}

/** Reads the page again if damage has changed the records' numbers since the page was read. */
export function checkNumbering({ renumbered }) {
  if (!renumbered || !page || page.renumbered) return;
  load();
  events.dispatchEvent(new Event("renumber"));
}

async function load() {
  const { where, start, layout } = current();
  content.setAttribute("aria-busy", "true");
  byId("where").removeAttribute("aria-invalid");
  page = null;
  drawPager();
  events.dispatchEvent(new Event("load"));
  try {
    const answer = await channel.ask("records", { where, start, layout });
    if (!answer) return;
    page = answer;
    content.replaceChildren(page.content ? build(page.content) : emptyMessage(where, start));
  } catch (error) {
    content.replaceChildren(failure(error, load));
    byId("where").setAttribute("aria-invalid", Boolean(where) && error.status === 400);
  }
  content.setAttribute("aria-busy", "false");
  content.scrollTo(0, 0);
  for (const link of content.querySelectorAll("a[data-record]")) {
    link.href = address({ record: Number(link.dataset.record), step: 0 });
  }
  byId("page-notices").replaceChildren(...(page?.notices ?? []).map(notice));
  drawPager();
  drawLayouts();
  events.dispatchEvent(new Event("page"));
}

function emptyMessage(where, start) {
  let message = where ? "No record matches this filter." : "This source has no records.";
  if (start) message = where ? "There are no more matches." : `There is no record ${grouped(start)}.`;
  return element("p", { class: "empty" }, [message]);
}

function drawPager() {
  const { where, start } = current();
  const shown = page?.positions.length ?? 0;
  let text = content.getAttribute("aria-busy") === "true" ? "Reading…" : "";
  if (shown) {
    const first = where ? start + 1 : start; // Records have numbers from 0, and matches are counted.
    text = `${where ? "Matches" : "Records"} ${grouped(first)}–${grouped(first + shown - 1)}`;
    if (count !== null) text += ` of ${grouped(count)}`;
  }
  if (byId("range").textContent !== text) byId("range").textContent = text;
  // A button that is `disabled` would lose the keyboard's focus.
  for (const [id, target] of Object.entries(targets())) {
    byId(id).setAttribute("aria-disabled", target === null);
  }
}

/** Where each of the pager's buttons leads, or null for nowhere. */
function targets() {
  const { start } = current();
  const last = page && count ? Math.floor((count - 1) / page.size) * page.size : null;
  const hasMore = page !== null && page.following !== null;
  return {
    first: start ? 0 : null,
    previous: start && page ? Math.max(start - page.size, 0) : null,
    next: hasMore ? start + page.size : null,
    last: hasMore || !page?.positions.length ? last : null,
  };
}

function drawLayouts() {
  byId("layouts").hidden = !page?.pictures;
  for (const choice of byId("layouts").children) {
    choice.setAttribute("aria-pressed", choice.dataset.layout === page?.layout);
  }
}

for (const id of ["first", "previous", "next", "last"]) {
  byId(id).addEventListener("click", () => {
    const start = targets()[id];
    if (start !== null) go({ start });
  });
}

byId("layouts").addEventListener("click", ({ target }) => {
  if (target.dataset.layout) go({ layout: target.dataset.layout });
});

byId("filter").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!page) requested = null; // A refused filter may work now that more records have been read.
  go({ where: byId("where").value.trim(), start: 0 });
});

byId("clear").addEventListener("click", () => {
  go({ where: "", start: 0 });
  byId("where").focus();
});

byId("jump").addEventListener("submit", (event) => {
  event.preventDefault();
  const digits = byId("position").value.replace(/\D/g, "");
  go({ where: "", start: Math.min(Number(digits), 10 ** 15 - 1) });
  byId("position").value = "";
});

content.addEventListener("click", (event) => {
  const link = event.target.closest("tbody tr, li")?.querySelector("a[data-record]");
  const isOther = event.ctrlKey || event.metaKey || event.shiftKey || event.target.closest("audio");
  if (!link || isOther || (event.target !== link && String(getSelection()))) return;
  event.preventDefault();
  link.focus(); // The focus returns here when the record is closed.
  go({ record: Number(link.dataset.record), step: 0 });
});

onChange(({ where, start, layout }) => {
  if (requested?.where === where && requested.start === start && requested.layout === layout) return;
  if (requested?.where !== where) {
    count = null;
    byId("where").value = where;
    byId("clear").hidden = !where;
  }
  requested = { where, start, layout };
  load();
});

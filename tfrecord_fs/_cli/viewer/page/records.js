// The page of records, with its filter, its layout and its pager.

import { Channel } from "./api.js";
import { byId, element, failure, grouped, notice } from "./dom.js";
import { build } from "./markup.js";
import { address, current, go, onChange } from "./state.js";

const RECORD = "tbody tr, li";
const channel = new Channel();
const checks = new Channel();
const jumps = new Channel();
const content = byId("records");
let requested = null; // the part of the state that the page was last loaded for
let page = null;
let count = null; // the number of matching records, once it is known
let edition = null; // It changes when the server has opened changed files.
let remarks = []; // notices for the next page
let scrolledLeft = 0;

/**
 * Dispatches "load" when a request starts, "page" when it ends, "renumber" after damage, and
 * "edition" when the files have changed.
 */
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

/** Has the server list the files again, and shows them anew if they have changed. */
async function checkFiles(more = {}) {
  try {
    const answer = await checks.ask("check", more);
    if (answer && noteEdition(answer.edition)) await load({ isChecked: true });
  } catch (error) {
    if (page) byId("page-notices").replaceChildren(notice(`These records may be out of date. ${error.message}`));
  }
}

/** An error whose button has the files listed again, and then repeats a failed pass by `poll`. */
export const failedPass = (error, poll) => failure(error, () => checkFiles({ retry: 1 }).then(() => poll({ retry: 1 })));

function noteEdition(found) {
  const hasChanged = edition !== null && found > edition;
  edition = Math.max(edition ?? found, found);
  if (hasChanged) {
    count = null;
    remarks.push("The files have changed, so they were opened again.");
    events.dispatchEvent(new Event("edition"));
  }
  return hasChanged;
}

async function retry() {
  await checks.ask("check", { retry: 1 }).catch(() => {});
  load({ isChecked: true });
}

async function load({ isChecked = false } = {}) {
  const { where, start, layout } = current();
  if (content.querySelector("table")) scrolledLeft = content.scrollLeft;
  content.setAttribute("aria-busy", "true");
  byId("where").removeAttribute("aria-invalid");
  page = null;
  drawPager();
  events.dispatchEvent(new Event("load"));
  try {
    const answer = await channel.ask("records", { where, start, layout });
    if (!answer) return;
    page = answer;
    noteEdition(page.edition);
    const hadFocus = content.contains(document.activeElement);
    content.replaceChildren(page.content ? build(page.content) : emptyMessage(where, start));
    makeTabStop(content.querySelector(RECORD), hadFocus);
  } catch (error) {
    content.replaceChildren(failure(error, retry));
    byId("where").setAttribute("aria-invalid", Boolean(where) && error.status === 400);
  }
  content.setAttribute("aria-busy", "false");
  content.scrollTo(scrolledLeft, 0);
  for (const link of content.querySelectorAll("a[data-record]")) {
    link.href = address({ record: Number(link.dataset.record), step: 0 });
  }
  byId("page-notices").replaceChildren(...[...remarks.splice(0), ...(page?.notices ?? [])].map(notice));
  drawPager();
  drawLayouts();
  events.dispatchEvent(new Event("page"));
  if (page && !isChecked) checkFiles();
}

/** Tab stops at one record only, so that the charts are near. */
function makeTabStop(record, takesFocus) {
  for (const stop of content.querySelectorAll("a, audio")) stop.tabIndex = record?.contains(stop) ? 0 : -1;
  if (takesFocus) record?.querySelector("a").focus({ preventScroll: true });
}

function emptyMessage(where, start) {
  let message = where ? "No record matches this filter." : "This source has no records.";
  if (start && page.total) {
    const [total, last] = [page.total, page.total - 1].map(grouped);
    message = `There is no record ${grouped(start)}. The source has ${total}, numbered from 0 to ${last}.`;
    if (where) message = `There are no more matches. The filter has ${total}.`;
  }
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
    previous: start && page ? Math.max(Math.min(start, page.total ?? start) - page.size, 0) : null,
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

byId("jump").addEventListener("submit", async (event) => {
  event.preventDefault();
  const { where } = current();
  const record = Math.min(Number(byId("position").value.replace(/\D/g, "")), 10 ** 15 - 1);
  byId("position").value = "";
  if (!where) return go({ start: record });
  byId("page-notices").replaceChildren(notice(`Finding the matches up to record ${grouped(record)}…`));
  try {
    const answer = await jumps.ask("find", { where, record });
    if (!answer) return;
    remarks.push(`The filter still applies, so these are its matches from record ${grouped(record)} on.`);
    requested = null;
    go({ start: answer.start });
  } catch (error) {
    byId("page-notices").replaceChildren(notice(error.message));
  }
});

content.addEventListener("click", (event) => {
  const link = event.target.closest(RECORD)?.querySelector("a[data-record]");
  const isOther = event.ctrlKey || event.metaKey || event.shiftKey || event.target.closest("audio");
  if (!link || isOther || (event.target !== link && String(getSelection()))) return;
  event.preventDefault();
  link.focus({ preventScroll: true }); // The focus returns here when the record is closed.
  go({ record: Number(link.dataset.record), step: 0 });
});

content.addEventListener("focusin", ({ target }) => {
  if (target.closest(RECORD)) makeTabStop(target.closest(RECORD), false);
});

content.addEventListener("keydown", (event) => {
  const side = { ArrowUp: "previousSibling", ArrowDown: "nextSibling" }[event.key];
  const record = event.target.matches("a") && event.target.closest(RECORD)?.[side];
  if (!record) return;
  event.preventDefault();
  const left = content.scrollLeft;
  makeTabStop(record, true);
  record.scrollIntoView({ block: "nearest" });
  content.scrollLeft = left;
});

addEventListener("focus", () => page && checkFiles());

onChange(({ where, start, layout }) => {
  if (requested?.where === where && requested.start === start && requested.layout === layout) return;
  if (requested?.where !== where) {
    count = null;
    byId("where").value = where;
    byId("clear").hidden = !where;
  }
  jumps.abandon();
  requested = { where, start, layout };
  load();
});

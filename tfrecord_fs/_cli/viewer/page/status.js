// The header: the source's name and size, the progress of counting, and notices of damage.

import { Channel } from "./api.js";
import { byId, element, grouped, notice, setProgress } from "./dom.js";
import { checkNumbering, events, failedPass, setCount, shownPage } from "./records.js";
import { address, current } from "./state.js";

const POLL_MILLISECONDS = 400;
const channel = new Channel();
let timer = null;
let isLoading = false;
let shownNotices = "";

async function poll(more = {}) {
  clearTimeout(timer);
  const { where } = current();
  let status;
  try {
    status = await channel.ask("status", { where, ...more });
  } catch (error) {
    return drawNotices([], error);
  }
  if (!status) return;
  const total = status.total ?? null;
  const isMatching = Boolean(where && (isLoading || shownPage())) && !("matches" in status);
  const isWorking = !status.error && (isMatching || (total === null && ("total" in status || isLoading)));
  drawHeader(status, total);
  byId("counting").hidden = !isWorking;
  byId("counting").firstChild.textContent = isMatching ? "Finding matches" : "Indexing";
  setProgress(byId("counting").lastChild, isMatching ? null : status.fraction);
  drawNotices(status.notices, status.error ? new Error(status.error) : null);
  setCount(where ? status.matches : total);
  if (isWorking || isLoading) timer = setTimeout(poll, POLL_MILLISECONDS);
  checkNumbering(status);
}

function drawHeader({ name, split, splits, facts }, total) {
  const records = total === null ? [] : [`${grouped(total)} record${total === 1 ? "" : "s"}`];
  const text = [...records, ...facts].join(" · ");
  if (byId("source").textContent !== name) byId("source").textContent = name;
  byId("facts").textContent = text;
  if (split && !byId("split").length) {
    const names = [...new Set([...splits, ...(splits.length > 1 ? ["all"] : []), split])];
    byId("split").append(...names.map((x) => element("option", {}, [x])));
    byId("split").value = split;
    byId("split").parentNode.hidden = false;
  }
  document.title = `${name.replace(/\/?…$/, "").split("/").pop()} · tfrecord-fs`;
}

function drawNotices(messages, error) {
  const key = JSON.stringify([messages, error?.message]);
  if (key === shownNotices) return;
  shownNotices = key;
  const nodes = messages.map(notice);
  // Where the page itself has failed, it already says why.
  if (error && shownPage()) nodes.push(failedPass(error, poll));
  else if (error) shownNotices = "";
  byId("source-notices").replaceChildren(...nodes);
}

// Another split is another page. One that Back restores has to show its own split again.
byId("split").addEventListener("change", ({ target }) => {
  location.assign(address({ split: target.value, start: 0, record: null, step: 0 }));
});
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

export const refresh = () => poll();

events.addEventListener("load", () => {
  isLoading = true;
  poll();
});

events.addEventListener("page", () => {
  isLoading = false;
  poll(shownPage() ? { retry: 1 } : {});
});

// The panel of features. It lists their names at once, and their charts as statistics arrive.

import { Channel } from "./api.js";
import { Chart } from "./charts.js";
import { button, byId, element, grouped, setProgress } from "./dom.js";
import { checkNumbering, events, failedPass, shownPage } from "./records.js";
import { current, onChange } from "./state.js";
import { refresh } from "./status.js";

const POLL_MILLISECONDS = 600;
const MOST_CHARTS = 100;
const SEARCHED_FROM = 12;
const channel = new Channel();
const list = byId("features");
let charts = [];
let drawn = "";
let shown = [];
let marked = null; // the filter whose bars are marked
let isStarted = false;
let isPressed = false;

async function poll(more = {}) {
  isStarted = true;
  byId("describing").hidden = false;
  byId("panel-notices").replaceChildren();
  let report;
  try {
    report = await channel.ask("statistics", more);
  } catch (error) {
    isStarted = error.isLasting;
    byId("describing").hidden = true;
    return byId("panel-notices").replaceChildren(failedPass(error, poll));
  }
  if (!report) return;
  checkNumbering(report);
  if (report.charts.length || report.done) charts = report.charts;
  byId("extent").textContent = report.extent;
  byId("describing").hidden = report.done;
  setProgress(byId("describing"), report.fraction);
  if (report.rest) {
    byId("panel-notices").replaceChildren(button(`Read all ${report.rest}`, () => poll({ all: 1 })));
  }
  // Replacing a bar between the press and the release of a click would lose the click.
  if (!isPressed) draw();
  if (report.done) refresh(); // The pass may have found damage.
  else setTimeout(poll, POLL_MILLISECONDS);
}

function draw() {
  const sought = byId("find").value.toLowerCase();
  const found = charts.filter((chart) => chart.name.toLowerCase().includes(sought));
  const key = JSON.stringify([found.length, found.slice(0, MOST_CHARTS)]);
  if (key === drawn) return;
  drawn = key;
  const focused = shown.find(({ node }) => node.contains(document.activeElement));
  const bar = focused?.nodes.indexOf(document.activeElement);
  const names = new Set(charts.map(({ name }) => name));
  shown = found.slice(0, MOST_CHARTS).map((data) => new Chart(data, names));
  list.replaceChildren(...shown.map(({ node }) => node));
  if (found.length > MOST_CHARTS) {
    const rest = `${grouped(found.length - MOST_CHARTS)} more. Find them by name.`;
    list.append(element("p", { class: "tfr-dim" }, [rest]));
  }
  byId("find").hidden = charts.length < SEARCHED_FROM;
  markChosen();
  shown.find(({ data }) => data.name === focused?.data.name)?.nodes[bar]?.focus();
}

function markChosen() {
  marked = current().where;
  for (const chart of shown) chart.mark(marked);
}

byId("to-charts").addEventListener("click", () => {
  byId("panel").open = true;
  (list.querySelector('[tabindex="0"]') ?? byId("panel").firstElementChild).focus();
});
byId("find").addEventListener("input", draw);
byId("panel").open = matchMedia("(min-width: 801px)").matches;
list.addEventListener("pointerdown", () => (isPressed = true));
for (const end of ["pointerup", "pointercancel"]) {
  addEventListener(end, () => {
    if (isPressed) setTimeout(draw);
    isPressed = false;
  });
}
onChange(({ where }) => where === marked || markChosen());
events.addEventListener("edition", () => {
  channel.abandon();
  [charts, isStarted] = [[], false];
});

// The statistics start after the first page, which they would otherwise slow down.
events.addEventListener("page", () => {
  if (!charts.length && shownPage()) {
    charts = shownPage().features.toSorted().map((name) => ({ name }));
    draw();
  }
  if (!isStarted) poll({ retry: 1 });
});

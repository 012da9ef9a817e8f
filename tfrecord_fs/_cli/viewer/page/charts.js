// Draws one feature's chart. A bar that has a condition is a button, which filters by it.

import { hasTerm, toggled } from "./conditions.js";
import { element, grouped } from "./dom.js";
import { current, go } from "./state.js";

export function drawChart({ name, type = "", facts = [], bars = [], bins = [], ends = [] }) {
  const terms = [...bars, ...bins].map((bar) => bar.where).filter(Boolean);
  const dim = (text) => element("span", { class: "tfr-dim" }, [text]);
  const labelled = (bar) => [element("span", {}, [bar.label]), dim(grouped(bar.count))];
  return element("section", { class: "feature" }, [
    element("h3", {}, [element("span", {}, [name]), dim(type)]),
    facts.length ? element("p", { class: "tfr-dim" }, [facts.join(" · ")]) : null,
    drawBars(name, "bins", bins, bins, terms, () => []),
    ends.length ? element("p", { class: "ends" }, ends.map(dim)) : null,
    drawBars(name, "bars", bars, [...bars, ...bins], terms, labelled),
  ]);
}

function drawBars(name, kind, bars, scale, terms, contentOf) {
  if (!bars.length) return null;
  const most = Math.max(...scale.map((bar) => bar.count), 1);
  const nodes = bars.map((bar) => {
    const label = `${bar.label}: ${grouped(bar.count)}`;
    const isButton = Boolean(bar.where && bar.count);
    const role = isButton ? { tabindex: -1, "data-where": bar.where } : { role: "img" };
    const attributes = { title: label, "aria-label": `${name} ${label}`, ...role };
    const node = element(isButton ? "button" : "div", attributes, contentOf(bar));
    node.style.setProperty("--share", `${bar.count && Math.max((100 * bar.count) / most, 2)}%`);
    if (isButton) node.addEventListener("click", () => choose(bar.where, terms));
    return node;
  });
  const group = element("div", { class: kind, role: "toolbar", "aria-label": name }, nodes);
  group.querySelector("button")?.setAttribute("tabindex", 0);
  group.addEventListener("keydown", moveFocus);
  return group;
}

function choose(term, siblings) {
  go({ where: toggled(current().where, term, siblings), start: 0 });
}

/** A chart is one stop for Tab, and the arrow keys move among its bars. */
function moveFocus(event) {
  const move = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
  if (!move) return;
  const buttons = [...event.currentTarget.querySelectorAll("button")];
  buttons[buttons.indexOf(event.target) + move]?.focus();
  event.preventDefault();
}

export function markChosen(container) {
  const { where } = current();
  for (const bar of container.querySelectorAll("[data-where]")) {
    bar.setAttribute("aria-pressed", hasTerm(where, bar.dataset.where));
  }
}

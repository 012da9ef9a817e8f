// Draws one feature's chart. A bar that has a condition is a button, which filters by it.

import { readChoice, writeChoice } from "./conditions.js";
import { byId, element, grouped } from "./dom.js";
import { go } from "./state.js";

const MOVES = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, Home: -Infinity, End: Infinity };
const dim = (text) => element("span", { class: "tfr-dim" }, [text]);
const describe = (bar) => `${bar.label}: ${grouped(bar.count)}`;

export class Chart {
  #anchor = null; // the bar that was clicked last, where a range starts
  #pressed = null; // the bar at which a drag began
  #readout = element("span", { class: "readout" });

  constructor(data, featureNames) {
    this.data = { type: "", facts: [], bars: [], bins: [], ...data };
    this.featureNames = featureNames;
    const { name, type, facts, bars, bins } = this.data;
    this.all = [...bins, ...bars];
    this.nodes = [
      ...bins.map((bin, n) => this.#drawBar(n, bins, [])),
      ...bars.map((bar, n) => {
        const content = [element("span", { dir: "auto" }, [bar.label]), dim(grouped(bar.count))];
        return this.#drawBar(bins.length + n, this.all, content);
      }),
    ];
    const group = (kind, nodes) => (nodes.length ? element("div", { class: kind }, nodes) : null);
    const ends = () => [dim(bins[0].low), dim(bins.at(-1).high), this.#readout];
    const toolbar = element("div", { role: "toolbar", "aria-label": name }, [
      group("bins", this.nodes.slice(0, bins.length)),
      bins.length ? element("p", { class: "ends" }, ends()) : null,
      group("bars", this.nodes.slice(bins.length)),
    ]);
    toolbar.querySelector("[tabindex]")?.setAttribute("tabindex", 0);
    toolbar.addEventListener("keydown", (event) => this.#moveFocus(event));
    toolbar.addEventListener("pointerleave", () => this.#endDrag());
    this.node = element("section", { class: "feature" }, [
      element("h3", {}, [element("span", {}, name.split(/(?<=[/.])/).flatMap((part) => [part, element("wbr")])), dim(type)]),
      facts.length ? element("p", { class: "tfr-dim" }, [facts.join(" · ")]) : null,
      toolbar,
    ]);
  }

  /** Marks the bars that the filter has. */
  mark(where) {
    const { chosen } = readChoice(where, this.data, this.featureNames);
    this.nodes.forEach((node, n) => node.matches("button") && node.setAttribute("aria-pressed", chosen.has(n)));
  }

  #drawBar(number, scale, content) {
    const bar = this.all[number];
    const most = Math.max(...scale.map(({ count }) => count), 1);
    const isButton = Boolean(bar.where && bar.count);
    const node = element(isButton ? "button" : "div", isButton ? {} : { role: "img" }, content);
    node.setAttribute("aria-label", `${this.data.name} ${describe(bar)}`);
    if (content.length) node.title = describe(bar);
    if (bar.count) node.tabIndex = -1;
    node.style.setProperty("--share", `${bar.count && Math.max((100 * bar.count) / most, 2)}%`);
    const tell = (n) => (this.#readout.textContent = this.data.bins[n] ? describe(this.all[n]) : "");
    node.addEventListener("focus", () => tell(number));
    node.addEventListener("blur", () => tell(-1));
    node.addEventListener("pointerleave", () => tell(this.nodes.indexOf(document.activeElement)));
    node.addEventListener("pointerenter", () => {
      tell(number);
      if (this.#pressed === null) return;
      const dragged = this.#between(this.#pressed, number);
      this.nodes.forEach((other, n) => other.classList.toggle("dragged", dragged.includes(n)));
    });
    if (!bar.where) return node;
    node.addEventListener("pointerdown", ({ button }) => (this.#pressed = button ? null : number));
    node.addEventListener("pointerup", () => {
      if (this.#pressed !== null && this.#pressed !== number) this.#choose(this.#pressed, number);
      this.#endDrag();
    });
    if (isButton) {
      node.addEventListener("click", ({ shiftKey }) => this.#choose(shiftKey ? this.#anchor : null, number));
    }
    return node;
  }

  #endDrag() {
    this.#pressed = null;
    for (const node of this.nodes) node.classList.remove("dragged");
  }

  #between(one, other) {
    return [...this.all.keys()].slice(Math.min(one, other), Math.max(one, other) + 1);
  }

  /** Adds the bars from one to another. With `from` null, adds one bar or removes it. */
  #choose(from, to, { drop = [] } = {}) {
    // The box may hold text that has not been entered yet.
    const choice = readChoice(byId("where").value.trim(), this.data, this.featureNames);
    for (const n of drop) choice.chosen.delete(n);
    if (from !== null) for (const n of this.#between(from, to)) choice.chosen.add(n);
    else if (!choice.chosen.delete(to)) choice.chosen.add(to);
    this.#anchor = from ?? to;
    byId("where").value = writeChoice(choice, this.data);
    go({ where: byId("where").value, start: 0 });
  }

  /** A chart is one stop for Tab. The arrow keys move among its bars, and choose them with Shift. */
  #moveFocus(event) {
    const move = MOVES[event.key];
    if (!move) return;
    event.preventDefault();
    const stops = this.nodes.filter((node) => node.hasAttribute("tabindex"));
    // The end of a histogram is its last bin, and not a bar such as "(missing)" below it.
    const lastBin = stops.findLastIndex((node) => node.parentNode.matches(".bins"));
    const now = stops.indexOf(event.target);
    const end = now < lastBin ? lastBin : stops.length - 1;
    const target = stops[Math.min(Math.max(now + move, 0), end)];
    const [from, to] = [event.target, target].map((node) => this.nodes.indexOf(node));
    target.focus();
    if (event.shiftKey && target.matches("button")) {
      const anchor = event.target.matches('[aria-pressed="true"]') ? (this.#anchor ?? from) : from;
      this.#choose(anchor, to, { drop: this.#between(anchor, from) });
    }
  }
}

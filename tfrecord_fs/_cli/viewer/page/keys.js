// The keyboard's shortcuts.

import { byId } from "./dom.js";
import { move } from "./steps.js";

const click = (id) => () => byId(id).click();
const ON_PAGE = {
  "/": () => byId("where").select(),
  g: () => byId("position").focus(),
  c: click("to-charts"),
  r: () => byId("records").querySelector('a[tabindex="0"]')?.focus(),
  p: click("previous"),
  n: click("next"),
  ArrowLeft: click("previous"),
  ArrowRight: click("next"),
};
const IN_RECORD = {
  ArrowLeft: click("previous-record"),
  ArrowRight: click("next-record"),
  ",": () => move(-1),
  ".": () => move(1),
};
const IN_PICTURE = { "+": click("zoom-in"), "=": click("zoom-in"), "-": click("zoom-out"), 0: click("zoom-fit"), 1: click("zoom-actual") };
const SIDEWAYS_PIXELS = 160;

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.closest('input:not([type="range"]), #split')) {
    if (key === "Escape") target.blur();
    return;
  }
  const sideways = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (sideways && target.closest("input, select, audio")) return;
  const actions = byId("enlarged").open ? IN_PICTURE : byId("detail").open ? IN_RECORD : ON_PAGE;
  let action = sideways && event.shiftKey ? null : actions[key];
  const records = byId("records");
  const isInWideTable = records.contains(target) && records.scrollWidth > records.clientWidth;
  if (sideways && actions === ON_PAGE && (event.shiftKey || isInWideTable)) {
    action = () => records.scrollBy(sideways * SIDEWAYS_PIXELS, 0);
  }
  if (!action) return;
  event.preventDefault();
  action();
});

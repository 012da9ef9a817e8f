// The keyboard's shortcuts. Everything that they do can also be reached with Tab.

import { byId } from "./dom.js";
import { move } from "./steps.js";

const ON_PAGE = {
  "/": () => byId("where").select(),
  g: () => byId("position").focus(),
  ArrowLeft: () => byId("previous").click(),
  ArrowRight: () => byId("next").click(),
};
const IN_RECORD = {
  ArrowLeft: () => byId("previous-record").click(),
  ArrowRight: () => byId("next-record").click(),
  ",": () => move(-1),
  ".": () => move(1),
};

addEventListener("keydown", (event) => {
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.closest("input, audio")) {
    if (event.key === "Escape" && !byId("detail").open) event.target.blur();
    return;
  }
  if (event.shiftKey && event.key.startsWith("Arrow")) return;
  const action = (byId("detail").open ? IN_RECORD : ON_PAGE)[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});

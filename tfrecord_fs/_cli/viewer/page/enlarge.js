// Shows a picture of the opened record over the whole window, with its boxes, at any zoom.

import { byId } from "./dom.js";

const dialog = byId("enlarged");
const stage = byId("stage");
const LARGEST_SCALE = 64;
let picture = null;
let scale = 1; // screen pixels for each stored pixel

/** Lets a mouse and a keyboard enlarge the pictures in a node, which it returns. */
export function enlargeable(node) {
  for (const frame of node.querySelectorAll(".tfr-picture")) {
    Object.assign(frame, { tabIndex: 0, role: "button", ariaLabel: `Enlarge ${frame.firstChild.alt}` });
    frame.addEventListener("click", () => open(frame));
    frame.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      open(frame);
    });
  }
  return node;
}

async function open(frame) {
  const copy = frame.cloneNode(true);
  for (const name of ["tabindex", "role", "aria-label"]) copy.removeAttribute(name);
  picture = copy.firstChild;
  picture.loading = "eager";
  await picture.decode().catch(() => {});
  if (!picture.naturalWidth) return;
  byId("enlarged-title").textContent = picture.alt;
  stage.replaceChildren(copy);
  if (!dialog.open) dialog.showModal();
  stage.focus();
  fit();
}

function storedSize() {
  return picture.dataset.size.split(" ").map(Number);
}

function fit() {
  const [width, height] = storedSize();
  zoomTo(Math.min(stage.offsetWidth / width, stage.offsetHeight / height) * 0.98);
}

/** Keeps the middle of the view where it is. */
function zoomTo(wanted) {
  const [width, height] = storedSize();
  const x = (stage.scrollLeft + stage.clientWidth / 2) / stage.scrollWidth;
  const y = (stage.scrollTop + stage.clientHeight / 2) / stage.scrollHeight;
  scale = Math.min(Math.max(wanted, 32 / Math.max(width, height)), LARGEST_SCALE);
  picture.style.width = `${width * scale}px`;
  picture.classList.toggle("tfr-coarse", scale >= 2);
  stage.style.setProperty("--tfr-zoom", Math.max((width * scale) / picture.getAttribute("width"), 1));
  stage.scrollTo(x * stage.scrollWidth - stage.clientWidth / 2, y * stage.scrollHeight - stage.clientHeight / 2);
  byId("scale").value = `${Math.round(100 * scale)}%`;
}

byId("zoom-in").addEventListener("click", () => zoomTo(scale * 1.5));
byId("zoom-out").addEventListener("click", () => zoomTo(scale / 1.5));
byId("zoom-fit").addEventListener("click", fit);
byId("zoom-actual").addEventListener("click", () => zoomTo(1));
byId("zoom-close").addEventListener("click", () => dialog.close());
addEventListener("popstate", () => dialog.close());

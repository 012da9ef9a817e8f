// Steps through an episode, a video or a SequenceExample, by hand or by playing it.

import { Channel } from "./api.js";
import { byId, failure, grouped } from "./dom.js";
import { enlargeable } from "./enlarge.js";
import { build } from "./markup.js";
import { current, go, onChange } from "./state.js";

const ADDRESS_MILLISECONDS = 350; // Browsers limit how often the address may change.
const channel = new Channel();
const slider = byId("step");
const content = byId("step-content");
let steps = 0;
let plots = new Map(); // by feature; they are drawn once, and move from step to step
let shown = null;
let played = null; // while playing, a step and the time at which it was due
let timer = null;
let addressTimer = null;
let addressed = 0; // the step that the address has

export function setSteps(count, plotTrees = []) {
  steps = count;
  plots = new Map(plotTrees.map(([name, tree]) => [name, build(tree)]));
  shown = null;
  channel.abandon();
  setPlaying(false);
  clearTimeout(addressTimer);
  addressTimer = null;
  content.replaceChildren();
  byId("stepper").hidden = !steps;
  slider.max = Math.max(steps - 1, 0);
  addressed = current().step;
  show(addressed);
}

function show(step) {
  const within = Math.min(Math.max(step, 0), steps - 1);
  if (steps && within !== shown) load(within);
}

async function load(step) {
  shown = slider.value = step;
  byId("step-label").value = `Step ${grouped(step)} of 0–${grouped(steps - 1)}`;
  addressTimer ??= setTimeout(writeAddress, ADDRESS_MILLISECONDS);
  try {
    const answer = await channel.ask("step", { record: current().record, step });
    if (!answer) return;
    const node = build(answer.content);
    // The last step stays until this one's pictures are ready, so that nothing flickers.
    const pictures = [...node.querySelectorAll("img")];
    for (const picture of pictures) picture.loading = "eager";
    await Promise.allSettled(pictures.map((picture) => picture.decode()));
    if (shown !== step) return;
    for (const row of node.querySelectorAll("[data-plot]")) row.append(plots.get(row.dataset.plot) ?? "");
    for (const line of node.querySelectorAll(".tfr-now")) line.x1.baseVal.value = line.x2.baseVal.value = step;
    const stops = () => [...content.querySelectorAll("[tabindex], a, audio")];
    const focused = stops().indexOf(document.activeElement);
    content.replaceChildren(enlargeable(node));
    stops()[focused]?.focus({ preventScroll: true });
  } catch (error) {
    setPlaying(false);
    return content.replaceChildren(failure(error, () => load(step)));
  }
  if (step === steps - 1) setPlaying(false);
  if (played) playOn();
}

function writeAddress() {
  addressTimer = null;
  if (shown !== null && shown !== addressed) go({ step: (addressed = shown) }, { replace: true });
}

/** Keeps to the clock, and so leaves out the steps that come faster than they can be shown. */
function playOn() {
  const period = 1000 / byId("speed").value;
  const next = Math.max(shown + 1, played.step + Math.floor((performance.now() - played.time) / period));
  clearTimeout(timer);
  timer = setTimeout(show, played.time + (next - played.step) * period - performance.now(), next);
}

export function move(by) {
  setPlaying(false);
  show(shown + by);
}

function setPlaying(value) {
  played = value ? { step: shown, time: performance.now() } : null;
  clearTimeout(timer);
  byId("play").textContent = played ? "Pause" : "Play";
  if (played) playOn();
}

byId("play").addEventListener("click", () => {
  const shouldPlay = !played && steps > 1;
  if (shouldPlay && shown === steps - 1) show(0);
  setPlaying(shouldPlay);
});
byId("speed").addEventListener("change", () => setPlaying(Boolean(played)));
slider.addEventListener("input", () => move(slider.value - shown));
content.addEventListener("pointerdown", ({ target, clientX }) => {
  const plot = target.closest(".tfr-plot");
  if (!plot) return;
  const { left, width } = plot.getBoundingClientRect();
  move(Math.round(((clientX - left) / width) * plot.viewBox.baseVal.width) - shown);
});
onChange(({ step }) => {
  if (step !== addressed) show((addressed = step));
});

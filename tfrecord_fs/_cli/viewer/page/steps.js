// Steps through an episode, a video or a SequenceExample, by hand or by playing it.

import { Channel } from "./api.js";
import { build, byId, failure, grouped } from "./dom.js";
import { current, go, onChange } from "./state.js";

const MILLISECONDS_A_STEP = 350; // Browsers limit how often the address may change.
const channel = new Channel();
const slider = byId("step");
const content = byId("step-content");
let steps = 0;
let shown = null;
let isPlaying = false;
let timer = null;

export function setSteps(count) {
  steps = count;
  shown = null;
  channel.abandon();
  setPlaying(false);
  content.replaceChildren();
  byId("stepper").hidden = !steps;
  slider.max = Math.max(steps - 1, 0);
  follow(current());
}

function follow({ step }) {
  if (steps && Math.min(step, steps - 1) !== shown) load(Math.min(step, steps - 1));
}

async function load(step) {
  shown = slider.value = step;
  byId("step-label").value = `Step ${grouped(step)} of 0–${grouped(steps - 1)}`;
  const due = performance.now() + MILLISECONDS_A_STEP;
  try {
    const answer = await channel.ask("step", { record: current().record, step });
    if (!answer) return;
    const node = build(answer.content);
    // The last step stays until this one's pictures are ready, so that nothing flickers.
    const pictures = [...node.querySelectorAll("img")];
    for (const picture of pictures) picture.loading = "eager";
    await Promise.allSettled(pictures.map((picture) => picture.decode()));
    if (shown !== step) return;
    content.replaceChildren(node);
  } catch (error) {
    setPlaying(false);
    return content.replaceChildren(failure(error, () => load(step)));
  }
  clearTimeout(timer);
  if (step === steps - 1) setPlaying(false);
  if (isPlaying) timer = setTimeout(() => move(1), due - performance.now());
}

export function move(by) {
  if (steps) go({ step: Math.min(Math.max(shown + by, 0), steps - 1) }, { replace: true });
}

function setPlaying(value) {
  isPlaying = value;
  clearTimeout(timer);
  byId("play").textContent = isPlaying ? "Pause" : "Play";
}

byId("play").addEventListener("click", () => {
  setPlaying(!isPlaying && steps > 1);
  if (isPlaying) move(shown === steps - 1 ? -steps : 1);
});
slider.addEventListener("input", () => {
  setPlaying(false);
  load(Number(slider.value));
});
slider.addEventListener("change", () => move(0));
onChange(follow);

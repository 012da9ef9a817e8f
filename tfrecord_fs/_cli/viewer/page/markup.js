// Builds the markup that the server sends, and says so where a picture or a sound in it fails.

import { element } from "./dom.js";

const FAILURES = { img: "This picture cannot be shown.", audio: "This sound cannot be played." };

async function explain(node, what) {
  const message = element("span", { class: "tfr-problem", role: "alert" }, [what]);
  (node.closest(".tfr-picture") ?? node).replaceWith(message);
  let cause = "The file is damaged, or this browser does not know its format.";
  try {
    const response = await fetch(node.src, { headers: { Range: "bytes=0-0" } });
    if (!response.ok) cause = (await response.json()).error;
  } catch {
    cause = "The viewer does not answer.";
  }
  message.append(` ${cause}`);
}

/** Builds a tree: a string, or [tag, attributes, children]. */
export function build(tree) {
  if (typeof tree === "string") return tree;
  const [tag, attributes, children] = tree;
  const node = element(tag, attributes, children.map(build));
  if (tag in FAILURES) node.addEventListener("error", () => explain(node, FAILURES[tag]));
  return node;
}

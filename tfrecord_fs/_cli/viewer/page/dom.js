// Builds elements. Every string becomes a text node, so nothing from the data is ever parsed.

const SVG_TAGS = new Set(["svg", "g", "rect", "text", "line", "polyline"]);

export const byId = (id) => document.getElementById(id);

export const grouped = (number) => number.toLocaleString("en-US");

export function element(tag, attributes = {}, children = []) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children) if (child !== null) node.append(child);
  return node;
}

export function button(label, onClick) {
  const node = element("button", { type: "button" }, [label]);
  node.addEventListener("click", onClick);
  return node;
}

export const notice = (message) => element("p", { class: "tfr-notice" }, [message]);

/** An error's message, with a button to try again unless the request itself was wrong. */
export function failure(error, retry) {
  const message = element("span", {}, [error.message]);
  const action = error.isLasting ? null : button("Try again", retry);
  return element("div", { class: "failure", role: "alert" }, [message, action]);
}

/** Shows a fraction, or with null that the work goes on for an unknown time. */
export function setProgress(bar, fraction) {
  if (fraction === null || fraction === undefined) bar.removeAttribute("value");
  else bar.value = fraction;
}

// The page's state lives in its address, so that any state is a link and Back works.

const listeners = [];

function number(text) {
  return /^\d{1,15}$/.test(text ?? "") ? Number(text) : null;
}

export function current() {
  const query = new URLSearchParams(location.search);
  return {
    split: query.get("split") ?? "",
    where: query.get("where") ?? "",
    start: number(query.get("start")) ?? 0,
    layout: query.get("layout") ?? "",
    record: number(query.get("record")),
    step: number(query.get("step")) ?? 0,
  };
}

export function address(changes) {
  const entries = Object.entries({ ...current(), ...changes });
  const kept = entries.filter(([name, value]) => value || (name === "record" && value === 0));
  // An address with no query at all leads to the filter that the command was given.
  return `?${new URLSearchParams(kept.length ? kept : { start: 0 })}`;
}

export function go(changes, { replace = false } = {}) {
  const target = address(changes);
  history[replace || target === location.search ? "replaceState" : "pushState"](null, "", target);
  notify();
}

export function onChange(listener) {
  listeners.push(listener);
}

export function notify() {
  for (const listener of listeners) listener(current());
}

addEventListener("popstate", notify);

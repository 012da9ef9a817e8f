// Combines the condition of a clicked bar with the filter that is already there.

const padded = (text) => ` and ${text} and `;

export function hasTerm(where, term) {
  return padded(where).includes(padded(term));
}

function without(where, term) {
  return padded(where).replace(padded(term), " and ").slice(" and ".length, -" and ".length);
}

/** Removes a term that the filter has. Adds any other, in place of the other bars of its chart. */
export function toggled(where, term, siblings) {
  if (hasTerm(where, term)) return without(where, term);
  const rest = siblings.reduce(without, where);
  if (!rest) return term;
  const unquoted = rest.replace(/'[^']*'|"[^"]*"|`[^`]*`/g, " ");
  const needsBrackets = /\bor\b/i.test(unquoted.replace(/\([^()]*\)/g, " "));
  return `${needsBrackets ? `(${rest})` : rest} and ${term}`;
}

// Reads which bars a filter has chosen, and writes a new choice into it.
//
// Conditions on one feature are alternatives, and those on different features must all hold. So a
// click never contradicts what was typed, and whatever is not a bar's condition is kept.

const TOKEN = /'(?:[^']|'')*'|"(?:[^"]|"")*"|--.*|\/\*[^]*?\*\/|\d[\w.]*(?:[-+]\d+)?|[\p{L}_][\p{L}\d_$]*|[<>=!]+|\S/gu;

/** Each token's place, and a form in which `"a"` equals `a` and `AND` equals `and`. */
function tokens(text) {
  const found = [...text.matchAll(TOKEN)].filter(([word]) => !/^(--|\/\*)/.test(word));
  return found.map(({ 0: word, index }) => {
    const isQuoted = word.length > 1 && word.startsWith('"');
    const name = isQuoted ? word.slice(1, -1).replaceAll('""', '"') : word;
    const keyword = /^[a-z]+$/i.test(word) ? word.toLowerCase() : word;
    const form = /^(and|or|is|not|null|true|false)$/.test(keyword) ? keyword : name;
    return { name, keyword, form, start: index, end: index + word.length };
  });
}

/** The tokens' names, with a struct's field `a.b` as its chart is named: `a/b` or `a.b`. */
function paths(text, featureNames) {
  const found = [];
  tokens(text).forEach(({ name }, n, all) => {
    if (all[n - 1]?.keyword === "." && found.length) found.push(`${found.pop()}/${name}`);
    else if (all[n].keyword !== ".") found.push(name);
  });
  return found.map((name) => (featureNames.has(name) ? name : name.replaceAll("/", ".")));
}

const normal = (text) => JSON.stringify(tokens(text).map(({ form }) => form));
const nesting = (keyword) => ["(", "[", "case"].includes(keyword) - [")", "]", "end"].includes(keyword);

/** The parts between each `and`, or each `or`, that is outside all brackets. */
function split(text, separator) {
  const parts = [];
  let [depth, from, isInBetween] = [0, 0, false];
  for (const { keyword, start, end } of tokens(text)) {
    depth += nesting(keyword);
    if (depth) continue;
    if (keyword === "between") isInBetween = true;
    else if (keyword === "and" && isInBetween) isInBetween = false;
    else if (keyword === separator) {
      parts.push(text.slice(from, start));
      from = end;
    }
  }
  return [...parts, text.slice(from)].map((part) => part.trim()).filter(Boolean);
}

const hasOr = (text) => split(text, "or").length > 1;
const allOf = (parts) => parts.map((x) => (parts.length > 1 && hasOr(x) ? `(${x})` : x)).join(" and ");

function unbracketed(text) {
  const found = tokens(text);
  let depth = 0;
  const closing = found.findIndex(({ keyword }) => !(depth += nesting(keyword)));
  const isWrapped = text.startsWith("(") && found[closing]?.end === text.length;
  return isWrapped ? unbracketed(text.slice(1, -1).trim()) : text;
}

/** The conditions that must all hold, however they are bracketed. */
function terms(text) {
  const inner = unbracketed(text);
  const parts = hasOr(inner) ? [] : split(inner, "and");
  return parts.length > 1 ? parts.flatMap(terms) : [inner].filter(Boolean);
}

/** The condition of the bins from one to another. */
function rangeOf({ bins, isOpen }, first, last) {
  if (first === last) return bins[first].where;
  if (!bins[first].from) return bins.slice(first, last + 1).map(({ where }) => where).join(" or ");
  if (isOpen && last === bins.length - 1) return bins[first].from;
  if (isOpen && first === 0) return bins[last].to;
  return `${bins[first].from} and ${bins[last].to}`;
}

/** For each condition that clicks can write, the numbers of its bars. The bins are counted first. */
function knownConditions(chart) {
  const known = new Map();
  chart.bins.forEach((bin, first) => {
    for (let last = first; bin.where && last < chart.bins.length; last++) {
      const numbers = Array.from({ length: last - first + 1 }, (_, n) => first + n);
      known.set(normal(rangeOf(chart, first, last)), numbers);
    }
  });
  chart.bars.forEach(({ where }, n) => where && known.set(normal(where), [chart.bins.length + n]));
  return known;
}

/** A filter's conditions on other features, the bars that it chose, and the rest on this feature. */
export function readChoice(where, chart, featureNames) {
  // A comment that ends with the line would swallow whatever is added.
  const closed = (comment) => `/*${comment.slice(2).replace(/\*(?=\/)|\/(?=\*)/g, "$& ")} */`;
  const text = where.replace(TOKEN, (word) => (word.startsWith("--") ? closed(word) : word));
  // A bar could contradict any term on its feature alone, even one inside an alternative.
  const isOwn = (part) => {
    if (hasOr(part)) return split(part, "or").flatMap(terms).some(isOwn);
    const named = paths(part, featureNames).filter((name) => featureNames.has(name));
    return named.length > 0 && named.every((name) => name === chart.name);
  };
  const parts = terms(text);
  const own = parts.filter(isOwn);
  const choice = { others: parts.filter((x) => !isOwn(x)), place: parts.findIndex(isOwn), typed: [], chosen: new Set() };
  const known = own.length ? knownConditions(chart) : null;
  for (const alternative of split(allOf(own), "or")) {
    const numbers = known.get(normal(unbracketed(alternative)));
    if (numbers) numbers.forEach((n) => choice.chosen.add(n));
    else choice.typed.push(alternative);
  }
  return choice;
}

export function writeChoice({ others, place, typed, chosen }, chart) {
  const alternatives = [...typed];
  for (let first = 0; first < chart.bins.length; first++) {
    if (!chosen.has(first)) continue;
    let last = first;
    while (last + 1 < chart.bins.length && chosen.has(last + 1)) last++;
    const hasValues = chart.bins.slice(first, last + 1).some(({ count }) => count);
    if (hasValues) alternatives.push(rangeOf(chart, first, last));
    first = last;
  }
  chart.bars.forEach(({ where }, n) => where && chosen.has(chart.bins.length + n) && alternatives.push(where));
  const own = alternatives.length ? [alternatives.join(" or ")] : [];
  return allOf(others.toSpliced(place < 0 ? others.length : place, 0, ...own));
}

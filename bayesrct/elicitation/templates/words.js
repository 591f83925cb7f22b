// Put numbers, bins and beliefs into words. Every sentence says only what the stones settle: where they lie inside
// a bin is unknown.

const content = JSON.parse(document.getElementById("content").textContent);
const { lang: language, dir: direction } = document.documentElement;
const numberFormat = new Intl.NumberFormat(language, { maximumSignificantDigits: 12 });
const percentFormat = new Intl.NumberFormat(language, { style: "percent", maximumFractionDigits: 1 });

function say(key, values = {}) {
  return content.words[key].replace(/\{(\w+)\}/g, (_, name) => values[name]);
}

function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

function showNumber(value) {
  const text = numberFormat.format(value).replace("-", "\u2212");
  // Isolated, so that right-to-left text around a number can't take its sign.
  return direction === "rtl" ? `\u2068${text}\u2069` : text;
}

// A whole number in any script's digits, which Unicode keeps in runs of ten; NaN for any other text. Blank is zero.
function readCount(text) {
  const isDigit = (code) => /\p{Nd}/u.test(String.fromCodePoint(code));
  let count = 0;
  for (const character of text.trim()) {
    const code = character.codePointAt(0);
    if (!isDigit(code)) return NaN;
    let zero = code;
    while (isDigit(zero - 1)) zero -= 1;
    count = 10 * count + ((code - zero) % 10);
  }
  return count;
}

function showAmount(question, value) {
  return question.units ? say("with_units", { value: showNumber(value), units: question.units }) : showNumber(value);
}

function showChance(count, total) {
  const percent = percentFormat.format(count / total);
  if (count === 0 || count === total) return percent;
  let divisor = count;
  while (count % divisor !== 0 || total % divisor !== 0) divisor -= 1;
  return say("chance", { part: showNumber(count / divisor), whole: showNumber(total / divisor), percent });
}

function binsOf(question) {
  return question.edges.slice(1).map((upper, at) => ({
    lower: question.edges[at] ?? -Infinity,
    upper: upper ?? Infinity,
  }));
}

function showBin({ lower, upper }) {
  if (lower === -Infinity) return say("bin_below", { upper: showNumber(upper) });
  if (upper === Infinity) return say("bin_above", { lower: showNumber(lower) });
  return say("bin", { lower: showNumber(lower), upper: showNumber(upper) });
}

// The event that the answer lies between two edges, either of which may be infinite.
function showEvent(question, lower, upper) {
  if (lower === -Infinity) return say("below", { value: showAmount(question, upper) });
  if (upper === Infinity) return say("above", { value: showAmount(question, lower) });
  return say("between", { lower: showNumber(lower), upper: showAmount(question, upper) });
}

function stonesBetween(bins, lower, upper) {
  return sum(bins.filter((bin) => bin.lower >= lower && bin.upper <= upper).map((bin) => bin.stones));
}

function chanceSentence(question, event, count) {
  if (count === 0) return say("no_chance", { event });
  if (count === question.stones) return say("certain", { event });
  return say("chance_of", { event, chance: showChance(count, question.stones) });
}

// How likely a fall is, and a rise. Stones in a bin that holds zero could be on either side.
function signSentences(question, bins) {
  if (bins[0].lower >= 0 || bins.at(-1).upper <= 0) return [];
  const falls = question.below_zero || say("below_zero");
  const rises = question.above_zero || say("above_zero");
  const below = stonesBetween(bins, -Infinity, 0);
  const above = stonesBetween(bins, 0, Infinity);
  const aroundZero = bins.find((bin) => bin.lower < 0 && bin.upper > 0 && bin.stones > 0);
  if (!aroundZero) return [chanceSentence(question, falls, below), chanceSentence(question, rises, above)];
  const least = showChance(below, question.stones);
  const most = showChance(below + aroundZero.stones, question.stones);
  return [say("chance_between", { event: falls, least, most, bin: showBin(aroundZero) })];
}

// The chance above the edge, other than zero, that comes nearest to halving the stones.
function middleSentences(question, bins, occupied) {
  const edges = occupied.slice(1).map((bin) => bin.lower).filter((edge) => edge !== 0);
  if (edges.length === 0) return [];
  const above = (edge) => stonesBetween(bins, edge, Infinity);
  const imbalance = (edge) => Math.abs(above(edge) - question.stones / 2);
  const [edge] = edges.sort((first, second) => imbalance(first) - imbalance(second));
  return [chanceSentence(question, showEvent(question, edge, Infinity), above(edge))];
}

// What the expert has ruled out, which is where most people are too sure.
function rangeSentences(question, bins, occupied) {
  if (occupied[0] === bins[0] && occupied.at(-1) === bins.at(-1)) return [];
  const event = showEvent(question, occupied[0].lower, occupied.at(-1).upper);
  return [say("certain", { event })];
}

// The belief of an expert who has placed every stone.
function beliefSentences(question, counts) {
  const bins = binsOf(question).map((bin, at) => ({ ...bin, stones: counts[at] }));
  const occupied = bins.filter((bin) => bin.stones > 0);
  return [
    ...signSentences(question, bins),
    ...middleSentences(question, bins, occupied),
    ...rangeSentences(question, bins, occupied),
  ];
}

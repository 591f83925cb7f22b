// The verdict at the reader's figures. verdict.py and figures.py work out the same for the page as it opens.

const content = JSON.parse(document.getElementById("content").textContent);
const { words, rules } = content;

function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Float32Array(bytes.buffer);
}

// Each arm's equally likely costs, in order, as multiples of the figure in its box.
const costMultiples = content.costMultiples.map(unpack);
const views = content.views.map((view) => ({
  ...view,
  effect: view.effect.map(unpack),
  takeup: view.takeup && view.takeup.map(unpack),
}));

// Figures as text

const wholePercent = (probability) => Math.floor(100 * probability + 0.5);
const signed = (number) => (number > 0 ? "+" : "") + amount(number);
const fill = (text, values) => text.replace(/\{(\w+)\}/g, (_, name) => values[name]);

function percent(probability) {
  const whole = wholePercent(probability);
  if (whole < 1) return "under 1%";
  return whole > 99 ? "over 99%" : `${whole}%`;
}

function amount(number, digits = 3) {
  const sign = number < 0 ? "−" : "";
  return sign + Math.abs(number).toLocaleString("en-US", { maximumSignificantDigits: digits });
}

function money(number, digits = 3) {
  return (number < 0 ? "−" : "") + content.currency + amount(Math.abs(number), digits).replace(/\.\d$/, "$&0");
}

// The decision

function countBelow(sorted, limit) {
  let low = 0;
  let high = sorted.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

function costsOf(choice, arm) {
  return Array.from(costMultiples[arm], (multiple) => multiple * choice.costs[arm]);
}

// As cost_benefit does. `shift` is added to the effect of assignment.
function decide(view, arm, choice, shift = 0) {
  const costs = costsOf(choice, arm);
  const meanCost = costs.reduce((total, cost) => total + cost) / costs.length;
  const value = choice.value * content.waves;
  const effects = view.effect[arm];
  let covered = 0;
  let totalBenefit = 0;
  let totalTakeup = 0;
  effects.forEach((effect, draw) => {
    const takeup = view.takeup ? view.takeup[arm][draw] : 1;
    const benefit = value * (effect + shift / takeup) - choice.offered / takeup;
    covered += countBelow(costs, benefit);
    totalBenefit += benefit * takeup;
    totalTakeup += takeup;
  });
  return {
    probability: covered / costs.length / effects.length,
    net: totalBenefit / totalTakeup - meanCost,
    breakEven: (meanCost + (choice.offered * effects.length) / totalTakeup) / value,
  };
}

function dropoutMatters(arm, choice, probability) {
  const towardsOther = probability >= 0.5 ? -1 : 1;
  return (content.shifts[arm] ?? []).some((shift) => {
    const moved = decide(views[choice.view], arm, choice, shift).probability;
    return towardsOther * (moved - probability) > rules.dropout_matters;
  });
}

function bandOf(probability, isInDoubt) {
  const whole = wholePercent(probability);
  const side = whole >= 50 ? "yes" : "no";
  const strength = Math.max(whole, 100 - whole);
  if (strength < rules.probably) return "unclear";
  return strength >= rules.very && !isInDoubt ? `surely_${side}` : side;
}

// The page

function headline(bands) {
  if (bands.length === 1 || bands[0] === "failed") return words.headline[bands[0]];
  const paying = bands.filter((band) => band === "yes" || band === "surely_yes").length;
  if (paying) return fill(words.some, { paying, options: bands.length });
  return bands.includes("unclear") ? words.unclear : words.none;
}

function textsOfArm(arm, choice, decisions, band) {
  const own = decisions[choice.view];
  const probabilities = decisions.map((decision) => decision.probability);
  const reliable = probabilities.filter((_, at) => at === choice.view || !views[at].hasFailed);
  const costs = costsOf(choice, arm);
  const costAt = (level) => money(costs[Math.floor(level * costs.length)]);
  const texts = {
    band: words.short[band],
    probability: percent(own.probability),
    lowest: percent(Math.min(...reliable)),
    highest: percent(Math.max(...reliable)),
    net: fill(own.net >= 0 ? words.gain : words.loss, { money: money(Math.abs(own.net)) }),
    "break-even": signed(content.scale * own.breakEven),
    cost: money(choice.costs[arm], 12),
    "cost-range": `${costAt(0.025)} to ${costAt(0.975)}`,
  };
  probabilities.forEach((probability, at) => {
    texts[`under-${at}`] = views[at].hasFailed ? words.unreliable : percent(probability);
  });
  return Object.fromEntries(Object.entries(texts).map(([slot, text]) => [`${slot}-${arm}`, text]));
}

function place(effect) {
  const { lowest, highest } = content.axis;
  const share = (content.scale * effect - lowest) / (highest - lowest);
  return 100 * Math.min(Math.max(share, 0), 1);
}

// The texts by slot, the flags that show parts of the page, and each arm's marks.
function verdict(choice) {
  const view = views[choice.view];
  const decisions = choice.costs.map((_, arm) => views.map((one) => decide(one, arm, choice)));
  const own = decisions.map((byView) => byView[choice.view]);
  const flags = [`view-${choice.view}`];
  if (own.some((decision, arm) => dropoutMatters(arm, choice, decision.probability))) flags.push("dropout");
  const isInDoubt = view.isInDoubt || flags.includes("dropout");

  const texts = { view: view.name, value: money(choice.value, 12), offered: money(choice.offered, 12) };
  const marks = own.map((decision, arm) => {
    const band = view.hasFailed ? "failed" : bandOf(decision.probability, isInDoubt);
    Object.assign(texts, textsOfArm(arm, choice, decisions[arm], band));
    return { band, percent: 100 * decision.probability, breakEven: place(decision.breakEven) };
  });
  texts.headline = headline(marks.map((mark) => mark.band));
  return { texts, flags, marks };
}

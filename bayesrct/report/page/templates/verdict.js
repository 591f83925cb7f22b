// The verdict at the reader's figures. verdict.py works out the same for the page as it opens.

function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Float32Array(bytes.buffer);
}

// Each arm's equally likely costs, as multiples of the figure in its box: in a random order, and then sorted.
const pairedMultiples = content.costMultiples.map(unpack);
const costMultiples = pairedMultiples.map((multiples) => multiples.slice().sort());
// The choices are the arms, and then this.
const NOTHING = content.arms.length;
const views = content.views.map((view) => ({
  ...view,
  effects: view.effects.map((ofOutcome) => ofOutcome.map(unpack)),
  takeup: view.takeup && view.takeup.map(unpack),
}));

const { parts } = content;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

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

// One arm against the control. `shift` is money added to the benefit of assignment. `nets` are for each person offered.
function judge(view, arm, choice, shift = 0) {
  const costs = costsOf(choice, arm);
  const meanCost = sum(costs) / costs.length;
  const worths = parts.map((part, at) => choice.values[at] * part.waves);
  const draws = view.effects[0][arm].length;
  const nets = new Float64Array(draws);
  const totals = parts.map(() => 0);
  let covered = 0;
  let totalTakeup = 0;
  for (let draw = 0; draw < draws; draw++) {
    const takeup = view.takeup ? view.takeup[arm][draw] : 1;
    let benefit = (shift - choice.offered) / takeup;
    worths.forEach((worth, at) => {
      benefit += worth * view.effects[at][arm][draw];
      totals[at] += worth * view.effects[at][arm][draw] * takeup;
    });
    nets[draw] = takeup * (benefit - pairedMultiples[arm][draw % costs.length] * choice.costs[arm]);
    covered += countBelow(costs, benefit);
    totalTakeup += takeup;
  }
  const benefits = totals.map((total) => total / totalTakeup);
  const needed = meanCost + ((choice.offered - shift) * draws) / totalTakeup;
  const net = sum(benefits) - needed;
  return {
    probability: covered / costs.length / draws,
    net,
    netOfOffer: (net * totalTakeup) / draws,
    benefits,
    breakEvens: worths.map((worth, at) => worth && (needed - (sum(benefits) - benefits[at])) / worth),
    nets,
  };
}

function bestOf(nets) {
  const most = Math.max(...nets);
  return most > 0 ? nets.indexOf(most) : NOTHING;
}

// The best choice, and each one's chance of being best, as cost_benefit has them.
function decide(arms) {
  const draws = arms[0].nets.length;
  const wins = new Array(NOTHING + 1).fill(0);
  for (let draw = 0; draw < draws; draw++) wins[bestOf(arms.map((arm) => arm.nets[draw]))] += 1;
  const chances = arms.map((arm, at) => Math.min(wins[at] / draws, arm.probability));
  chances.push(1 - sum(chances));
  return { arms, chances, best: bestOf(arms.map((arm) => arm.netOfOffer)) };
}

// Whether one arm's attrition could go far to reverse its verdict, or to unseat the best choice.
function dropoutMatters(choice, { arms, chances, best }) {
  const matters = (arm, shift) => {
    const moved = judge(views[choice.view], arm, choice, shift);
    const towardsOther = arms[arm].probability >= 0.5 ? -1 : 1;
    const reverses = towardsOther * (moved.probability - arms[arm].probability);
    const unseats = chances[best] - decide(arms.map((one, at) => (at === arm ? moved : one))).chances[best];
    return Math.max(reverses, unseats) > rules.dropout_matters;
  };
  // Every outcome is moved for the worse, and then for the better.
  const inMoney = (arm, pick) =>
    sum(parts.map((part, at) => pick(...part.shifts[arm].map((shift) => shift * part.waves * choice.values[at]))));
  return content.arms.some((_, arm) => [Math.min, Math.max].some((pick) => matters(arm, inMoney(arm, pick))));
}

function bandOf(probability, isInDoubt) {
  const whole = wholePercent(probability);
  const side = whole >= 50 ? "yes" : "no";
  const strength = Math.max(whole, 100 - whole);
  if (strength < rules.probably) return "unclear";
  return strength >= rules.very && !isInDoubt ? `surely_${side}` : side;
}

// The page

function nameOfChoice(at) {
  if (at === NOTHING) return words.nothing;
  return content.arms.length === 1 ? words.programme : fill(words.option, { name: content.arms[at] });
}

function textsOfChoice(choice, decisions, isInDoubt) {
  const { chances, best } = decisions[choice.view];
  const sureness = words.best[bandOf(chances[best], isInDoubt)] ?? words.best.unclear;
  const texts = {
    headline: fill(sureness, { choice: nameOfChoice(best) }),
    "chance-of-best": percent(chances[best]),
    "chance-of-nothing": percent(chances[NOTHING]),
    view: views[choice.view].name,
    offered: money(choice.offered, 12),
    best: nameOfChoice(best),
  };
  parts.forEach((part, at) => {
    const direction = (choice.values[at] || part.direction) > 0 ? "more" : "less";
    texts[`direction${part.key}`] = words[direction];
    texts[`better${part.key}`] = words.better[direction];
    texts[`value${part.key}`] = money(Math.abs(choice.values[at]), 12);
  });
  decisions.forEach((decision, at) => {
    texts[`best-under-${at}`] = views[at].hasFailed ? words.unreliable : nameOfChoice(decision.best);
  });
  return texts;
}

function textsOfArm(arm, choice, decisions) {
  const own = decisions[choice.view].arms[arm];
  const probabilities = decisions.map((decision) => decision.arms[arm].probability);
  const reliable = probabilities.filter((_, at) => at === choice.view || !views[at].hasFailed);
  const [lowest, highest] = [Math.min(...reliable), Math.max(...reliable)].map(percent);
  const costs = costsOf(choice, arm);
  const costAt = (level) => money(costs[Math.floor(level * costs.length)]);
  const texts = {
    probability: percent(own.probability),
    chance: percent(decisions[choice.view].chances[arm]),
    across: fill(lowest === highest ? words.same : words.across, { lowest, highest }),
    net: fill(own.net >= 0 ? words.gain : words.loss, { money: money(Math.abs(own.net)) }),
    gain: money(own.netOfOffer),
    cost: money(choice.costs[arm], 12),
    "cost-range": `${costAt(0.025)} to ${costAt(0.975)}`,
  };
  parts.forEach((part, at) => {
    texts[`break-even${part.key}`] = choice.values[at] ? signed(part.scale * own.breakEvens[at]) : "";
    texts[`benefit${part.key}`] = money(own.benefits[at]);
  });
  probabilities.forEach((probability, at) => {
    texts[`under-${at}`] = views[at].hasFailed ? words.unreliable : percent(probability);
  });
  return Object.fromEntries(Object.entries(texts).map(([slot, text]) => [`${slot}-${arm}`, text]));
}

function place(effect, at) {
  const { lowest, highest } = parts[at].axis;
  const share = (parts[at].scale * effect - lowest) / (highest - lowest);
  return 100 * Math.min(Math.max(share, 0), 1);
}

// The texts by slot, the flags that show parts of the page, each arm's marks, and the best choice.
function verdict(choice) {
  const view = views[choice.view];
  const decisions = views.map((one) => decide(content.arms.map((_, arm) => judge(one, arm, choice))));
  const own = decisions[choice.view];
  const flags = [`view-${choice.view}`];
  if (!view.hasFailed) flags.push("reliable");
  parts.forEach((part, at) => {
    if (choice.values[at] !== 0) flags.push(`valued${part.key}`);
    if (choice.values[at] * part.direction < 0) flags.push(`reversed${part.key}`);
  });
  if (decisions.some((other, at) => !views[at].hasFailed && other.best !== own.best)) flags.push("disputed");
  if (dropoutMatters(choice, own)) flags.push("dropout");
  const isInDoubt = view.isInDoubt || flags.includes("dropout");

  const texts = textsOfChoice(choice, decisions, isInDoubt);
  const marks = own.arms.map(({ probability, breakEvens }, arm) => {
    Object.assign(texts, textsOfArm(arm, choice, decisions));
    const band = view.hasFailed ? "failed" : bandOf(probability, isInDoubt);
    return { band, percent: 100 * probability, breakEvens: breakEvens.map(place) };
  });
  if (marks.length === 1 || view.hasFailed) texts.headline = words.headline[marks[0].band];
  return { texts, flags, marks, best: view.hasFailed ? null : own.best };
}

// Figures as text, as figures.py writes them, and as a reader does.

const content = JSON.parse(document.getElementById("content").textContent);
const { words, rules } = content;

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

// The ways to write a number, each with its decimal mark. The page's own comes first, so 1,250 is over a thousand.
const NOTATIONS = [
  [/^(\d*|[1-9]\d{0,2}([, ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?$/, "."],
  [/^(\d*|[1-9]\d{0,2}([. ]\d{3})+)(,\d*)?$/, ","],
];

// A sum as it was typed or pasted. Text that is not wholly a number gives NaN: no part of it is passed over.
function readSum(typed) {
  const plain = (text) => text.normalize("NFKC").trim();
  const [, sign, rest] = plain(typed).replace(plain(content.currency), "").match(/^\s*([-−–+]?)(.*)$/s);
  const digits = rest.trim();
  const [, mark] = NOTATIONS.find(([pattern]) => pattern.test(digits)) ?? [];
  if (!mark || !/\d/.test(digits)) return NaN;
  const size = Number(digits.split(mark).map((part) => part.replace(/\D/g, "")).join("."));
  return ["", "+"].includes(sign) ? size : -size;
}

// Read the reader's figures, and show the verdict at them.

const form = document.querySelector("form");
const inputs = [...form.querySelectorAll("input")];
const all = (selector) => document.querySelectorAll(selector);
const sumIn = (id) => readSum(document.getElementById(id)?.value ?? "0");

function readChoice() {
  return {
    costs: content.arms.map((_, arm) => sumIn(`cost-${arm}`)),
    offered: sumIn("offered"),
    // A box holds the worth of a step in the direction that the analyst calls good.
    values: parts.map((part) => part.direction * sumIn(`value${part.key}`)),
    view: document.getElementById("view")?.selectedIndex ?? 0,
  };
}

// Why a box's figure can't be used; empty if it can.
function faultOf(input) {
  const figure = readSum(input.value);
  if (!Number.isFinite(figure)) return words.box.no_number;
  if (input.id.startsWith("value")) return readChoice().values.every((value) => value === 0) ? words.box.zero : "";
  // Only a programme that the analyst says saves money can have a negative cost.
  return figure < 0 && readSum(input.defaultValue) >= 0 ? words.box.negative : "";
}

// Under each box: its fault, or how anything but plain digits was read.
function drawBox(input) {
  const fault = faultOf(input);
  const isPlain = input.value === input.defaultValue || /^\d+$/.test(input.value);
  const reading = isPlain ? "" : fill(words.box.read_as, { money: money(readSum(input.value), 12) });
  input.setAttribute("aria-invalid", fault !== "");
  document.getElementById(`${input.id}-note`).textContent = fault || reading;
}

function drawArm(arm, mark, values) {
  for (const part of all(`[data-band][data-arm="${arm}"]`)) {
    part.dataset.band = mark.band;
    part.querySelector(".meter rect").setAttribute("width", `${mark.percent}%`);
  }
  for (const figure of all(`.histogram[data-arm="${arm}"]`)) {
    const breakEven = mark.breakEvens[figure.dataset.part];
    const higherPays = values[figure.dataset.part] > 0;
    const line = figure.querySelector(".break-even");
    line.setAttribute("x1", `${breakEven}%`);
    line.setAttribute("x2", `${breakEven}%`);
    const side = figure.querySelector(".pays");
    side.setAttribute("x", `${higherPays ? breakEven : 0}%`);
    side.setAttribute("width", `${higherPays ? 100 - breakEven : breakEven}%`);
  }
}

function update() {
  const choice = readChoice();
  const isComplete = !inputs.some(faultOf);
  // An answer for earlier figures is never left standing.
  const unanswered = { texts: { headline: words.incomplete }, flags: [`view-${choice.view}`], marks: [] };
  const { texts, flags, marks, best } = isComplete ? verdict(choice) : unanswered;
  const isChanged = choice.view !== 0 || inputs.some((input) => readSum(input.value) !== readSum(input.defaultValue));
  if (isChanged) flags.push("changed");

  document.body.classList.toggle("incomplete", !isComplete);
  for (const slot of all("[data-slot]")) slot.textContent = texts[slot.dataset.slot] ?? "";
  for (const part of all("[data-when]")) part.toggleAttribute("hidden", !flags.includes(part.dataset.when));
  all(".options tbody tr").forEach((row, at) => row.classList.toggle("best", at === best));
  inputs.forEach(drawBox);
  marks.forEach((mark, arm) => drawArm(arm, mark, choice.values));
}

form.addEventListener("input", update);
form.addEventListener("change", update);
form.addEventListener("submit", (event) => event.preventDefault());
// The boxes get their first figures back only after this event.
form.addEventListener("reset", () => setTimeout(update));
document.getElementById("needs-script").hidden = true;
form.querySelector("fieldset").disabled = false;
update();

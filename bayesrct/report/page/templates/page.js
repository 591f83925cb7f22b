// Read the reader's figures, and show the verdict at them.

const form = document.querySelector("form");
const inputs = [...form.querySelectorAll("input")];
const all = (selector) => document.querySelectorAll(selector);

function readChoice() {
  return {
    costs: costMultiples.map((_, arm) => document.getElementById(`cost-${arm}`).valueAsNumber),
    offered: document.getElementById("offered")?.valueAsNumber ?? 0,
    value: document.getElementById("value").valueAsNumber,
    view: document.getElementById("view")?.selectedIndex ?? 0,
  };
}

function drawArm(arm, mark, higherPays) {
  for (const part of all(`[data-band][data-arm="${arm}"]`)) {
    part.dataset.band = mark.band;
    part.querySelector(".meter rect").setAttribute("width", `${mark.percent}%`);
  }
  for (const figure of all(`.histogram[data-arm="${arm}"]`)) {
    const line = figure.querySelector(".break-even");
    line.setAttribute("x1", `${mark.breakEven}%`);
    line.setAttribute("x2", `${mark.breakEven}%`);
    const side = figure.querySelector(".pays");
    side.setAttribute("x", `${higherPays ? mark.breakEven : 0}%`);
    side.setAttribute("width", `${higherPays ? 100 - mark.breakEven : mark.breakEven}%`);
  }
}

function update() {
  const choice = readChoice();
  const isComplete = inputs.every((input) => input.validity.valid) && choice.value !== 0;
  // An answer for earlier figures is never left standing.
  const unanswered = { texts: { headline: words.incomplete }, flags: [`view-${choice.view}`, "incomplete"], marks: [] };
  const { texts, flags, marks } = isComplete ? verdict(choice) : unanswered;
  const isChanged = choice.view !== 0 || inputs.some((input) => input.valueAsNumber !== Number(input.defaultValue));
  if (isChanged) flags.push("changed");

  document.body.classList.toggle("incomplete", !isComplete);
  for (const slot of all("[data-slot]")) slot.textContent = texts[slot.dataset.slot] ?? "";
  for (const part of all("[data-when]")) part.hidden = !flags.includes(part.dataset.when);
  marks.forEach((mark, arm) => drawArm(arm, mark, choice.value > 0));
}

form.addEventListener("input", update);
form.addEventListener("submit", (event) => event.preventDefault());
// The boxes get their first figures back only after this event.
form.addEventListener("reset", () => setTimeout(update));
document.getElementById("needs-script").hidden = true;
form.querySelector("fieldset").disabled = false;
update();

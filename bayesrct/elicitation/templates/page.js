// The page's steps and grids. Every event changes `state`, which is then saved and drawn. Question 0 is the practice.

const { questions, groups, form } = content;
const storageKey = `${form.format} ${form.questionnaire}`;
const steps = [...document.querySelectorAll("section")];
const grids = [...document.querySelectorAll(".question")];
const reviews = [...document.querySelectorAll(".review")];
const byId = (id) => document.getElementById(id);

// The state

function blankState() {
  return {
    step: 0,
    expert: "",
    group: groups.length === 1 ? groups[0] : "",
    sitting: crypto.getRandomValues(new Uint32Array(2)).join("-"),
    stones: questions.map((question) => binsOf(question).map(() => 0)),
  };
}

function savedState() {
  try {
    return JSON.parse(localStorage.getItem(storageKey)) ?? blankState();
  } catch {
    return blankState();
  }
}

function save() {
  try {
    localStorage.setItem(storageKey, JSON.stringify(state));
  } catch {
    byId("not-saved").hidden = false;
  }
}

let state = savedState();

function stonesLeft(number) {
  return questions[number].stones - sum(state.stones[number]);
}

// Why the expert can't go past a step yet; empty if they can.
function obstacle(step) {
  if (step.id === "welcome") {
    if (!state.expert.trim()) return say("name_missing");
    if (groups.length > 0 && !state.group) return say("group_missing");
  }
  const number = grids.indexOf(step);
  return number > 0 && stonesLeft(number) > 0 ? say("place_all") : "";
}

function answerFile() {
  const answers = form.answers.map((answer, at) => ({ ...answer, stones: state.stones[at + 1] }));
  const filled = { ...form, expert: state.expert.trim(), group: state.group.trim(), sitting: state.sitting, answers };
  return `${JSON.stringify(filled, null, 1)}\n`;
}

// Drawing

// Text is set only when it changes, so that a screen reader does not say it again.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function drawStones(tray, count) {
  while (tray.children.length > count) tray.lastChild.remove();
  while (tray.children.length < count) tray.append(document.createElement("i"));
}

function drawBelief(list, number) {
  const sentences = stonesLeft(number) === 0 ? beliefSentences(questions[number], state.stones[number]) : [];
  if (list.textContent === sentences.join("")) return;
  const items = sentences.map((textContent) => Object.assign(document.createElement("li"), { textContent }));
  list.replaceChildren(...items);
}

function drawGrid(grid, number) {
  const left = stonesLeft(number);
  setText(grid.querySelector(".left"), left > 0 ? say("stones_left", { left: showNumber(left) }) : say("all_placed"));
  grid.classList.toggle("complete", left === 0);
  drawStones(grid.querySelector(".supply .stones"), left);
  grid.querySelectorAll(".bin").forEach((row, at) => {
    const count = state.stones[number][at];
    const input = row.querySelector("input");
    // A box that was emptied in order to type in it stays empty.
    const isBeingTyped = input === document.activeElement && input.value === "" && count === 0;
    if (!isBeingTyped) input.value = count;
    row.classList.toggle("empty", count === 0);
    drawStones(row.querySelector(".stones"), count);
  });
  drawBelief(grid.querySelector(".belief ul"), number);
  setText(grid.querySelector(".advice"), say(left > 0 ? "belief_waiting" : "belief_check"));
}

function drawExpert() {
  byId("name").value = state.expert;
  if (groups.length === 0) byId("group").value = state.group;
  document.getElementsByName("group").forEach((choice, at) => (choice.checked = groups[at] === state.group));
}

function draw() {
  // No step is shown while an earlier one is unfinished, so the last step has only complete answers to give.
  const firstOpen = steps.findIndex((step) => obstacle(step) || step.id === "finish");
  state.step = Math.min(state.step, firstOpen);
  steps.forEach((step, at) => (step.hidden = at !== state.step));
  document.querySelector("progress").value = state.step / (steps.length - 1);
  document.querySelectorAll(".problem, #downloaded").forEach((message) => setText(message, ""));
  grids.forEach(drawGrid);
  reviews.forEach((review, at) => drawBelief(review.querySelector("ul"), at + 1));
  setText(byId("answered-by"), say("answered_by", { name: state.expert }));
  byId("copy").value = answerFile();
}

// Events

function update(changes = {}) {
  Object.assign(state, changes);
  draw();
  save();
}

function goTo(step) {
  update({ step });
  steps[state.step].focus({ preventScroll: true });
  window.scrollTo(0, 0);
}

function goOn() {
  const step = steps[state.step];
  const problem = obstacle(step);
  if (problem) setText(step.querySelector(".problem"), problem);
  else goTo(state.step + 1);
}

// Give a bin as many of the wanted stones as there are.
function place(number, bin, wanted) {
  const available = state.stones[number][bin] + stonesLeft(number);
  state.stones[number][bin] = Math.max(0, Math.min(Math.floor(wanted), available));
  update();
  if (wanted > available) setText(grids[number].querySelector(".left"), say("none_left"));
}

function download() {
  const expert = state.expert.trim().replace(/[^\p{L}\p{M}\p{N}]+/gu, "-");
  const link = document.createElement("a");
  link.download = `${say("file_name")}-${expert}.json`;
  link.href = URL.createObjectURL(new Blob([answerFile()], { type: "application/json" }));
  link.click();
  setText(byId("downloaded"), say("downloaded", { file: link.download }));
}

function startAgain() {
  if (!window.confirm(say("start_again_confirm"))) return;
  state = blankState();
  drawExpert();
  goTo(0);
}

// Building

function buildBin(number, bin, at) {
  const row = byId("bin").content.firstElementChild.cloneNode(true);
  const [label, tray, remove, input, add] = row.children;
  const name = showBin(bin);
  input.id = `stones-${number}-${at}`;
  input.max = questions[number].stones;
  label.htmlFor = input.id;
  label.textContent = name;
  add.setAttribute("aria-label", say("add", { bin: name }));
  remove.setAttribute("aria-label", say("remove", { bin: name }));
  row.classList.toggle("from-zero", bin.lower === 0 && at > 0);

  const move = (change) => place(number, at, state.stones[number][at] + change);
  add.addEventListener("click", () => move(1));
  tray.addEventListener("click", () => move(1));
  remove.addEventListener("click", () => move(-1));
  input.addEventListener("input", () => place(number, at, Number(input.value)));
  input.addEventListener("focus", () => input.select());
  input.addEventListener("blur", () => (input.value = state.stones[number][at]));
  return row;
}

function buildGrid(grid, number) {
  const { stones, units } = questions[number];
  const position = { number: showNumber(number), count: showNumber(questions.length - 1) };
  const worth = { total: showNumber(stones), percent: percentFormat.format(1 / stones) };
  setText(grid.querySelector(".step"), number === 0 ? say("practice") : say("question", position));
  setText(grid.querySelector(".instructions"), say("instructions", worth));
  setText(grid.querySelector(".range-heading"), say(units ? "range_heading_with_units" : "range_heading", { units }));
  grid.querySelector(".bins").append(...binsOf(questions[number]).map((bin, at) => buildBin(number, bin, at)));
  grid.querySelector(".clear").addEventListener("click", () => {
    state.stones[number].fill(0);
    update();
  });
}

grids.forEach(buildGrid);
byId("name").addEventListener("input", (event) => update({ expert: event.target.value }));
byId("name").addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && goOn());
byId("group")?.addEventListener("input", (event) => update({ group: event.target.value }));
document.getElementsByName("group").forEach((choice, at) => {
  choice.addEventListener("change", () => update({ group: groups[at] }));
});
document.querySelectorAll(".next").forEach((button) => button.addEventListener("click", goOn));
document.querySelectorAll(".back").forEach((button) => button.addEventListener("click", () => goTo(state.step - 1)));
reviews.forEach((review, at) => {
  review.querySelector("button").addEventListener("click", () => goTo(steps.indexOf(grids[at + 1])));
});
byId("download").addEventListener("click", download);
byId("copy").addEventListener("focus", (event) => event.target.select());
byId("start-again").addEventListener("click", startAgain);
// The page may be open in a second tab, which must not write older answers over newer ones.
window.addEventListener("storage", (event) => {
  if (event.key !== storageKey) return;
  state = savedState();
  drawExpert();
  draw();
});

byId("needs-script").hidden = true;
drawExpert();
update();

// The page's steps and grids. Every event changes `state`, which is then saved and drawn. Question 0 is the practice.

const { questions, groups, form } = content;
const storageKey = `${form.format} ${form.questionnaire}`;
const steps = [...document.querySelectorAll("section")];
const grids = [...document.querySelectorAll(".question")];
const reviews = [...document.querySelectorAll(".review")];
const byId = (id) => document.getElementById(id);
const STEP_OF_KEY = new Map(Object.entries({ "+": 1, "=": 1, ArrowUp: 1, "-": -1, "\u2212": -1, ArrowDown: -1 }));
// In milliseconds. Systems take two taps within half a second for a double tap.
const DOUBLE_TAP = 500;

// The state

function blankState() {
  return {
    step: 0,
    expert: "",
    group: groups.length === 1 ? groups[0] : "",
    sitting: crypto.getRandomValues(new Uint32Array(2)).join("-"),
    stones: questions.map((question) => binsOf(question).map(() => 0)),
    // Whether the expert came back from the last step to change one answer.
    isChanging: false,
    // The file as it was last downloaded.
    downloaded: "",
  };
}

function readSaved() {
  try {
    return localStorage.getItem(storageKey);
  } catch {
    return null;
  }
}

function stateOf(text) {
  try {
    return { ...blankState(), ...JSON.parse(text) };
  } catch {
    return blankState();
  }
}

function save() {
  try {
    localStorage.setItem(storageKey, JSON.stringify(state));
    saved = readSaved();
  } catch {
    byId("not-saved").hidden = false;
  }
}

// In Chromium, a file that touches localStorage the moment it loads is at times cut off from it, and keeps nothing.
// Waiting for any answer on storage avoids that.
await navigator.storage?.persisted?.().catch(() => {});

// What the browser held when this tab last looked.
let saved = readSaved();
let state = stateOf(saved);
// The id of what is asked in place of the step, if anything. Whoever opens the page may not be who left it.
let pause = hasBegun() ? "resume" : "";
// The stones that were last cleared, until anything else changes.
let cleared = null;
// The box that is being typed in, and its count before that, until anything else changes.
let typing = null;
let settling;

function hasBegun() {
  return state.step > 0 || state.stones.flat().some(Boolean);
}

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
  setText(grid.querySelector(".clear span"), say(cleared ? "undo" : "clear_stones"));
  grid.classList.toggle("complete", left === 0);
  grid.classList.remove("refused");
  grid.querySelectorAll(".supply i").forEach((stone, at) => stone.classList.toggle("spent", at >= left));
  grid.querySelectorAll(".bin").forEach((row, at) => {
    const count = state.stones[number][at];
    const input = row.querySelector("input");
    // Text that is being typed is left as it is, or the 5 of "2.5" would join the 2.
    if (input !== typing?.input) input.value = count;
    input.setAttribute("aria-valuenow", count);
    row.classList.toggle("empty", count === 0);
    drawStones(row.querySelector(".stones"), count);
  });
  drawBelief(grid.querySelector(".belief ul"), number);
  setText(grid.querySelector(".advice"), say(left > 0 ? "belief_waiting" : "belief_check"));
}

function drawPauses() {
  const name = { name: state.expert.trim() || "\u2026" };
  document.querySelectorAll(".pause").forEach((one) => (one.hidden = one.id !== pause));
  byId("person").hidden = pause !== "" || !hasBegun();
  setText(byId("person").firstChild, say("answering_as", name));
  setText(byId("resume-title"), say("resume_title", name));
  setText(byId("continue"), say("resume", name));
  setText(byId("erase-title"), say("erase_title", name));
  setText(byId("at-stake"), say(state.downloaded === answerFile() ? "start_again_confirm" : "not_downloaded"));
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
  steps.forEach((step, at) => (step.hidden = pause !== "" || at !== state.step));
  drawPauses();
  document.querySelector("progress").value = state.step / (steps.length - 1);
  document.querySelectorAll(".problem, #downloaded").forEach((message) => setText(message, ""));
  steps.slice(1, -1).forEach((step) => setText(step.querySelector(".next"), say(state.isChanging ? "done" : "next")));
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

// Show a step, or a pause in its place.
function show(changes, newPause = "") {
  pause = newPause;
  cleared = typing = null;
  update(changes);
  (pause ? byId(pause) : steps[state.step]).focus({ preventScroll: true });
  window.scrollTo(0, 0);
  // The second tap of two must not land on whatever has just come under the finger.
  clearTimeout(settling);
  document.body.classList.add("settling");
  settling = setTimeout(() => document.body.classList.remove("settling"), DOUBLE_TAP);
}

function goOn() {
  const step = steps[state.step];
  const problem = obstacle(step);
  if (problem) setText(step.querySelector(".problem"), problem);
  else show({ step: state.isChanging ? steps.length - 1 : state.step + 1, isChanging: false });
}

function place(number, bin, count) {
  state.stones[number][bin] = count;
  cleared = null;
  update();
}

function refuse(number, reason) {
  setText(grids[number].querySelector(".left"), say(reason));
  grids[number].classList.add("refused");
}

function clearOrUndo(number) {
  const stones = state.stones[number];
  state.stones[number] = cleared ?? stones.map(() => 0);
  cleared = stones.some(Boolean) ? stones : null;
  typing = null;
  update();
}

function download() {
  const expert = state.expert.trim().replace(/[^\p{L}\p{M}\p{N}]+/gu, "-");
  const link = document.createElement("a");
  link.download = `${say("file_name")}-${expert}.json`;
  link.href = URL.createObjectURL(new Blob([answerFile()], { type: "application/json" }));
  link.click();
  update({ downloaded: answerFile() });
  setText(byId("downloaded"), say("downloaded", { file: link.download }));
}

function startAgain() {
  state = blankState();
  drawExpert();
  show({});
}

// The page may be open in a second tab, which must not write older answers over newer ones.
function catchUp() {
  if ([null, saved].includes(readSaved())) return;
  saved = readSaved();
  state = stateOf(saved);
  cleared = typing = null;
  if (!hasBegun()) pause = "";
  drawExpert();
  draw();
}

// Building

function buildBin(number, bin, at) {
  const row = byId("bin").content.firstElementChild.cloneNode(true);
  const [label, tray, remove, input, add] = row.children;
  const name = showBin(bin);
  input.id = `stones-${number}-${at}`;
  input.setAttribute("aria-valuemax", questions[number].stones);
  label.htmlFor = input.id;
  label.textContent = name;
  add.setAttribute("aria-label", say("add", { bin: name }));
  remove.setAttribute("aria-label", say("remove", { bin: name }));
  row.classList.toggle("from-zero", bin.lower === 0 && at > 0);

  const count = () => state.stones[number][at];

  function stopTyping() {
    typing = null;
    input.value = count();
  }

  function move(change) {
    stopTyping();
    if (change > stonesLeft(number)) refuse(number, "none_left");
    else if (count() + change >= 0) place(number, at, count() + change);
  }

  // Text that is no possible count leaves the bin as it was.
  function readTyped() {
    typing ??= { input, before: count() };
    const wanted = readCount(input.value);
    const isPossible = wanted <= count() + stonesLeft(number);
    place(number, at, isPossible ? wanted : typing.before);
    if (!isPossible) refuse(number, Number.isNaN(wanted) ? "whole_stones" : "too_many");
  }

  function stepBy(key, event) {
    if (!STEP_OF_KEY.has(key)) return;
    event.preventDefault();
    move(STEP_OF_KEY.get(key));
    input.select();
  }

  add.addEventListener("click", () => move(1));
  tray.addEventListener("click", () => move(1));
  remove.addEventListener("click", () => move(-1));
  // A phone's keyboard names no keys, but says what it is about to write.
  input.addEventListener("beforeinput", (event) => stepBy(event.data, event));
  input.addEventListener("keydown", (event) => event.key.startsWith("Arrow") && stepBy(event.key, event));
  input.addEventListener("input", readTyped);
  input.addEventListener("focus", () => input.select());
  input.addEventListener("blur", stopTyping);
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
  grid.querySelector(".clear").addEventListener("click", () => clearOrUndo(number));
  const supply = grid.querySelector(".supply");
  drawStones(supply.querySelector(".stones"), stones);
  supply.style.setProperty("--in-a-row", Math.min(stones, 25));
  // A focused bin is never scrolled under the bar.
  new ResizeObserver(() => grid.style.setProperty("--bar", `${supply.offsetHeight}px`)).observe(supply);
}

grids.forEach(buildGrid);
byId("name").addEventListener("input", (event) => update({ expert: event.target.value }));
byId("name").addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && goOn());
byId("group")?.addEventListener("input", (event) => update({ group: event.target.value }));
document.getElementsByName("group").forEach((choice, at) => {
  choice.addEventListener("change", () => update({ group: groups[at] }));
});
document.querySelectorAll(".next").forEach((button) => button.addEventListener("click", goOn));
document.querySelectorAll(".back").forEach((button) => {
  button.addEventListener("click", () => show({ step: state.step - 1, isChanging: false }));
});
reviews.forEach((review, at) => {
  const step = steps.indexOf(grids[at + 1]);
  review.querySelector("button").addEventListener("click", () => show({ step, isChanging: true }));
});
byId("download").addEventListener("click", download);
byId("copy").addEventListener("focus", (event) => event.target.select());
document.querySelectorAll(".start-again, #person button").forEach((button) => {
  button.addEventListener("click", () => show({}, "erase"));
});
byId("continue").addEventListener("click", () => show({}));
byId("keep").addEventListener("click", () => show({}, "resume"));
byId("erase-now").addEventListener("click", startAgain);
// WebKit may tell a file's other tabs of no change, so they also look when they come to the front.
for (const event of ["storage", "focus", "visibilitychange"]) window.addEventListener(event, catchUp);

byId("needs-script").hidden = true;
drawExpert();
draw();

// The page's state, and what each action does to it.

import { Beliefs } from "./beliefs.js";
import { showCharts } from "./charts.js";
import { revised, showExtras, showLesson, showSettings } from "./controls.js";
import { byId, html, refill, setText } from "./dom.js";
import { listMessages, showMessage } from "./inspector.js";
import { Run } from "./run.js";
import { fetchRun, fetchScenes, recording } from "./source.js";
import { Stage } from "./stage.js";

const [FIRST_ROUNDS, LOOK_AHEAD, MOST_ROUNDS] = [30, 8, 100000];
const [ROUND_TIME, MESSAGE_TIME] = [750, 450]; // Milliseconds, while playing.

let menu, stage, beliefPanel;
let run = null; // What is shown. It changes only when a request succeeds.
let frame = 0;
let goal = null; // A frame that was asked for, and is still on its way.
let chosen = null; // The message in the inspector.
let wish = null; // What was last asked for: { scene, settings, rounds }.
let isAsking = false;
let player = null;

// Asking for runs

/** One request is in flight at a time. Wishes that come meanwhile, as from a slider, merge into the next. */
async function request(changes) {
  wish = { ...wish, ...changes };
  if (wish.scene === run?.scene) showSettings(wish.settings, menu.abilities);
  if (isAsking) return;
  setBusy(true);
  for (let asked; asked !== wish;) {
    asked = wish;
    const { scene, settings, rounds } = asked;
    try {
      const view = scene === run?.scene ? run.view.name : null;
      adopt(scene, await fetchRun({ scene: scene.name, settings, rounds, view }));
      if (!asked.isReadingAhead) dismiss();
    } catch (error) {
      byId("problem").textContent = error.message;
      byId("problem").hidden = false;
      pause();
      if (run && asked === wish)
        asked = wish = { scene: run.scene, settings: run.settings, rounds: Math.max(run.last, 1) };
    }
  }
  if (run) showSettings(wish.settings, menu.abilities);
  // While still busy, so that a failed request is not made again.
  if (goal !== null) goTo(Math.min(goal, run.last));
  setBusy(false);
}

function setBusy(isBusy) {
  isAsking = isBusy;
  document.querySelector("main").setAttribute("aria-busy", isBusy);
}

function adopt(scene, reply) {
  const old = run;
  run = new Run(scene, reply.view ?? old.view, reply);
  if (scene !== old?.scene) {
    showLesson(scene, (name, value) => change("parameters", { ...wish.settings.parameters, [name]: value }));
    beliefPanel = new Beliefs(scene, toggleState, Boolean(recording));
    [frame, goal] = [scene.firstRound, null];
  } else if (run.kind !== old.kind) {
    [frame, goal] = [Math.min(frame, 1), null];
  } else if (frame === old.last && ["converged", "finished"].includes(old.ending) && run.ending) {
    frame = run.last;
  }
  if (run.view !== old?.view) {
    stage = new Stage(scene, run.view, { onState: toggleState, onMessage: choose });
    listMessages(run);
    chosen = null;
  }
  frame = Math.min(frame, run.last);
  beliefPanel.showRun(run);
  render();
}

function openScene(scene) {
  pause();
  request({ scene, settings: scene.settings, rounds: FIRST_ROUNDS, isReadingAhead: false });
}

function change(name, value) {
  if (recording || wish.scene !== run?.scene) return;
  const settings = revised(wish.settings, name, value, menu.abilities);
  const rounds = Math.max(FIRST_ROUNDS, settings.method === run.settings.method ? frame + LOOK_AHEAD : 0);
  request({ settings, rounds, isReadingAhead: false });
}

function toggleState(variable, state) {
  const evidence = new Map(wish.settings.evidence);
  if (evidence.get(variable) === state) evidence.delete(variable);
  else evidence.set(variable, state);
  change("evidence", [...evidence]);
}

// Moving through a run

function goTo(target) {
  if (!run) return;
  const before = frame;
  frame = Math.min(Math.max(target, 0), run.last);
  goal = target > run.last && !run.ending ? target : null;
  if (frame !== before && run.kind === "passes" && frame > 0) chosen = run.order[frame - 1];
  render();
  if (frame === before + 1) stage.tokens.travel(run, frame, 0.85 * beat());
  else stage.tokens.settle();
  if (frame !== before && run.kind === "passes") stage.reveal(chosen);
  if (!run.ending && (isAsking ? goal > wish.rounds : frame + LOOK_AHEAD > run.last)) {
    const rounds = Math.max(2 * (run.last + 1), target + LOOK_AHEAD);
    request({ rounds: Math.min(rounds, MOST_ROUNDS), isReadingAhead: true });
  }
}

const beat = () => (run.kind === "passes" ? MESSAGE_TIME : ROUND_TIME);
const isAtEnd = () => frame === run.last && Boolean(run.ending);

function play() {
  if (!run) return;
  if (isAtEnd()) goTo(0);
  byId("play").textContent = "Pause";
  const tick = () => {
    goTo(frame + 1);
    if (isAtEnd()) pause();
    else player = setTimeout(tick, beat());
  };
  tick();
}

function pause() {
  clearTimeout(player);
  player = null;
  byId("play").textContent = "Play";
}

function choose(message, atFrame = frame) {
  [chosen, frame] = [message, atFrame];
  render();
  stage.reveal(message);
}

function positionText() {
  if (run.kind === "passes") {
    const count = 2 * run.view.links.length;
    const phase = frame === count ? "done" : isAtEnd() ? "cut short" : 2 * frame <= count ? "collect" : "distribute";
    return `Message ${frame} of ${count} · ${phase}`;
  }
  const ending = !isAtEnd() ? "" : run.ending === "converged" ? " · converged" : " · not converged";
  return `Round ${run.first + frame}${ending}`;
}

function render() {
  stage.show(run, frame, chosen);
  beliefPanel.show(run, frame);
  showMessage(run, frame, chosen, choose);
  showExtras(run, frame);
  setText(byId("position"), positionText());
  setText(byId("rounds-label"), run.kind === "passes" ? "Steps" : "Rounds");
  setText(byId("notes"), [...run.view.notes, run.kind === "passes" ? "The root has a thick outline." : ""].join(" "));
  const end = run.kind === "passes" && !run.ending ? 2 * run.view.links.length : run.first + run.last;
  Object.assign(byId("rounds"), { max: end, min: run.first, value: run.first + (goal ?? frame) });
  // These stay focusable, so that the keyboard does not lose its place at either end.
  for (const id of ["reset", "back"]) byId(id).setAttribute("aria-disabled", frame === 0);
  byId("step").setAttribute("aria-disabled", isAtEnd());
  showCharts(run, frame);
}

// Wiring

function dismiss() {
  byId("problem").hidden = true;
}

function jump(target) {
  if (run) dismiss();
  pause();
  goTo(target);
}

const ACTIONS = {
  reset: () => jump(0),
  back: () => jump(frame - 1),
  step: () => jump(frame + 1),
  play: () => (player ? pause() : play()),
  clear: () => change("evidence", []),
  "zoom-in": () => stage?.zoomBy(1.3),
  "zoom-out": () => stage?.zoomBy(1 / 1.3),
  "zoom-fit": () => stage?.fit(),
};
const KEYS = { Home: "reset", ArrowLeft: "back", ArrowRight: "step", " ": "play" };

function onKey(event) {
  if (event.key === "Escape") dismiss();
  const action = KEYS[event.key];
  const ownsKey = event.target.closest(event.key === " " ? "button, select" : "input, select, #stage:focus-visible");
  if (!action || ownsKey || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  ACTIONS[action]();
}

function onDrag(event) {
  if (event.buttons === 1 && event.pointerType === "mouse" && event.target !== event.currentTarget) {
    event.currentTarget.scrollBy(-event.movementX, -event.movementY);
  }
}

function listen() {
  for (const [id, action] of Object.entries(ACTIONS)) byId(id).addEventListener("click", action);
  for (const name of ["method", "rule", "schedule"])
    byId(name).addEventListener("change", () => change(name, byId(name).value));
  for (const name of ["root", "damping"])
    byId(name).addEventListener("input", () => change(name, Number(byId(name).value)));
  byId("rounds").addEventListener("input", ({ target }) => jump(target.valueAsNumber - run.first));
  byId("message").addEventListener("change", ({ target }) => choose(target.value ? Number(target.value) : null));
  byId("stage").addEventListener("pointermove", onDrag);
  byId("problem").addEventListener("click", dismiss);
  document.addEventListener("keydown", onKey);
  const onResize = () => {
    stage?.refit?.();
    if (run) showCharts(run, frame);
  };
  new ResizeObserver(onResize).observe(byId("stage"), { box: "border-box" });
}

async function start() {
  menu = await fetchScenes();
  const buttons = menu.scenes.map((scene) => {
    const button = html("button", { value: scene.name }, scene.title);
    button.addEventListener("click", () => openScene(scene));
    return button;
  });
  refill(byId("scenes"), recording ? [] : buttons);
  byId("engine").disabled = byId("sliders").disabled = Boolean(recording);
  byId("recorded").hidden = !recording;
  listen();
  openScene(menu.scenes.find((scene) => scene.name === menu.first));
}

start().catch((error) => Object.assign(byId("problem"), { textContent: error.message, hidden: false }));

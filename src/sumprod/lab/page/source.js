// Where runs come from: the server, or a recording within the page.

import { byId } from "./dom.js";

export const recording = byId("recording") && JSON.parse(byId("recording").textContent);

const PATIENCE = 400; // Milliseconds before a slow request is explained.

async function ask(path, body) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The lab does not answer. Is `sumprod lab` still running?");
  });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

export const fetchScenes = async () => recording ?? ask("scenes");

export async function fetchRun(request) {
  if (recording) return recording.run;
  const notice = byId("activity");
  let waiting = true;
  const timer = setInterval(async () => {
    const activity = await ask("activity").catch(() => "");
    notice.textContent = activity || "Working…";
    notice.hidden = !waiting;
  }, PATIENCE);
  try {
    return await ask("run", request);
  } finally {
    clearInterval(timer);
    waiting = false;
    notice.hidden = true;
  }
}

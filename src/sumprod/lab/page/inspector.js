// One message: its entries, the rule that made it, and the messages that went in.

import { byId, html, precise, refill } from "./dom.js";

const [MOST_ENTRIES, MOST_INPUT_ENTRIES, MOST_INPUTS] = [32, 6, 50];

export function listMessages(run) {
  const all = Array.from(
    { length: 2 * run.view.links.length },
    (_, message) => new Option(run.title(message), message),
  );
  refill(byId("message"), [new Option("Choose, or click one in the graph", ""), ...all]);
}

function recipe(run, message, frame, inputs) {
  const { method, rule, damping } = run.settings;
  const [sender] = run.ends(message);
  const kind = run.view.nodes[sender].kind;
  const reduced = rule === "max" ? "maximised" : "summed";
  if (kind === "variable") {
    if (run.evidence.has(sender)) return "The variable is observed, so it sends its state, whatever comes in.";
    if (method === "mean-field") return "The variable's belief: the product of what comes in.";
    if (method === "trw")
      return "The product of these, each to the power of its factor's weight, over the one that came back.";
    return inputs.length
      ? "The product of the other messages to this variable:"
      : "Nothing else reaches this variable, so its message is flat.";
  }
  if (kind === "clique") {
    return `The clique's tables and evidence${inputs.length ? ", times these," : ","} ${reduced} over what the receiver lacks.`;
  }
  if (!inputs.length) {
    const isAlone = run.view.links.filter(({ ends }) => ends[1] === sender).length === 1;
    return isAlone ? "A factor over one variable sends its own table." : "Messages start out flat.";
  }
  if (method === "mean-field") return "The exponential of the factor's log table, averaged over these:";
  const table = method === "trw" ? "table, to the power of one over its weight," : "table";
  const mixed = damping ? `, then mixed with ${damping} of its last value` : "";
  return `The factor's ${table} times these, ${reduced} over their variables${mixed}:`;
}

function entries(run, message, frame, most) {
  const { values, cells, size } = run.message(message, frame);
  const shown = [...values.slice(0, most)].map((value, at) => [run.label(message, cells?.[at] ?? at), value]);
  return { shown, more: size - shown.length };
}

function entryRow([label, value]) {
  const fill = html("span", { class: "fill" });
  fill.style.transform = `scaleX(${value || 0})`;
  const parts = [
    html("span", { class: "label" }, label),
    html("span", { class: "meter" }, fill),
    html("span", {}, precise(value)),
  ];
  return html("div", { class: "state" }, ...parts);
}

function inputButton(run, input, frame, onMessage) {
  const { shown, more } = entries(run, input.message, input.frame, MOST_INPUT_ENTRIES);
  const values = shown.map(([label, value]) => `${label}: ${precise(value)}`).join(" · ") + (more ? " · …" : "");
  const when = input.frame === frame ? "" : ` (round ${input.frame})`;
  const button = html(
    "button",
    {},
    html("span", {}, html("b", {}, run.title(input.message)), when),
    html("span", {}, values),
  );
  button.addEventListener("click", () => {
    onMessage(input.message, input.frame);
    byId("message").focus();
  });
  return button;
}

export function showMessage(run, frame, message, onMessage) {
  const note = (text) => html("p", { class: "quiet" }, text);
  const show = (...parts) => byId("inspector").replaceChildren(...parts);
  byId("message").value = message ?? "";
  byId("message").disabled = run.kind === "none";
  if (run.kind === "none") return show(note("Kikuchi's messages go between regions, which this graph does not show."));
  if (message === null)
    return show(
      note(
        "Each mark beside an edge is a message, and points to its receiver. Pale ones are flat: they say nothing yet.",
      ),
    );
  if (!run.message(message, frame)) return show(note("This message has not been sent yet."));
  const [{ shown, more }, inputs] = [entries(run, message, frame, MOST_ENTRIES), run.inputs(message, frame)];
  const scope = run.view.links[message >> 1].scope.map((variable) => run.scene.variables[variable].name);
  show(
    // The list clips a long title, and with it the receiver.
    html("p", { class: "title" }, run.title(message)),
    note(`Over ${scope.join(", ")}, scaled to sum to one.`),
    ...shown.map(entryRow),
    ...(more ? [note(`And ${more.toLocaleString("en")} more entries.`)] : []),
    note(recipe(run, message, frame, inputs)),
    ...inputs.slice(0, MOST_INPUTS).map((input) => inputButton(run, input, frame, onMessage)),
    ...(inputs.length > MOST_INPUTS ? [note(`And ${inputs.length - MOST_INPUTS} more messages.`)] : []),
  );
}

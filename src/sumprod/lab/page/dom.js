// Making elements, and writing numbers. Names reach the page only as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

export function html(tag, attributes = {}, ...children) {
  const element = setAttributes(document.createElement(tag), attributes);
  element.append(...children);
  return element;
}

export function svg(tag, attributes = {}, ...children) {
  const element = setAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  element.append(...children);
  return element;
}

/** Like replaceChildren, for more children than a call may have arguments. */
export function refill(parent, children) {
  const fragment = document.createDocumentFragment();
  for (const child of children) fragment.append(child);
  parent.replaceChildren(fragment);
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function fixed(number) {
  if (!Number.isFinite(number)) return "–";
  return Math.abs(number) >= 1e7 ? number.toExponential(3) : number.toFixed(3).replace(/^-(0\.000)$/, "$1");
}

/** As `fixed`, but a small number does not pass for zero. */
export const precise = (number) => (number > 0 && number < 0.0005 ? number.toExponential(1) : fixed(number));

export const grey = (darkness) => Math.round(255 - 215 * darkness);

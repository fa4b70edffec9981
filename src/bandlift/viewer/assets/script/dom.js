// Building the page. Strings always go in as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

export function drawing(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function furnish(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export function iconButton(icon, label, action) {
  const picture = drawing(
    "svg",
    { "aria-hidden": true },
    drawing("use", { href: `#icon-${icon}` }),
  );
  const attributes = { type: "button", class: "quiet icon", "aria-label": label, title: label };
  const button = element("button", attributes, picture);
  button.onclick = action;
  return button;
}

/** A switch that is also an entry of a legend. */
export function chip({ words, colour, isOn = false, toggle, title = "" }, amount) {
  const input = element("input", { type: "checkbox" });
  input.checked = isOn;
  input.onchange = () => toggle(input.checked);
  const attributes = { class: "chip", title, style: `--colour: ${colour}` };
  return element("label", attributes, input, words, amount);
}

/** Say something to a screen reader. */
export function announce(words) {
  byId("announcement").textContent = words;
}

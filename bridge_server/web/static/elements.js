// Makes elements. Names and errors come from clients, so text enters the page only as text nodes.

export function make(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// Leaves alone what has not changed, so that an error can be selected and copied.
export function fill(box, nodes) {
  nodes.forEach((node, index) => {
    const old = box.childNodes[index];
    if (!old) box.append(node);
    else if (old.nodeName === "TR") fill(old, [...node.childNodes]);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (box.childNodes.length > nodes.length) box.lastChild.remove();
}

// The items that a card is to show: the first few, until its button has asked for all.
export function shown(card, items, most) {
  const button = card.querySelector("button");
  const isOpen = button.ariaExpanded === "true";
  button.hidden = items.length <= most;
  fill(button, [new Text(isOpen ? "Show fewer" : `Show all ${items.length.toLocaleString("en")}`)]);
  return isOpen ? items : items.slice(0, most);
}

// Gives `box` one child for each item, and keeps those that it has.
export function keepChildren(box, items, create, update) {
  while (box.children.length > items.length) box.lastChild.remove();
  items.forEach((item, index) => update(box.children[index] ?? box.appendChild(create()), item, index));
}

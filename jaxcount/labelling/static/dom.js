export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Adds or removes children until there are `count`. The others are kept, so that they keep the focus.
export function resizeChildren(parent, count, createChild) {
  while (parent.children.length > count) parent.lastElementChild.remove();
  while (parent.children.length < count) parent.append(createChild(parent.children.length));
}

export function showStatus(text, className = "secondary") {
  Object.assign(getElement("status"), { textContent: text, className });
}

export const showError = (text) => showStatus(text, "error");

export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

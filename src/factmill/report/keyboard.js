// Keyboard shortcuts, which act on the selected fact.

const MIN_VISIBLE_PIXELS = 24;
const MOVE_OFFSETS = { j: 1, k: -1, arrowdown: 1, arrowup: -1 };
const EDIT_ACTIONS = {
  y: () => labelAndAdvance("right"),
  n: () => labelAndAdvance("wrong"),
  u: () => labelFact(matchingFacts[selectedIndex], "none"),
  e: () => toggleEvidence(getSelectedRow()),
};

function labelAndAdvance(verdict) {
  labelFact(matchingFacts[selectedIndex], verdict);
  // A queue skips the facts that have a label.
  const nextIndex = matchingFacts.findIndex((fact, index) => index > selectedIndex && (!queueName || isUnlabelled(fact)));
  if (nextIndex >= 0) selectFact(nextIndex);
}

function isSelectedRowVisible() {
  const [row, container, ...stickyHeaders] = [getSelectedRow(), ...["#list-container", "header", "#list th"].map((selector) => document.querySelector(selector))]
    .map((element) => element.getBoundingClientRect());
  const top = Math.max(0, row.top, ...stickyHeaders.map((header) => header.bottom));
  return Math.min(innerHeight, row.bottom, container.bottom) - top >= MIN_VISIBLE_PIXELS;
}

function handleKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  // Autofill sends keydown events that have no key.
  const key = event.key?.toLowerCase() ?? "";
  if (event.target.matches("input, select")) {
    if (key !== "enter" || !event.target.matches("input")) return;
  } else if (key === "/") {
    if (queueName) openQueue("");
    getElement("search").focus();
    event.preventDefault();
    return;
  } else if (!matchingFacts.length) {
    return;
  } else if (Object.hasOwn(MOVE_OFFSETS, key)) {
    // Outside the list, the arrow keys scroll the page.
    if (key.startsWith("arrow") && !getListBody().contains(event.target)) return;
    selectFact(selectedIndex + MOVE_OFFSETS[key]);
  } else if (Object.hasOwn(EDIT_ACTIONS, key)) {
    // Neither a held key nor a row that is out of view may label a fact that nobody has read.
    if (!event.repeat && isSelectedRowVisible()) EDIT_ACTIONS[key]();
  } else {
    return;
  }
  event.preventDefault();
  focusSelectedRow();
}

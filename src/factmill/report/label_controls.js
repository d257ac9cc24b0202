// Editing, counting and saving the review labels.

// Equal to ACTIVE_FORMULA_PATTERN in the Python package, which reverses the escaping.
const ACTIVE_FORMULA_PATTERN = /^(?:=|[+\-@\t\r].*[(|!])/s;
const STORAGE_DEBOUNCE_MILLISECONDS = 50;

const listedFactKeys = new Set(reportData.facts.map((fact) => getFactKey(fact.ids)));
const factsByButton = new WeakMap();
let hasEditedInThisTab = false;
let storageTimer;

function labelFact(fact, verdict) {
  labelStore.setVerdict(fact.ids, verdict, fact.score);
  hasEditedInThisTab = true;
  renderLabels();
}

function createVerdictButtons(fact) {
  return Object.entries({ right: "✓", wrong: "✗" }).map(([verdict, symbol]) => {
    const title = `Mark ${verdict}`;
    const button = createElement("button", { className: `verdict ${verdict}`, value: verdict, title, ariaLabel: title }, symbol);
    // The displayed state decides, since another tab may have changed the stored label.
    button.onclick = () => labelFact(fact, button.ariaPressed === "true" ? "none" : verdict);
    factsByButton.set(button, fact);
    return button;
  });
}

function reloadLabels() {
  labelStore.syncStorage();
  renderLabels();
}

function renderLabels() {
  for (const button of document.querySelectorAll(".verdict")) {
    button.ariaPressed = labelStore.getVerdict(factsByButton.get(button).ids) === button.value;
  }
  renderPrecision();
  const { labels, unsavedEdits, unassignedSnapshots } = labelStore;
  const rightCount = [...labels.values()].filter((label) => label.verdict === "right").length;
  const unlistedCount = [...labels.keys()].filter((factKey) => !listedFactKeys.has(factKey)).length;
  getElement("label-counts").textContent = `${formatCount(rightCount)} right, ${formatCount(labels.size - rightCount)} wrong`;
  getElement("label-details").textContent = [
    unlistedCount ? `(${formatCount(unlistedCount)} on unlisted facts)` : "",
    unsavedEdits.length ? `· ${formatCount(unsavedEdits.length)} unsaved` : "",
  ].join(" ");
  getElement("save").disabled = !labels.size && !unsavedEdits.length;
  getElement("storage-warning").hidden = !labelStore.hasUnstoredEdits;
  const unassignedCount = [...unassignedSnapshots.values()].flat().length;
  getElement("unassigned-count").textContent = formatCount(unassignedCount);
  getElement("import-notice").hidden = !unassignedCount;
}

function formatCsvId(id) {
  // As in an export, a leading quote stops a spreadsheet from evaluating the id as a formula.
  const escapedId = ACTIVE_FORMULA_PATTERN.test(id) ? `'${id}` : id;
  return `"${escapedId.replaceAll('"', '""')}"`;
}

function saveLabels() {
  labelStore.syncStorage();
  const formatLine = ({ ids, verdict, score }) => [...ids.map(formatCsvId), verdict, score ?? ""].join(",");
  const lines = ["head,relation,tail,verdict,score", ...[...labelStore.labels.values()].map(formatLine), ""];
  const file = new Blob([lines.join("\r\n")], { type: "text/csv" });
  createElement("a", { href: URL.createObjectURL(file), download: "marks.csv" }).click();
  labelStore.recordSave();
  renderLabels();
}

function registerLabelHandlers() {
  getElement("save").onclick = saveLabels;
  getElement("import").onclick = () => {
    labelStore.importUnassignedSnapshots();
    renderLabels();
  };
  // Saving in another tab fires one storage event per label.
  window.onstorage = () => {
    clearTimeout(storageTimer);
    storageTimer = setTimeout(reloadLabels, STORAGE_DEBOUNCE_MILLISECONDS);
  };
  // A page in the back/forward cache receives no storage events.
  window.onpageshow = reloadLabels;
  // Stored edits also prompt, since private browsing discards localStorage on exit.
  window.onbeforeunload = (event) => {
    if (hasEditedInThisTab && labelStore.unsavedEdits.length) event.preventDefault();
  };
}

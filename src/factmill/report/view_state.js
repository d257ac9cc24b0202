// The filters and the position of this tab, which sessionStorage keeps across Back and reload.

const VIEW_STATE_KEY = `factmill:view:${reportData.project.id}:${reportData.project.run}`;
const CONTROL_IDS = ["search", "min-confidence", "threshold-relation", ...SELECT_FILTER_IDS];

function saveViewState() {
  const state = {
    controlValues: Object.fromEntries(CONTROL_IDS.map((id) => [id, getElement(id).value])),
    queueName,
    sortOrder,
    selectedIndex,
    selectedFactKey: getFactKey(matchingFacts[selectedIndex]?.ids),
    scrollTop: getElement("list-container").scrollTop,
  };
  try {
    sessionStorage.setItem(VIEW_STATE_KEY, JSON.stringify(state));
  } catch {
    return; // Without sessionStorage, the next load shows the default view.
  }
}

function readViewState() {
  try {
    return JSON.parse(sessionStorage.getItem(VIEW_STATE_KEY));
  } catch {
    return null; // Browser settings can deny access to sessionStorage.
  }
}

// Render the saved view, or the default view if there is none.
function restoreViewState() {
  const state = readViewState();
  if (!state) return refreshList();
  for (const id of CONTROL_IDS) {
    const control = getElement(id);
    control.value = state.controlValues[id];
    // A report with another --limit may lack the saved option.
    if (control.selectedIndex < 0) control.selectedIndex = 0;
  }
  ({ queueName, sortOrder } = state);
  refreshList();
  // The index changes if the list is filtered by review label and labels were edited.
  const factIndex = matchingFacts.findIndex((fact) => getFactKey(fact.ids) === state.selectedFactKey);
  selectFact(factIndex < 0 ? state.selectedIndex : factIndex);
  if (factIndex === state.selectedIndex) getElement("list-container").scrollTop = state.scrollTop;
  else focusSelectedRow();
}

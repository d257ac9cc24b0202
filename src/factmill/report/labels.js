"use strict";
// The review labels of one project: those embedded from `reviews`, merged with the edits in
// localStorage. All local files may use one localStorage, which holds three kinds of item:
//
//   factmill:edit:RUN:FACT    One edit. An item per fact means that tabs never overwrite each other.
//   factmill:run:PROJECT:RUN  Assigns a run to a project, even after `factmill clean` removes it.
//   factmill NAME RUN         A snapshot: an array of [head, relation, tail, isRight, score].
//                             It is only read, since the report that wrote it may still be in use.
//
// An edit is {ids, verdict, score, timestamp, isSaved, replacedVerdicts}. Its verdict is "right",
// "wrong", or "none" for a removed label. replacedVerdicts lists the earlier verdicts that a
// `reviews` file may still contain.

const EDIT_KEY = /^factmill:edit:([^:]+):/;
const RUN_KEY = /^factmill:run:([^:]+):(.+)$/;
const SNAPSHOT_KEY = /^factmill (.*) (\S+)$/s;

const getFactKey = (ids) => JSON.stringify(ids);

function parseLabelRow([head, relation, tail, isRight, score]) {
  return { ids: [head, relation, tail], verdict: isRight ? "right" : "wrong", score };
}

// Return the parsed value of each factmill item, by key.
function readStorageItems() {
  const items = new Map();
  let entries;
  try {
    entries = Object.entries(localStorage);
  } catch {
    return items; // Browser settings can deny access to localStorage.
  }
  for (const [key, text] of entries.filter(([key]) => key.startsWith("factmill"))) {
    try {
      items.set(key, JSON.parse(text));
    } catch {
      continue; // One malformed item must not hide the others.
    }
  }
  return items;
}

// Return whether a browser edit takes precedence over the fact's label from `reviews`.
function overridesEmbeddedLabel(edit, embeddedLabel) {
  if (!embeddedLabel || edit.replacedVerdicts.includes(embeddedLabel.verdict)) return true;
  // Otherwise `reviews` has either received the edit or been changed outside this browser.
  return !edit.isSaved && edit.verdict !== "none" && edit.verdict !== embeddedLabel.verdict;
}

class ReviewLabelStore {
  #project;
  #embeddedLabels;
  #edits = new Map();
  // The items that localStorage rejected. They exist only in this tab.
  #pendingItems = new Map();
  // The merged labels, by fact key.
  labels = new Map();
  // The edits that are in neither a saved file nor `reviews`.
  unsavedEdits = [];
  // Snapshots with this project's name whose run is assigned to no project, by run.
  unassignedSnapshots = new Map();

  // `project` is {id, name, run, knownRuns}; `embeddedRows` has the row format of a snapshot.
  constructor(project, embeddedRows) {
    this.#project = project;
    this.#embeddedLabels = new Map(embeddedRows.map(parseLabelRow).map((label) => [getFactKey(label.ids), label]));
    this.syncStorage();
  }

  get hasUnstoredEdits() {
    return this.unsavedEdits.length > 0 && [...this.#pendingItems.values()].some((item) => item.isSaved === false);
  }

  getVerdict(ids) {
    return this.labels.get(getFactKey(ids))?.verdict ?? "none";
  }

  setVerdict(ids, verdict, score) {
    this.syncStorage();
    const factKey = getFactKey(ids);
    const previousEdit = this.#edits.get(factKey);
    const replacedVerdicts = new Set(previousEdit?.replacedVerdicts);
    if (previousEdit?.isSaved) replacedVerdicts.add(previousEdit.verdict);
    if (this.#embeddedLabels.has(factKey)) replacedVerdicts.add(this.#embeddedLabels.get(factKey).verdict);
    replacedVerdicts.delete(verdict);
    this.#queueEdit({ ids, verdict, score, isSaved: false, replacedVerdicts: [...replacedVerdicts] });
    this.syncStorage();
  }

  recordSave() {
    for (const edit of this.unsavedEdits) this.#queueEdit({ ...edit, isSaved: true });
    this.syncStorage();
  }

  importUnassignedSnapshots() {
    for (const run of this.unassignedSnapshots.keys()) this.#queueRunAssignment(run);
    this.syncStorage();
  }

  // Read localStorage again, merge the labels, and retry the pending writes.
  syncStorage() {
    const storedItems = readStorageItems();
    // A retried write must not overwrite a newer edit from another tab.
    for (const [key, item] of this.#pendingItems) {
      if (storedItems.get(key)?.timestamp > item.timestamp) this.#pendingItems.delete(key);
    }
    const items = new Map([...storedItems, ...this.#pendingItems]);
    this.#edits = this.#collectEdits(items);
    this.labels = new Map(this.#embeddedLabels);
    this.unsavedEdits = [];
    for (const [factKey, edit] of this.#edits) {
      const embeddedLabel = this.#embeddedLabels.get(factKey);
      if (!overridesEmbeddedLabel(edit, embeddedLabel)) continue;
      if (edit.verdict === "none") this.labels.delete(factKey);
      else this.labels.set(factKey, edit);
      const changesAnyFile = edit.verdict !== "none" || edit.replacedVerdicts.length > 0;
      if (!edit.isSaved && changesAnyFile) this.unsavedEdits.push(edit);
    }
    this.#writePendingItems();
  }

  // Return the project's latest edit of each fact, by fact key.
  #collectEdits(items) {
    const assignments = [...items.keys()].map((key) => RUN_KEY.exec(key)).filter(Boolean);
    const assignedRuns = new Set(assignments.map(([, , run]) => run));
    const projectRuns = new Set(this.#project.knownRuns);
    // Moving work_dir changes the project id, so every id that has one of these runs also counts.
    const formerIds = assignments.filter(([, , run]) => projectRuns.has(run)).map(([, projectId]) => projectId);
    const projectIds = new Set([this.#project.id, ...formerIds]);
    for (const [, projectId, run] of assignments) {
      if (projectIds.has(projectId)) projectRuns.add(run);
    }
    const edits = [];
    this.unassignedSnapshots = new Map();
    // Run names sort by time, so among snapshots, which have no timestamp, the latest run wins.
    for (const key of [...items.keys()].sort()) {
      const item = items.get(key);
      const [, projectName, snapshotRun] = SNAPSHOT_KEY.exec(key) ?? [];
      const run = snapshotRun ?? EDIT_KEY.exec(key)?.[1];
      if (projectRuns.has(run)) {
        if (!items.has(this.#getRunKey(run))) this.#queueRunAssignment(run);
        const convertRow = (row) => ({ ...parseLabelRow(row), timestamp: 0, isSaved: false, replacedVerdicts: [] });
        edits.push(snapshotRun ? item.map(convertRow) : item);
      } else if (projectName === this.#project.name && !assignedRuns.has(run)) {
        this.unassignedSnapshots.set(run, item);
      }
    }
    const oldestFirst = edits.flat().sort((left, right) => left.timestamp - right.timestamp);
    return new Map(oldestFirst.map((edit) => [getFactKey(edit.ids), edit]));
  }

  #getRunKey(run) {
    return `factmill:run:${this.#project.id}:${run}`;
  }

  #queueRunAssignment(run) {
    this.#pendingItems.set(this.#getRunKey(run), true);
  }

  #queueEdit(edit) {
    const factKey = getFactKey(edit.ids);
    // The timestamp must increase even if the system clock was set back.
    const timestamp = Math.max(Date.now(), (this.#edits.get(factKey)?.timestamp ?? 0) + 1);
    // The assignment is written first, so that no stored edit lacks a project.
    this.#queueRunAssignment(this.#project.run);
    this.#pendingItems.set(`factmill:edit:${this.#project.run}:${factKey}`, { ...edit, timestamp });
  }

  #writePendingItems() {
    for (const [key, item] of this.#pendingItems) {
      try {
        localStorage.setItem(key, JSON.stringify(item));
      } catch {
        return; // localStorage is full or unavailable; hasUnstoredEdits reports it.
      }
      this.#pendingItems.delete(key);
    }
  }
}

// The list of facts: its queue or filters, its order, its current page and its selected row.

const ROWS_PER_PAGE = 25;
const SELECT_FILTER_IDS = ["relation", "kb-status", "extractor", "verdict"];

// An empty queue name selects all listed facts, to which the filters and the sort order apply.
let queueName = "";
let sortOrder = { field: "confidence", sign: -1 };
let matchingFacts = [];
let selectedIndex = 0;

const normalizeSearchText = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const sortUniqueValues = (values) => [...new Set(values)].sort();
const getPageStartIndex = () => selectedIndex - selectedIndex % ROWS_PER_PAGE;
const getListBody = () => getElement("list").tBodies[0];
const getSelectedRow = () => getListBody().rows[selectedIndex % ROWS_PER_PAGE];
const clampIndex = (index) => Math.max(Math.min(index, matchingFacts.length - 1), 0);

function buildSearchText(fact) {
  const evidenceTexts = fact.evidence.flatMap(({ page, title, segments, inferredFrom }) => [page, title, segments.map(([text]) => text).join(""), inferredFrom]);
  return normalizeSearchText([...fact.ids, fact.head, fact.tail, ...evidenceTexts].join(" "));
}

// Return the facts that pass the search and the filters, and the count for the note on hidden matches.
function filterFacts() {
  const searchTerms = normalizeSearchText(getElement("search").value).split(/\s+/).filter(Boolean);
  const [relation, kbStatus, extractor, verdict] = SELECT_FILTER_IDS.map((id) => getElement(id).value);
  const confidenceInput = getElement("min-confidence");
  // The input's default value is the threshold rounded to two decimals.
  const minConfidence = confidenceInput.value === confidenceInput.defaultValue ? reportData.threshold : Number(confidenceInput.value);
  const searchMatches = reportData.facts.filter((fact) =>
    searchTerms.every((term) => (fact.searchText ??= buildSearchText(fact)).includes(term)));
  const facts = searchMatches.filter((fact) =>
    fact.confidence >= minConfidence
    && (!relation || fact.relation === relation)
    && (!kbStatus || fact.inKb === (kbStatus === "known"))
    && (!extractor || fact.foundBy.includes(extractor))
    && (!verdict || labelStore.getVerdict(fact.ids) === verdict));
  // Without a search, the default filters nearly always hide facts, which needs no note.
  const hiddenCount = searchTerms.length || !facts.length ? searchMatches.length - facts.length : 0;
  return { facts, hiddenCount };
}

function sortFacts(facts) {
  const { field, sign } = sortOrder;
  const compareValues = typeof facts[0]?.[field] === "string" ? new Intl.Collator().compare : (left, right) => left - right;
  return facts.sort((left, right) => sign * compareValues(left[field], right[field]));
}

// Recompute the list, and select its first fact, or the first unlabelled fact of a queue.
function refreshList() {
  const { facts, hiddenCount } = queueName ? { facts: getQueueFacts(queueName), hiddenCount: 0 } : filterFacts();
  matchingFacts = queueName ? facts : sortFacts(facts);
  getElement("filters").hidden = Boolean(queueName);
  getElement("filter-note").hidden = !hiddenCount;
  getElement("hidden-count").textContent = `Filters hide ${formatQuantity(hiddenCount, "matching fact")}.`;
  for (const name of Object.keys(reportData.queues)) getElement(`${name}-note`).hidden = name !== queueName;
  for (const button of document.querySelectorAll("[data-queue]")) button.ariaPressed = button.dataset.queue === queueName;
  const direction = sortOrder.sign < 0 ? "descending" : "ascending";
  for (const button of document.querySelectorAll("[data-sort]")) {
    button.disabled = Boolean(queueName);
    button.parentElement.ariaSort = !queueName && button.dataset.sort === sortOrder.field ? direction : null;
  }
  selectedIndex = clampIndex(queueName ? matchingFacts.findIndex(isUnlabelled) : 0);
  renderPage();
}

function renderPage() {
  const startIndex = getPageStartIndex();
  const pageFacts = matchingFacts.slice(startIndex, startIndex + ROWS_PER_PAGE);
  getListBody().replaceChildren(...pageFacts.map(createFactRow));
  getElement("row-range").textContent = pageFacts.length
    ? `${formatCount(startIndex + 1)} to ${formatCount(startIndex + pageFacts.length)} of ${formatCount(matchingFacts.length)}`
    : queueName ? "This queue is empty" : "No listed fact matches";
  getElement("list-container").scrollTop = 0;
  getElement("previous").disabled = startIndex === 0;
  getElement("next").disabled = startIndex + ROWS_PER_PAGE >= matchingFacts.length;
  renderSelection();
  renderLabels();
}

function renderSelection() {
  for (const row of getListBody().rows) row.ariaCurrent = row === getSelectedRow() ? "true" : null;
}

function selectFact(index) {
  const previousStartIndex = getPageStartIndex();
  selectedIndex = clampIndex(index);
  if (getPageStartIndex() === previousStartIndex) renderSelection();
  else renderPage();
}

function focusSelectedRow() {
  getSelectedRow()?.focus({ preventScroll: true });
  getSelectedRow()?.scrollIntoView({ block: "nearest" });
}

function setSortField(field) {
  const defaultSign = ["confidence", "pageCount"].includes(field) ? -1 : 1;
  sortOrder = { field, sign: field === sortOrder.field ? -sortOrder.sign : defaultSign };
  refreshList();
}

function openQueue(name) {
  queueName = name;
  refreshList();
  focusSelectedRow();
}

function clearFilters() {
  for (const id of SELECT_FILTER_IDS) getElement(id).value = "";
  getElement("min-confidence").value = 0;
  refreshList();
  focusSelectedRow();
}

function initializeFactList() {
  const relations = sortUniqueValues(reportData.facts.map((fact) => fact.relation));
  const extractors = sortUniqueValues(reportData.facts.flatMap((fact) => fact.foundBy));
  getElement("relation").append(...relations.map((relation) => new Option(relation, relation)));
  getElement("extractor").append(...extractors.map((extractor) => new Option(getExtractorName(extractor), extractor)));
  getElement("min-confidence").defaultValue = reportData.threshold.toFixed(2);
  getElement("filters").oninput = refreshList;
  getElement("filters").onsubmit = (event) => event.preventDefault();
  getElement("clear-filters").onclick = clearFilters;
  getElement("previous").onclick = () => selectFact(getPageStartIndex() - ROWS_PER_PAGE);
  getElement("next").onclick = () => selectFact(getPageStartIndex() + ROWS_PER_PAGE);
  getListBody().addEventListener("focusin", ({ target }) => selectFact(getPageStartIndex() + target.closest("tr").sectionRowIndex));
  for (const button of document.querySelectorAll("[data-sort]")) button.onclick = () => setSortField(button.dataset.sort);
  for (const button of document.querySelectorAll("[data-queue]")) button.onclick = () => openQueue(button.dataset.queue);
}

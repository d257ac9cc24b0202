// The precision estimate from the random sample, and the table of thresholds.

// The 97.5th percentile of the standard normal distribution.
const Z_SCORE = 1.959964;

const formatPercentage = (fraction) => `${(100 * fraction).toFixed(1)}%`;

function computeWilsonInterval(successCount, trialCount) {
  const center = successCount + Z_SCORE ** 2 / 2;
  const margin = Z_SCORE * Math.sqrt(successCount * (1 - successCount / trialCount) + Z_SCORE ** 2 / 4);
  return [Math.max(center - margin, 0), center + margin].map((bound) => bound / (trialCount + Z_SCORE ** 2));
}

function formatPrecision(labelledFacts) {
  const rightCount = labelledFacts.filter((fact) => labelStore.getVerdict(fact.ids) === "right").length;
  const interval = computeWilsonInterval(rightCount, labelledFacts.length).map(formatPercentage).join(" to ");
  return `${formatPercentage(rightCount / labelledFacts.length)} (${interval})`;
}

function renderPrecision() {
  const sample = getQueueFacts("sample");
  // Only the labelled prefix is a uniform sample. Later labels are on facts that someone chose.
  const gapIndex = sample.findIndex(isUnlabelled);
  const countedFacts = gapIndex < 0 ? sample : sample.slice(0, gapIndex);
  const uncountedCount = sample.filter((fact) => !isUnlabelled(fact)).length - countedFacts.length;
  getElement("sample-estimate").textContent = countedFacts.length
    ? `Precision and 95% interval: ${formatPrecision(countedFacts)}, from ${formatQuantity(countedFacts.length, "label")}.`
    : "";
  getElement("sample-gap").textContent = uncountedCount
    ? `Not yet counted: ${formatQuantity(uncountedCount, "label")} after fact ${formatCount(gapIndex + 1)}, which is unlabelled.`
    : "";
  renderThresholdTable(countedFacts);
}

function renderThresholdTable(countedFacts) {
  const relation = getElement("threshold-relation").value;
  const relationIndex = relation ? reportData.relations.indexOf(relation) : reportData.relations.length;
  const rows = reportData.thresholdTable.map(({ threshold, newCounts, confidenceSums, validationCounts }) => {
    const isDefault = threshold === reportData.threshold;
    const newCount = newCounts[relationIndex];
    // The sample has no facts below the default threshold, so it cannot measure a lower one.
    const isSampled = threshold >= reportData.threshold;
    const labelledFacts = countedFacts.filter((fact) => isSampled && fact.confidence >= threshold && (!relation || fact.relation === relation));
    const texts = [
      isDefault ? `Default: ${threshold.toFixed(3)}` : threshold.toFixed(3),
      formatCount(newCount),
      newCount ? formatPercentage(confidenceSums[relationIndex] / newCount) : "",
      formatCount(validationCounts[relationIndex]),
      isSampled ? formatCount(labelledFacts.length) : "",
      labelledFacts.length ? formatPrecision(labelledFacts) : "",
    ];
    const cells = texts.map((text) => createElement("td", { className: "number" }, text));
    return createElement("tr", { className: isDefault ? "default-threshold" : "" }, ...cells);
  });
  getElement("threshold-table").tBodies[0].replaceChildren(...rows);
}

function initializeThresholdTable() {
  getElement("threshold-relation").append(...reportData.relations.toSorted().map((relation) => new Option(relation, relation)));
  getElement("threshold-relation").onchange = renderPrecision;
}

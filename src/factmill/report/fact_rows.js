// The table row of one fact, with its evidence.

const EXTRACTOR_NAMES = { docds: "DocDS", diejob: "DIEJOB", dictionary: "Known tail" };

const getExtractorName = (extractor) => EXTRACTOR_NAMES[extractor] ?? extractor;

function createSegmentNodes([text, role]) {
  switch (role) {
    case "head": return [createElement("b", { className: "head" }, text)];
    case "tail": return [createElement("mark", {}, text)];
    case "head tail": return [createElement("b", { className: "head" }, createElement("mark", {}, text))];
    case "gap": return [createElement("span", { className: "muted" }, text)];
    case "collapsed": return [
      createElement("span", { className: "collapsible muted" }, "…"),
      createElement("span", { className: "collapsible", hidden: true }, text),
    ];
    default: return [text];
  }
}

function createExpandButton(passage) {
  const button = createElement("button", { className: "expand", ariaExpanded: "false" }, "Full passage");
  button.onclick = () => {
    button.ariaExpanded = button.ariaExpanded === "false";
    for (const span of passage.querySelectorAll(".collapsible")) span.hidden = !span.hidden;
  };
  return button;
}

function createEvidenceElements({ page, title, segments, inferredFrom, entailment }, ...badges) {
  const passage = createElement("div", { className: "passage", dir: "auto" }, ...segments.flatMap(createSegmentNodes));
  const source = createElement("div", { className: "source" }, ...badges, title ? `${title} (${page})` : page);
  if (entailment !== null) {
    const description = "The verifier's probability that this evidence states the fact";
    source.prepend(createElement("span", { className: "badge", title: description }, `Entailment ${entailment.toFixed(2)}`));
  }
  if (segments.some(([, role]) => role === "collapsed")) source.append(createExpandButton(passage));
  if (!inferredFrom) return [passage, source];
  return [createElement("div", { className: "inference" }, createElement("i", {}, "Inferred from: "), inferredFrom), passage, source];
}

// Expand all passages and further pages of `row`, or collapse them if all are expanded.
function toggleEvidence(row) {
  const shouldExpand = row.querySelector(".expand[aria-expanded=false], details:not([open])") !== null;
  for (const button of row.querySelectorAll(`.expand[aria-expanded=${!shouldExpand}]`)) button.click();
  for (const details of row.querySelectorAll("details")) details.open = shouldExpand;
}

function createEvidenceCell(fact) {
  const [bestEvidence, ...otherEvidence] = fact.evidence;
  const badgeTexts = [...(fact.inKb ? ["In the KB"] : []), ...fact.foundBy.map((extractor) => getExtractorName(extractor))];
  const title = Object.entries(fact.extractorConfidences)
    .map(([extractor, confidence]) => `${getExtractorName(extractor)} ${confidence}`)
    .join(", ");
  const badges = badgeTexts.map((text) => createElement("span", { className: "badge", title }, text));
  const cell = createElement("td", {}, ...createEvidenceElements(bestEvidence, ...badges));
  if (otherEvidence.length) {
    const summary = createElement("summary", {}, `On ${formatCount(fact.pageCount)} pages`);
    const paragraphs = otherEvidence.map((evidence) => createElement("p", {}, ...createEvidenceElements(evidence)));
    cell.append(createElement("details", {}, summary, ...paragraphs));
  }
  return cell;
}

function createNameCell(id, name, isNewEntity) {
  const badge = createElement("span", { className: "badge", title: "The KB has no such entity" }, "New entity");
  const badgeLines = isNewEntity ? [createElement("div", { className: "source" }, badge)] : [];
  return createElement("td", { className: "name", title: id }, name, ...badgeLines);
}

function createFactRow(fact) {
  const confidenceBar = createElement("i");
  confidenceBar.style.width = `${60 * fact.confidence}%`;
  const confidenceText = (Math.floor(1000 * fact.confidence) / 1000).toFixed(3);
  return createElement("tr", { tabIndex: -1 },
    createElement("td", { className: "number confidence" }, confidenceText, confidenceBar),
    createNameCell(fact.ids[0], fact.head, fact.isNewHead),
    createElement("td", {}, fact.relation),
    createNameCell(fact.ids[2], fact.tail, fact.isNewTail),
    createEvidenceCell(fact),
    createElement("td", {}, ...createVerdictButtons(fact)));
}

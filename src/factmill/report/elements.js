// The embedded data, and the DOM and formatting functions that the other scripts share.
// Text from pages and KBs is only ever inserted as a text node, never parsed as HTML.

const reportData = JSON.parse(document.getElementById("data").textContent);
for (const fact of reportData.facts) fact.relation = fact.ids[1];
const labelStore = new ReviewLabelStore(reportData.project, reportData.reviewLabels);

const getElement = (id) => document.getElementById(id);
const formatCount = (count) => count.toLocaleString("en");
const formatQuantity = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const getQueueFacts = (queueName) => reportData.queues[queueName].map((index) => reportData.facts[index]);
const isUnlabelled = (fact) => labelStore.getVerdict(fact.ids) === "none";

function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

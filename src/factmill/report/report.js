// The entry point, which runs after the other scripts have been defined.

initializeThresholdTable();
initializeFactList();
registerLabelHandlers();
restoreViewState();
document.onkeydown = handleKey;
window.onpagehide = saveViewState;
// A browser may discard a background tab without a pagehide event.
document.onvisibilitychange = saveViewState;

// Adds the list of runs and the form's hints to Locust's page. Server text is only ever assigned to textContent.

const POLL_INTERVAL_MS = 1000;
const { hints, fixed_fields: fixedFields, status: initialStatus } = window.gsiHarness;

function createElement(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function createAlert(text) {
  return Object.assign(createElement("p", "gsi-error", text), { role: "alert" });
}

function createRunItem(run) {
  const item = createElement("li", `gsi-run gsi-${run.severity ?? "active"}`);
  const summary = createElement("p", "gsi-summary");
  summary.append(createElement("strong", "", run.label), createElement("span", "", run.detail));
  if (run.has_report) {
    const link = createElement("a", "", "Open report");
    summary.append(Object.assign(link, { href: `./gsi/report/${encodeURIComponent(run.id)}`, target: "_blank" }));
  }
  item.append(summary, ...run.errors.map(createAlert), createElement("p", "gsi-note", `${run.id}: ${run.description}`));
  return item;
}

// Reuses the elements of unchanged entries, so that a click or a text selection survives a poll.
function renderChildren(parent, entries, createChild) {
  const previousChildren = new Map([...parent.children].map((child) => [child.gsiKey, child]));
  const children = entries.map((entry) => {
    const gsiKey = JSON.stringify(entry);
    return previousChildren.get(gsiKey) ?? Object.assign(createChild(entry), { gsiKey });
  });
  for (const child of previousChildren.values()) if (!children.includes(child)) child.remove();
  children.forEach((child, childIndex) => {
    if (parent.children[childIndex] !== child) parent.insertBefore(child, parent.children[childIndex] ?? null);
  });
}

const panel = Object.assign(createElement("section", "gsi-panel"), { ariaLabel: "DynamoDB runs" });
const alerts = createElement("div", "");
const notices = createElement("div", "");
const runList = createElement("ol", "gsi-runs");
panel.append(alerts, notices, runList);

function renderStatus(status) {
  renderChildren(alerts, status.edit_error ? [status.edit_error] : [], createAlert);
  renderChildren(notices, status.notices, (notice) => createElement("p", "gsi-notice", notice));
  renderChildren(runList, status.runs, createRunItem);
}

function addHint(input, text) {
  const field = input?.closest(".MuiFormControl-root");
  if (field && !field.querySelector(".gsi-hint")) field.append(createElement("p", "gsi-hint", text));
}

// React creates the page and each dialog after this script has run.
function extendPage() {
  if (!panel.isConnected) document.querySelector("main")?.before(panel);
  for (const form of document.querySelectorAll("form:has(input[name=userCount])")) {
    const findInput = (name) => form.querySelector(`input[name="${name}"]`);
    for (const [name, text] of Object.entries(hints)) addHint(findInput(name), text);
    const isEditForm = !findInput("host");
    if (!isEditForm) continue;
    for (const input of fixedFields.map(toCamelCase).map(findInput).filter(Boolean)) {
      input.disabled = true;
      addHint(input, "Fixed for this run. To change it, stop the run and start a new one.");
    }
  }
}

function toCamelCase(name) {
  return name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
}

let isReloading = false;

async function refreshStatus() {
  let status;
  try {
    status = await (await fetch("./gsi/status")).json();
  } catch {
    if (!isReloading) renderChildren(alerts, ["Locust does not respond, so this page may be out of date."], createAlert);
    return;
  }
  if (status.runs[0]?.id === initialStatus.runs[0]?.id) {
    renderStatus(status);
  } else if (!isReloading) {
    // Locust's page does not notice a run that started elsewhere, and keeps the previous Host if it was cleared.
    isReloading = true;
    location.reload();
  }
}

async function pollStatus() {
  await refreshStatus();
  setTimeout(pollStatus, POLL_INTERVAL_MS);
}

renderStatus(initialStatus);
extendPage();
new MutationObserver(extendPage).observe(document.body, { childList: true, subtree: true });
// Reload as soon as the form is accepted: serving the page during the load would delay timed requests.
new PerformanceObserver((list) => {
  if (list.getEntries().some((entry) => entry.name.endsWith("/swarm"))) refreshStatus();
}).observe({ type: "resource" });
pollStatus();

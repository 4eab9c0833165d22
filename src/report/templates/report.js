// @ts-check
"use strict";

/** @param {string} selector */
const details = (selector) => /** @type {HTMLDetailsElement[]} */ ([...document.querySelectorAll(selector)]);

/** @param {HTMLFormElement} form */
function enableFilters(form) {
  const findings = details(".finding");
  const menus = [...form.querySelectorAll("select")];
  const filter = () => {
    for (const finding of findings) {
      finding.hidden = menus.some(({ name, value }) => value && !finding.dataset[name]?.split(" ").includes(value));
    }
    form.count.value = `${findings.filter(({ hidden }) => !hidden).length} of ${findings.length} shown`;
  };
  let expanded = false;
  form.expand.addEventListener("click", () => {
    expanded = !expanded;
    findings.forEach((finding) => (finding.open = expanded));
    form.expand.textContent = expanded ? "Collapse all" : "Expand all";
  });
  form.addEventListener("change", filter);
  form.hidden = false;
  filter();
}

function openTarget() {
  details("details:target").forEach((target) => (target.open = true));
}

function openForPrint() {
  const closed = details("details:not([open])");
  closed.forEach((section) => (section.open = true));
  addEventListener("afterprint", () => closed.forEach((section) => (section.open = false)), { once: true });
}

document.querySelectorAll("form").forEach(enableFilters);
addEventListener("hashchange", openTarget);
addEventListener("load", openTarget);
addEventListener("beforeprint", openForPrint);

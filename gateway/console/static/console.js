"use strict";

// A sign-in link carries its secret in the fragment. It is redeemed only on submit.
function readSignInLink() {
  const form = document.getElementById("sign-in");
  if (!form || !location.hash.startsWith("#gwl_")) return;
  form.elements.token.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  for (const element of document.querySelectorAll("[data-with-link]")) element.hidden = false;
  for (const element of document.querySelectorAll("[data-without-link]")) element.hidden = true;
  form.querySelector("button").focus();
}
readSignInLink();
addEventListener("hashchange", readSignInLink);

// After a POST, a reload must fetch the page rather than post again.
const pageUrl = document.querySelector("[data-url]")?.dataset.url;
if (pageUrl !== undefined) history.replaceState(null, "", pageUrl || location.href);

document.querySelector("nav [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });

const reason = document.querySelector("#change-reason input");
if (document.querySelector("[name=change_reason]")) reason.closest("[hidden]").hidden = false;

addEventListener("submit", (event) => {
  const form = event.target;
  if (form.elements.change_reason) form.elements.change_reason.value = reason.value;
  const message = form.dataset.confirm;
  if (form.ariaBusy || (message && !confirm(message))) event.preventDefault();
  else if (form.method === "post") form.ariaBusy = "true";
});
addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});

for (const button of document.querySelectorAll("[data-copy]")) {
  button.addEventListener("click", async () => {
    const source = document.getElementById(button.dataset.copy);
    try {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(source); // the clipboard API needs TLS
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

// Fetch the page again and replace each live element, unless it has the focus or a selection.
const REFRESH_MS = 2000;
const liveSwitch = document.getElementById("live");
liveSwitch?.addEventListener("click", () => {
  liveSwitch.ariaPressed = String(liveSwitch.ariaPressed !== "true");
});

async function refresh() {
  const response = await fetch(location.href, { headers: { "X-Live": "1" } });
  if (response.status === 401) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const element of document.querySelectorAll("[data-live], [data-follows]")) {
    const next = fresh.getElementById(element.id);
    const selection = getSelection();
    const isSelected = !selection.isCollapsed && selection.containsNode(element, true);
    const isInUse = isSelected || element.contains(document.activeElement);
    if (!next || isInUse || next.isEqualNode(element)) continue;
    const scrolled = element.querySelector(".scroll")?.scrollLeft;
    element.replaceWith(next);
    next.querySelector(".scroll")?.scrollTo(scrolled ?? 0, 0);
  }
}

async function refreshLoop() {
  if (!document.hidden && liveSwitch?.ariaPressed !== "false") {
    const status = await refresh().then(() => "Live", () => "Reconnecting");
    if (liveSwitch) liveSwitch.textContent = status;
  }
  setTimeout(refreshLoop, REFRESH_MS);
}
if (document.querySelector("[data-live]")) setTimeout(refreshLoop, REFRESH_MS);

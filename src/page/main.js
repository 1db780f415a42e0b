function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  redraws.forEach((redraw) => redraw());
}

function linkFindings() {
  for (const card of document.querySelectorAll("[data-finding]")) {
    const finding = data.findings[card.dataset.finding];
    const tensor = tensorOf(finding);
    if (!tensor && (finding.step === null || !data.curves.loss)) continue;
    card.classList.add("leads");
    card.querySelector("h3").prepend(make("button", {}, tensor ? "show its tensor" : "show its step"));
    card.addEventListener("click", () => {
      // Selecting a command to copy it is no click.
      if (!getSelection().isCollapsed) return;
      if (tensor) showFinding(finding, tensor, true);
      else showStep(finding.step);
    });
  }
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
setTheme(prefersDark.matches);
prefersDark.addEventListener("change", (event) => setTheme(event.matches));
addCurves();
addMap();
addModules();
addRanks();
addEnvironment();
linkFindings();
const switchTheme = () => setTheme(document.documentElement.dataset.theme !== "dark");
document.querySelector("nav").append(make("button", { id: "theme", onclick: switchTheme }, "light / dark"));
addEventListener("resize", () => map.draw());

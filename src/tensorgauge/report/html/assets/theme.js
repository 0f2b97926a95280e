// Light or dark: the system's choice until the reader makes one.

const systemTheme = matchMedia("(prefers-color-scheme: dark)");

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  byId("theme").setAttribute("aria-pressed", dark);
}

setTheme(systemTheme.matches);
systemTheme.addEventListener("change", () => setTheme(systemTheme.matches));
byId("theme").addEventListener("click", () =>
  setTheme(document.documentElement.dataset.theme !== "dark"),
);

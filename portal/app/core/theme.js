// Light, dark, or whatever the system uses. The choice stays in this browser.
import { Store } from "./store.js";

const KEY = "spanlease-theme";

export const theme = new Store(localStorage.getItem(KEY) ?? "system");
document.documentElement.dataset.theme = theme.value;
theme.follow(() => {
  document.documentElement.dataset.theme = theme.value;
  localStorage.setItem(KEY, theme.value);
});

// Keeps <main data-live> up to date. A page that is slow to make is asked for less often.
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));
(async () => {
  let main = document.querySelector("main[data-live]");
  for (let took = 0; main; ) {
    await sleep(Math.max(2000, 4 * took));
    if (document.hidden) continue;
    const began = performance.now();
    try {
      const response = await fetch(location.origin + location.pathname + location.search);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (!document.forms.length && page.forms.length && main.querySelector("[role=alert]")) {
        return location.reload(); // The store has appeared.
      }
      const next = document.adoptNode(page.querySelector("main"));
      if (next.innerHTML !== main.innerHTML) {
        await Promise.allSettled([...next.querySelectorAll("img")].map((image) => image.decode()));
        main.replaceWith(next);
        main = next;
      }
      document.getElementById("stale").hidden = true;
    } catch {
      document.getElementById("stale").hidden = false;
    }
    took = performance.now() - began;
  }
})();

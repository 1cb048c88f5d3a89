// What the tests of the page do in the browser, and how they hand their results back.
/* exported probe, text, choose, slide, press */

/**
 * Runs `test` once the page has drawn, and leaves its value and any errors in the document.
 * @param {() => unknown} test
 */
function probe(test) {
  /** @type {string[]} */
  const errors = [];
  /** @type {unknown} */
  let value;
  addEventListener("error", (event) => errors.push(event.message));
  addEventListener("securitypolicyviolation", (event) => errors.push(event.blockedURI));
  addEventListener("load", () => (value = test()));
  addEventListener("load", () => {
    document.body.dataset.result = encodeURIComponent(JSON.stringify({ errors, value }));
  });
}

/** @param {string} selector */
function text(selector) {
  return [...document.querySelectorAll(selector)].map((element) => element.textContent);
}

/** @param {string} selector @param {string} option */
function choose(selector, option) {
  const list = /** @type {HTMLSelectElement} */ (document.querySelector(selector));
  list.selectedIndex = [...list.options].findIndex((candidate) => candidate.text === option);
  list.dispatchEvent(new Event("change"));
}

/** @param {string} selector @param {number} value */
function slide(selector, value) {
  const slider = /** @type {HTMLInputElement} */ (document.querySelector(selector));
  slider.valueAsNumber = value;
  slider.dispatchEvent(new Event("input"));
}

/** Presses the pointer at a fraction of an element's width. @param {string} selector @param {number} fraction */
function press(selector, fraction) {
  const element = /** @type {Element} */ (document.querySelector(selector));
  const { left, width } = element.getBoundingClientRect();
  element.dispatchEvent(new PointerEvent("pointerdown", { buttons: 1, clientX: left + fraction * width }));
}

/** Marking a search hit in rendered text, without changing the elements. */

/**
 * Highlight each occurrence of `text`, and return the first.
 * @param {Element} element
 * @param {string} text
 */
export function markText(element, text) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  /** @type {{node: Node, start: number}[]} */
  const nodes = [];
  let whole = "";
  for (let node = walker.nextNode(); node; node = walker.nextNode()) {
    nodes.push({ node, start: whole.length });
    whole += node.textContent;
  }
  /** @param {number} offset @returns {[Node, number]} */
  const place = (offset) => {
    const { node, start } = nodes.findLast((each) => each.start <= offset) ?? nodes[0];
    return [node, offset - start];
  };
  const pattern = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  const ranges = [...whole.matchAll(pattern)].slice(0, 200).map((match) => {
    const range = new Range();
    range.setStart(...place(match.index));
    range.setEnd(...place(match.index + match[0].length));
    return range;
  });
  CSS.highlights?.set("found", new Highlight(...ranges));
  return ranges.at(0);
}

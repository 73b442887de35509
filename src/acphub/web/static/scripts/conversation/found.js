/** Marking a search hit in rendered text, without changing the elements. */

const MAX_MATCHES = 2000;
/** About the length of a hit's snippet. */
const NEAR_CHARACTERS = 300;

/**
 * Highlight the words, and return the start of the shortest stretch that has the most of them.
 * @param {Element} element
 * @param {string[]} words
 */
export function markWords(element, words) {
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
  const longestFirst = words.toSorted((a, b) => b.length - a.length);
  const escaped = longestFirst.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const matches = [...whole.matchAll(new RegExp(escaped.join("|"), "gi"))].slice(0, MAX_MATCHES);
  const ranges = matches.map((match) => {
    const range = new Range();
    range.setStart(...place(match.index));
    range.setEnd(...place(match.index + match[0].length));
    return range;
  });
  CSS.highlights?.set("found", new Highlight(...ranges));
  return ranges.at(closest(matches));
}

/** The index of the match that begins the best stretch. @param {RegExpExecArray[]} matches */
function closest(matches) {
  /** The latest match of each word. @type {Map<string, number>} */
  const latest = new Map();
  let best = { first: 0, words: 0, length: 0 };
  matches.forEach((match, index) => {
    latest.set(match[0].toLowerCase(), index);
    const near = [...latest.values()].filter(
      (n) => match.index - matches[n].index < NEAR_CHARACTERS,
    );
    const first = Math.min(...near);
    const length = match.index - matches[first].index;
    if (near.length > best.words || (near.length === best.words && length < best.length)) {
      best = { first, words: near.length, length };
    }
  });
  return best.first;
}

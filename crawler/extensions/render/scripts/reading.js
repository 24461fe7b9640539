// Reads a frame as it is shown: a shadow root in the place of its host's children, and those
// children in the place of their slots.
const reading = (() => {
  const VOID = /^(area|base|br|col|embed|hr|img|input|link|meta|source|track|wbr)$/;
  const RAW = /^(script|style|template|noscript|iframe|noembed|noframes|xmp)$/;
  const DATA = /^(script|template|meta)$/; // never shown, so they are kept even without a slot
  const SURROUNDINGS = /^(nav|header|footer|aside|dialog)$/;
  const MEDIA = /^(img|canvas|video|audio|iframe|frame|embed|object|svg|input|textarea)$/;
  const WAITING = /^\W*(loading|(re)?connecting|please wait)(\W*|\b.{0,40}(\.\.\.|…))$|^running(\.\.\.|…)$/i;
  const MAX_THIN = 200; // characters, as in empty_shell.py

  const attached = new WeakMap(); // it has the closed roots too
  const rootOf = element => element.shadowRoot ?? attached.get(element);
  const self = { onRoot() {} };
  Element.prototype.attachShadow = new Proxy(Element.prototype.attachShadow, {
    apply(attach, host, args) {
      const root = Reflect.apply(attach, host, args);
      attached.set(host, root);
      self.onRoot(root);
      return root;
    },
  });

  const isSlot = node => node instanceof HTMLSlotElement && node.getRootNode() instanceof ShadowRoot;
  function shownIn(element) {
    const root = rootOf(element);
    if (root) return [...root.childNodes].filter(node => node.localName !== "style");
    const assigned = isSlot(element) ? element.assignedNodes() : [];
    return assigned.length ? assigned : element.childNodes;
  }

  // A frame that has a URL is a page of its own.
  function isPartOfPage(element) {
    if (element.localName !== "iframe") return false;
    if (!element.hasAttribute("srcdoc") && /^https?:/.test(element.src) && element.getAttribute("src")) return false;
    if (element.contentDocument && !element.contentDocument.body?.hasChildNodes()) return false;
    const style = getComputedStyle(element);
    return style.display !== "none" && !(parseFloat(style.width) <= 1 && parseFloat(style.height) <= 1);
  }

  const ESCAPES = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;" };
  const escaped = (text, which) => text.replace(which, found => ESCAPES[found]);
  function startTag(element) {
    let tag = `<${element.localName}`;
    for (let { name, value } of element.attributes) {
      // A frame may have a <base> of its own.
      if (window !== top && /^(href|src)$/.test(name)) value = URL.parse(value, element.baseURI)?.href ?? value;
      tag += ` ${name}="${escaped(value, /[&<>"]/g)}"`;
    }
    return `${tag}>`;
  }

  // The markup comes in pieces. Between each two belongs the content of the next of `frames`.
  self.frames = [];
  self.markup = () => {
    const pieces = [""];
    const add = text => (pieces[pieces.length - 1] += text);
    const written = new Set();
    function write(node) {
      if (node.nodeType === Node.TEXT_NODE || node.nodeType === Node.CDATA_SECTION_NODE)
        return add(escaped(node.data, /[&<>]/g));
      if (node.nodeType === Node.COMMENT_NODE) return add(`<!--${node.data.replace(/--!?>|^-?>/g, "")}-->`);
      if (node.nodeType !== Node.ELEMENT_NODE) return;
      const name = node.localName;
      if (RAW.test(name)) {
        written.add(node);
        add(node.outerHTML);
        if (isPartOfPage(node)) self.frames.push(node), pieces.push("");
        return;
      }
      if (VOID.test(name) && node instanceof HTMLElement) return written.add(node), add(startTag(node));
      const [isHost, hasTag] = [rootOf(node), !isSlot(node)];
      const display = isHost || !hasTag ? getComputedStyle(node).display : "inline";
      if (!hasTag && (display === "none" || node.hidden)) add("<span hidden>");
      // No parser knows that such an element is a block, which parts its words from the next.
      const gap = /^(inline|contents)$/.test(display) ? "" : "\n";
      add(gap + (hasTag ? startTag(node) : ""));
      for (const child of shownIn(node)) write(child);
      if (isHost) for (const child of node.children) if (DATA.test(child.localName) && !written.has(child)) write(child);
      add((hasTag ? `</${name}>` : display === "none" || node.hidden ? "</span>" : "") + gap);
    }

    self.frames = [];
    if (window !== top) {
      for (const node of document.body?.childNodes ?? []) write(node);
    } else if (document.documentElement) {
      add(document.doctype ? new XMLSerializer().serializeToString(document.doctype) : "");
      const isComposed = [...document.querySelectorAll("*")].some(each => rootOf(each) || isPartOfPage(each));
      isComposed ? write(document.documentElement) : add(document.documentElement.outerHTML);
    }
    return pieces.map(piece => piece.toWellFormed());
  };

  // In the document, or within any one shadow root or frame that is part of it.
  self.has = function has(selector, root = document) {
    if (root.querySelector(selector)) return true;
    for (const element of root.querySelectorAll("*")) {
      const inner = rootOf(element) ?? (isPartOfPage(element) && element.contentDocument);
      if (inner && has(selector, inner)) return true;
    }
    return false;
  };

  const SEEN = { opacityProperty: true, visibilityProperty: true };
  const isSeen = text => (text.parentElement ?? text.parentNode.host).checkVisibility(SEEN);

  // How far the page seems to have come.
  self.look = () => {
    let [all, own, hasMedia, isWaiting] = [0, 0, false, false];
    function visit(node, isOwn) {
      if (node.nodeType === Node.TEXT_NODE) {
        const text = node.data.trim();
        all += text.length;
        own += isOwn ? text.length : 0;
        isWaiting ||= isOwn && text.length < 80 && WAITING.test(text) && isSeen(node);
      } else if (node.nodeType === Node.ELEMENT_NODE && getComputedStyle(node).display !== "none") {
        hasMedia ||= MEDIA.test(node.localName);
        const isBusy = node.ariaBusy === "true" || WAITING.test(node.ariaLabel ?? node.alt ?? "");
        isWaiting ||= isBusy && node.checkVisibility(SEEN);
        const body = isPartOfPage(node) && node.contentDocument?.body;
        if (body) visit(body, isOwn);
        if (RAW.test(node.localName)) return;
        for (const child of shownIn(node)) visit(child, isOwn && !SURROUNDINGS.test(node.localName));
      }
    }
    if (document.body) visit(document.body, true);
    return { is_blank: !all, is_thin: own <= MAX_THIN, has_media: hasMedia, is_waiting: isWaiting };
  };

  Object.defineProperty(window, "__crawlerReading", { value: self });
  return self;
})();

// Reads a frame as it is shown: a shadow root in the place of its host's children, and those
// children in the place of their slots.
const reading = (() => {
  const VOID = /^(area|base|br|col|embed|hr|img|input|link|meta|source|track|wbr)$/;
  const RAW = /^(script|style|template|noscript|iframe|noembed|noframes|xmp)$/;
  const DATA = /^(script|template|meta)$/; // never shown, so they are kept even without a slot
  const SURROUNDINGS = /^(nav|header|footer|aside|dialog)$/;
  const MEDIA = /^(img|canvas|video|audio|iframe|frame|embed|object|svg|input|textarea)$/;
  const DECORATION = /(?<![a-z])(logo|spin(ner)?|splash|(pre)?load(er|ing))(?![a-z])/i;
  const WAITING = /^\W*(loading|(re)?connecting|please wait)(\W*|\b.{0,40}(\.\.\.|…))$|^running(\.\.\.|…)$/i;
  const MAX_THIN = 200; // characters, as in empty_shell.py

  // The browser's own accessors, taken before any script can replace them. Libraries that imitate
  // shadow roots, such as Stencil, hide an element's real children, and a form's fields hide its
  // members.
  const { Node, ShadowRoot, HTMLElement, Set, URL, XMLSerializer, getComputedStyle } = window;
  function native(type, name) {
    const { get, value } = Object.getOwnPropertyDescriptor(type.prototype, name);
    return Function.prototype.call.bind(get ?? value);
  }
  const [typeOf, childrenOf, treeOf] = ["nodeType", "childNodes", "getRootNode"].map(name => native(Node, name));
  const [nameOf, attributesOf, openRootOf, outerHtmlOf] = ["localName", "attributes", "shadowRoot", "outerHTML"].map(
    name => native(Element, name),
  );
  const assignedTo = native(HTMLSlotElement, "assignedNodes");
  const selectIn = native(Document, "querySelectorAll");
  const is = (node, name) => typeOf(node) === Node.ELEMENT_NODE && nameOf(node) === name;

  const attached = new WeakMap(); // it has the closed roots too
  const rootOf = element => openRootOf(element) ?? attached.get(element);
  const self = { onRoot() {} };
  Element.prototype.attachShadow = new Proxy(Element.prototype.attachShadow, {
    apply(attach, host, args) {
      const root = Reflect.apply(attach, host, args);
      attached.set(host, root);
      self.onRoot(root);
      return root;
    },
  });

  const isSlot = node => is(node, "slot") && node instanceof HTMLElement && treeOf(node) instanceof ShadowRoot;
  const isData = node => typeOf(node) === Node.ELEMENT_NODE && DATA.test(nameOf(node));
  function shownIn(element) {
    const root = rootOf(element);
    if (root) return [...childrenOf(root)].filter(node => !is(node, "style"));
    const assigned = isSlot(element) ? assignedTo(element) : [];
    return assigned.length ? assigned : childrenOf(element);
  }

  // A frame that has a URL is a page of its own.
  function isPartOfPage(element) {
    if (!is(element, "iframe")) return false;
    if (!element.hasAttribute("srcdoc") && /^https?:/.test(element.src) && element.getAttribute("src")) return false;
    if (element.contentDocument && !element.contentDocument.body?.hasChildNodes()) return false;
    const style = getComputedStyle(element);
    return style.display !== "none" && !(parseFloat(style.width) <= 1 && parseFloat(style.height) <= 1);
  }

  const ESCAPES = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;" };
  const escaped = (text, which) => text.replace(which, found => ESCAPES[found]);
  function startTag(element) {
    let tag = `<${nameOf(element)}`;
    for (let { name, value } of attributesOf(element)) {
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
      if (typeOf(node) === Node.TEXT_NODE || typeOf(node) === Node.CDATA_SECTION_NODE)
        return add(escaped(node.data, /[&<>]/g));
      if (typeOf(node) === Node.COMMENT_NODE) return add(`<!--${node.data.replace(/--!?>|^-?>/g, "")}-->`);
      if (typeOf(node) !== Node.ELEMENT_NODE) return;
      const name = nameOf(node);
      if (RAW.test(name)) {
        written.add(node);
        add(outerHtmlOf(node));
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
      if (isHost) for (const child of childrenOf(node)) if (isData(child) && !written.has(child)) write(child);
      add((hasTag ? `</${name}>` : display === "none" || node.hidden ? "</span>" : "") + gap);
    }

    self.frames = [];
    if (window !== top) {
      for (const node of document.body ? childrenOf(document.body) : []) write(node);
    } else if (document.documentElement) {
      add(document.doctype ? new XMLSerializer().serializeToString(document.doctype) : "");
      const isComposed = [...selectIn(document, "*")].some(each => rootOf(each) || isPartOfPage(each));
      isComposed ? write(document.documentElement) : add(outerHtmlOf(document.documentElement));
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

  // What an application shows until it has started, or a pixel that counts its visitors.
  function isDecoration(element) {
    const names = ["id", "class", "alt", "src"].map(name => element.getAttribute(name));
    const isNamedSo = DECORATION.test([...names, element.parentElement?.getAttribute("class")].join(" "));
    return /^[01](px)?$/.test(element.getAttribute("width")) || (/^(img|svg)$/.test(nameOf(element)) && isNamedSo);
  }

  // How far the page seems to have come. A glance ends as soon as the page is not thin.
  self.look = isGlance => {
    let [all, own, hasMedia, isWaiting] = [0, 0, false, false];
    function visit(node, isOwn) {
      if (isGlance && own > MAX_THIN) return;
      if (typeOf(node) === Node.TEXT_NODE) {
        const text = node.data.trim();
        all += text.length;
        own += isOwn ? text.length : 0;
        isWaiting ||= isOwn && text.length < 80 && WAITING.test(text) && isSeen(node);
      } else if (typeOf(node) === Node.ELEMENT_NODE && getComputedStyle(node).display !== "none") {
        hasMedia ||= MEDIA.test(nameOf(node)) && !isDecoration(node);
        const isBusy = node.ariaBusy === "true" || WAITING.test(node.ariaLabel ?? node.alt ?? "");
        isWaiting ||= isBusy && node.checkVisibility(SEEN);
        const body = isPartOfPage(node) && node.contentDocument?.body;
        if (body) visit(body, isOwn);
        if (RAW.test(nameOf(node))) return;
        isOwn &&= !SURROUNDINGS.test(nameOf(node));
        for (const child of shownIn(node)) visit(child, isOwn);
      }
    }
    if (document.body) visit(document.body, true);
    return { is_blank: !all, is_thin: own <= MAX_THIN, has_media: hasMedia, is_waiting: isWaiting };
  };

  Object.defineProperty(window, "__crawlerReading", { value: self });
  return self;
})();

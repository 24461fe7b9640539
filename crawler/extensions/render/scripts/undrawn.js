// A hidden tab costs less than half the CPU of one in a window, but the browser draws no frames
// for it. This does the part of a frame that scripts can notice, when page.js asks for one.
(() => {
  if (window !== top) return;
  // The browser's own would wait for a frame.
  Document.prototype.startViewTransition = given => {
    const done = Promise.resolve().then(typeof given === "function" ? given : given?.update);
    return { ready: done, updateCallbackDone: done, finished: done, types: new Set(), skipTransition() {} };
  };

  const observers = new Set();
  const rectOf = element => element.getBoundingClientRect();

  class Observer {
    #callback;
    #states = new Map(); // what was last reported of each target
    constructor(callback) {
      this.#callback = callback;
    }
    observe(target) {
      if (!(target instanceof Element)) throw new TypeError("parameter 1 is not of type 'Element'");
      if (!this.#states.has(target)) this.#states.set(target, null);
      observers.add(this);
    }
    unobserve(target) {
      this.#states.delete(target);
    }
    disconnect() {
      this.#states.clear();
      observers.delete(this);
    }
    takeRecords() {
      return [];
    }
    report() {
      const entries = [];
      for (const [target, before] of this.#states) {
        const [state, entry] = this.measure(target);
        this.#states.set(target, state);
        if (state !== before) entries.push(entry);
      }
      if (entries.length) this.#callback(entries, this);
    }
  }

  window.IntersectionObserver = class IntersectionObserver extends Observer {
    constructor(callback, options) {
      super(callback);
      this.root = options?.root ?? null;
      this.rootMargin = options?.rootMargin || "0px";
      this.thresholds = [options?.threshold ?? 0].flat();
    }
    measure(target) {
      const box = rectOf(target);
      const view = this.root instanceof Element ? rectOf(this.root) : new DOMRect(0, 0, innerWidth, innerHeight);
      const [above, after = above, below = above, before = after] = this.rootMargin.trim().split(/\s+/);
      const pixels = (length, whole) => parseFloat(length) * (length.endsWith("%") ? whole / 100 : 1);
      const left = Math.max(box.left, view.left - pixels(before, view.width));
      const upper = Math.max(box.top, view.top - pixels(above, view.height));
      const width = Math.min(box.right, view.right + pixels(after, view.width)) - left;
      const height = Math.min(box.bottom, view.bottom + pixels(below, view.height)) - upper;
      const touches = width >= 0 && height >= 0 && target.getClientRects().length > 0;
      const area = box.width * box.height;
      const ratio = touches ? (area ? (width * height) / area : 1) : 0;
      const passed = touches ? this.thresholds.filter(threshold => threshold <= ratio).length : 0;
      const entry = {
        target,
        time: performance.now(),
        isIntersecting: passed > 0,
        intersectionRatio: ratio,
        intersectionRect: touches ? new DOMRect(left, upper, width, height) : new DOMRect(),
        boundingClientRect: box,
        rootBounds: view,
      };
      return [passed, entry];
    }
  };

  window.ResizeObserver = class ResizeObserver extends Observer {
    measure(target) {
      const style = getComputedStyle(target);
      const padding = side => parseFloat(style[`padding${side}`]) || 0;
      const width = Math.max(0, target.clientWidth - padding("Left") - padding("Right"));
      const height = Math.max(0, target.clientHeight - padding("Top") - padding("Bottom"));
      const content = [{ inlineSize: width, blockSize: height }];
      const box = rectOf(target);
      const entry = {
        target,
        contentRect: new DOMRect(padding("Left"), padding("Top"), width, height),
        contentBoxSize: content,
        devicePixelContentBoxSize: content,
        borderBoxSize: [{ inlineSize: box.width, blockSize: box.height }],
      };
      return [`${width}x${height}`, entry];
    }
  };

  function announceEnd(animation) {
    const { target, pseudoElement } = animation.effect;
    const elapsedTime = animation.effect.getComputedTiming().activeDuration / 1000;
    const { animationName, transitionProperty: propertyName } = animation;
    const facts = { bubbles: true, elapsedTime, pseudoElement: pseudoElement ?? "", animationName, propertyName };
    if (animationName) target.dispatchEvent(new AnimationEvent("animationend", facts));
    if (propertyName) target.dispatchEvent(new TransitionEvent("transitionend", facts));
    animation.dispatchEvent(new AnimationPlaybackEvent("finish"));
  }

  function frame(endedAnimations) {
    endedAnimations.forEach(announceEnd);
    for (const observer of [...observers]) {
      try {
        observer.report();
      } catch (error) {
        reportError(error);
      }
    }
  }
  Object.defineProperty(window, "__crawlerFrame", { value: frame });
})();

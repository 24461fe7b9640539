// Like the other files here, this runs in every frame before the page's own scripts. It replaces
// the clock with one that moves only when settling.py says so: waiting for a timer then takes no
// time, and a request that waits in our queues does not run into the page's own time-outs.
(() => {
  if (window !== top) {
    try {
      if (!location.protocol.startsWith("http")) top.__crawler.adopt(window, reading);
    } catch {} // a frame of another origin keeps the browser's clock
    return;
  }

  const QUIET_MS = 40;
  const QUIET_WITH_THREADS_MS = 500; // workers and databases answer in real time
  const SLICE_MS = 100; // the clock stops this often, to learn of scripts that timers asked for
  const CREEP_MS = 10; // and moves this far amid requests, so that a timer can end a loop of them
  const real = { setTimeout: setTimeout.bind(window), frame: requestAnimationFrame.bind(window) };
  const RealDate = Date;
  const sleep = ms => new Promise(wake => real.setTimeout(wake, ms));
  const nextFrame = () => new Promise(wake => (real.frame(wake), real.setTimeout(wake, 250)));
  const channel = new MessageChannel();
  const tasks = [];
  channel.port1.onmessage = () => tasks.shift()();
  const post = channel.port2.postMessage.bind(channel.port2);
  const soon = task => (tasks.push(task), post(0));

  // The clock.
  const origin = performance.timeOrigin;
  const timers = new Map();
  let now = performance.now();
  let lastId = 0;
  let depth = 0;
  let minDelay = 0;
  let start = null; // of the stretch of time that is being run through
  const read = () => (now += 0.005); // so that a loop that waits for the time ends

  function schedule(callback, delay, args, repeats) {
    const timer = { id: ++lastId, callback, args, repeats, delay: delay | 0, depth };
    arm(timer);
    return timer.id;
  }

  function arm(timer) {
    // As in HTML, timers that keep setting timers are slowed down.
    const delay = Math.max(timer.delay, ++timer.depth > 5 ? 4 : 0);
    timer.due = now + (delay && Math.max(delay, minDelay));
    timers.set(timer.id, timer);
    if (!delay) soon(() => timers.get(timer.id) === timer && timer.due <= now && fire(timer));
  }

  function fire(timer) {
    timers.delete(timer.id);
    now = Math.max(now, timer.due);
    depth = timer.depth;
    if (timer.repeats) arm({ ...timer });
    try {
      if (typeof timer.callback === "function") timer.callback.apply(window, timer.args);
      else (0, eval)(String(timer.callback));
    } catch (error) {
      reportError(error);
    }
    soon(() => (depth = 0)); // after the promises that it resolved
  }

  function firstTimer() {
    let first = null;
    for (const timer of timers.values()) if (!first || timer.due < first.due) first = timer;
    return first;
  }

  const cancel = id => void timers.delete(+id);
  const clock = {
    setTimeout: (callback, delay, ...args) => schedule(callback, delay, args, false),
    setInterval: (callback, delay, ...args) => schedule(callback, delay, args, true),
    // An endless animation would cost 300 frames, so later frames are further apart.
    requestAnimationFrame: callback =>
      schedule(() => callback(read()), now - (start ?? now) < 500 ? 16 : 100, [], false),
    requestIdleCallback: callback => {
      const deadline = end => ({ didTimeout: false, timeRemaining: () => Math.max(0, end - read()) });
      return schedule(() => callback(deadline(now + 50)), 16, [], false);
    },
    clearTimeout: cancel,
    clearInterval: cancel,
    cancelAnimationFrame: cancel,
    cancelIdleCallback: cancel,
  };
  Object.assign(window, clock);
  performance.now = read;
  RealDate.now = () => Math.floor(origin + read());
  window.Date = RealDate.prototype.constructor = new Proxy(RealDate, {
    apply: () => new RealDate(RealDate.now()).toString(),
    construct: (_, args, type) =>
      Reflect.construct(RealDate, args.length ? args : [RealDate.now()], type),
  });
  AbortSignal.timeout = delay => {
    const controller = new AbortController();
    const error = new DOMException("signal timed out", "TimeoutError");
    schedule(() => controller.abort(error), delay, [], false);
    return controller.signal;
  };
  // This one would run on the browser's clock. Our client has a time-out of its own.
  Object.defineProperty(XMLHttpRequest.prototype, "timeout", { value: 0, writable: true });

  // What the page is busy with.
  let calls = 0;
  let changes = 0;
  let quietMs = QUIET_MS;
  const spy = (owner, name, notice) => {
    if (!owner?.[name]) return;
    owner[name] = new Proxy(owner[name], {
      apply: (...call) => (notice(), Reflect.apply(...call)),
      construct: (...call) => (notice(), Reflect.construct(...call)),
    });
  };
  const usesThreads = () => (quietMs = QUIET_WITH_THREADS_MS);
  spy(window, "fetch", () => calls++);
  spy(XMLHttpRequest.prototype, "send", () => calls++);
  const streams = installStreams(() => calls++);
  const standIns = { WebSocket, EventSource };
  // React works in slices that it posts to itself, and touches the DOM only after the last.
  spy(MessagePort.prototype, "postMessage", () => changes++);
  spy(window, "Worker", usesThreads);
  spy(window, "SharedWorker", usesThreads);
  spy(IDBFactory.prototype, "open", usesThreads);
  for (const name of ["compile", "instantiate", "compileStreaming", "instantiateStreaming"])
    spy(window.WebAssembly, name, usesThreads);

  const bodies = new Set(); // that have arrived and are being read
  let bodiesRead = 0;
  for (const name of ["json", "text", "arrayBuffer", "blob"]) {
    const readBody = Response.prototype[name];
    Response.prototype[name] = function () {
      const body = readBody.call(this);
      bodies.add(body);
      return body.finally(() => (bodies.delete(body), bodiesRead++));
    };
  }

  const observer = new MutationObserver(() => changes++);
  const everything = { subtree: true, childList: true, characterData: true, attributes: true };
  const elements = document.getElementsByTagName("*");
  const insides = new MutationObserver(() => changes++); // of shadow roots and frames
  const watch = (reading.onRoot = root => insides.observe(root, everything));
  let crash = null; // the first error that no script caught
  addEventListener("error", event => (crash ??= event.message ?? null));
  addEventListener("unhandledrejection", ({ reason }) => {
    // A failed request is for network.py to judge.
    if (reason instanceof Error && !/fetch|network|abort/i.test(reason.message)) crash ??= String(reason);
  });
  let hasLoaded = false;
  let waitsForLoad = 0;
  let leapsPutOff = 0;
  let progressAtLastStep = null;
  const loaded = new Promise(wake => addEventListener("load", wake));

  // Animations run on the browser's clock, and some pages wait for one to end.
  function endAnimations() {
    const ends = each =>
      each.playState === "running" && each.playbackRate && each.effect?.getComputedTiming().endTime < 5000;
    const ending = document.getAnimations().filter(ends);
    for (const animation of ending) animation.finish();
    return ending;
  }

  async function staysQuiet(ms) {
    const before = changes + calls + lastId;
    observer.observe(document, everything);
    const ended = endAnimations();
    if (window.__crawlerFrame) __crawlerFrame(ended);
    else await nextFrame();
    await sleep(ms);
    await new Promise(soon); // after a stall, the timer can overtake a message that is waiting
    observer.disconnect();
    return before === changes + calls + lastId && !bodies.size;
  }

  // Runs timers until `end`, and says whether it got there. It stops early for a request.
  async function runTimers(end) {
    const callsBefore = calls;
    let stop = null;
    for (let timer; (timer = firstTimer()) && timer.due <= end; ) {
      stop ??= timer.due + SLICE_MS;
      if (timer.due > stop) return false;
      fire(timer);
      await new Promise(soon);
      if (calls !== callsBefore) return false;
    }
    return true;
  }

  async function advance(ms) {
    const end = now + ms;
    if (await runTimers(end)) now = Math.max(now, end);
  }

  async function step(horizon, slowest, isFresh, activity) {
    minDelay = slowest;
    if (isFresh) [start, leapsPutOff] = [null, 0];
    if (!hasLoaded && document.readyState !== "complete") {
      await Promise.race([loaded, sleep(100)]);
      if (document.readyState === "loading") return "loading";
      // A frame that never loads holds up the event, but not the page.
      if (document.readyState !== "complete" && ++waitsForLoad < 30) return "loading";
    }
    hasLoaded = true;
    const end = (start ??= now) + horizon;
    const due = firstTimer()?.due ?? Infinity;
    if (due > end) return (await staysQuiet(quietMs)) ? "settled" : "changing";
    // settling.py learns of a new request only with our answer, so it looks before a leap.
    const progress = activity + calls + bodiesRead;
    if (progress !== progressAtLastStep) {
      [progressAtLastStep, leapsPutOff] = [progress, 0];
      await advance(CREEP_MS);
      return "running";
    }
    // Work that is under way ends before a time-out that was set for it.
    const isLeap = due - now > SLICE_MS;
    const patience = due - now >= 1000 ? quietMs : 5;
    if ((isLeap || bodies.size) && !(await staysQuiet(patience)) && ++leapsPutOff < 20)
      return "running";
    await runTimers(end);
    return "running";
  }

  let scrolledTo = 0;
  function scroller() {
    const root = document.scrollingElement ?? document.documentElement;
    if (root.scrollHeight > innerHeight + 1) return root;
    const area = box => box.clientWidth * box.clientHeight;
    const scrolls = box =>
      box.scrollHeight > box.clientHeight + 1 && /auto|scroll/.test(getComputedStyle(box).overflowY);
    return [...elements].filter(scrolls).sort((a, b) => area(b) - area(a))[0] ?? root;
  }

  const mail = () => ({ notes: streams.take(), origin: location.origin });

  const commands = {
    step: async (...args) => ({ state: await step(...args), elements: elements.length, crash, ...mail() }),
    // Real time that has passed, and what the streams have brought in it.
    async tick(ms, notes) {
      minDelay = 0;
      for (const note of notes) {
        streams.deliver(note);
        await new Promise(soon);
      }
      window.__crawlerFrame?.(endAnimations());
      if (start !== null) start += ms;
      await advance(ms);
      return mail();
    },
    // A frame with no URL is part of the page.
    adopt(frame, itsReading) {
      Object.assign(frame, clock, standIns);
      (itsReading.onRoot = watch)(frame.document);
    },
    has(selector) {
      try {
        return reading.has(selector);
      } catch {
        return null;
      }
    },
    look: isGlance => ({ ...reading.look(isGlance), has_threads: quietMs > QUIET_MS }),
    extent: () => [elements.length, scroller().scrollHeight],
    // A screen at a time, since what loads more may lie above a tall footer.
    async scroll() {
      const box = scroller();
      const bottom = box.scrollHeight;
      const stride = Math.max(Math.min(box.clientHeight, innerHeight), 1);
      // As the list grew, the browser may have kept the footer in view and skipped what is new.
      const from = Math.max(Math.min(box.scrollTop, scrolledTo), bottom - 10 * stride);
      scrolledTo = bottom - stride;
      for (let top = from + stride; ; top += stride) {
        box.scrollTo({ top, behavior: "instant" });
        await nextFrame();
        if (top + box.clientHeight >= bottom) break;
      }
      if (!box.scrollTop) document.dispatchEvent(new Event("scroll", { bubbles: true }));
      await nextFrame();
    },
    restore: storage.restore,
    async snapshot(maxLength) {
      const stored = await storage.read();
      const pieces = reading.markup();
      const length = pieces.reduce((sum, piece) => sum + piece.length, 0);
      return { url: location.href, pieces: length > maxLength ? null : pieces, stored };
    },
    // A tab keeps these from one page to the next.
    forget() {
      window.name = "";
      try {
        sessionStorage.clear();
      } catch {} // a sandboxed page has none
    },
  };
  Object.defineProperty(window, "__crawler", { value: Object.freeze(commands) });
})();

// WebSocket, EventSource and streamed fetches, carried by streams.py. The browser can open no
// connection, and can be given an answer only whole. page.js passes the notes to and fro.
function installStreams(onNote) {
  const outbox = [];
  const listeners = new Map(); // by the id of their stream
  const tell = note => (outbox.push(note), onNote());
  const toBytes = text => Uint8Array.from(atob(text), character => character.charCodeAt(0));
  function toBase64(bytes) {
    let text = "";
    for (let at = 0; at < bytes.length; at += 8192) text += String.fromCharCode(...bytes.subarray(at, at + 8192));
    return btoa(text);
  }

  // Gives a class its constants, and attributes such as `onopen`.
  function complete(Class, states, events) {
    states.forEach((name, value) => (Class[name] = Class.prototype[name] = value));
    Class.prototype[Symbol.toStringTag] = Class.name;
    for (const type of events) {
      const handlers = new WeakMap();
      Object.defineProperty(Class.prototype, `on${type}`, {
        configurable: true,
        get() {
          return handlers.get(this) ?? null;
        },
        set(handler) {
          if (!handlers.has(this)) this.addEventListener(type, event => handlers.get(this)?.call?.(this, event));
          handlers.set(this, handler);
        },
      });
    }
    window[Class.name] = Class;
  }

  class WebSocket extends EventTarget {
    #id = String(Math.random());
    #sending = Promise.resolve(); // a Blob is read later, and the order must hold
    readyState = 0;
    bufferedAmount = 0;
    binaryType = "blob";
    protocol = "";
    extensions = "";
    constructor(address, protocols = []) {
      super();
      const url = URL.parse(address, document.baseURI);
      if (!/^(ws|http)s?:$/.test(url?.protocol) || url.hash)
        throw new DOMException(`The URL '${address}' is invalid.`, "SyntaxError");
      this.url = url.href.replace(/^http/, "ws");
      listeners.set(this.#id, note => this.#hear(note));
      tell({ id: this.#id, type: "open", text: this.url, protocols: [protocols ?? []].flat().map(String) });
    }
    send(data) {
      if (!this.readyState) throw new DOMException("Still in CONNECTING state.", "InvalidStateError");
      if (this.readyState > 1) return;
      const binary = bytes => ({ type: "binary", text: toBase64(bytes) });
      if (data instanceof Blob) this.#tell(data.arrayBuffer().then(buffer => binary(new Uint8Array(buffer))));
      else if (ArrayBuffer.isView(data)) this.#tell(binary(new Uint8Array(data.buffer, data.byteOffset, data.byteLength)));
      else if (data instanceof ArrayBuffer) this.#tell(binary(new Uint8Array(data)));
      else this.#tell({ type: "text", text: String(data).toWellFormed() });
    }
    close(code = 1000, reason = "") {
      if (this.readyState > 1) return;
      this.readyState = 2;
      this.#tell({ type: "close" });
      setTimeout(() => this.#hear({ type: "close", code, text: reason }));
    }
    #tell(note) {
      this.#sending = this.#sending.then(async () => tell({ id: this.#id, ...(await note) }));
    }
    #hear({ type, text, code }) {
      if (type === "close" && this.readyState < 3) {
        this.readyState = 3;
        listeners.delete(this.#id);
        if (code === 1006) this.dispatchEvent(new Event("error"));
        this.dispatchEvent(new CloseEvent("close", { code, reason: text, wasClean: code !== 1006 }));
      } else if (type === "open" && !this.readyState) {
        [this.readyState, this.protocol] = [1, text];
        this.dispatchEvent(new Event("open"));
      } else if (this.readyState === 1) {
        const bytes = type === "binary" && toBytes(text);
        const data = !bytes ? text : this.binaryType === "blob" ? new Blob([bytes]) : bytes.buffer;
        this.dispatchEvent(new MessageEvent("message", { data, origin: new URL(this.url).origin }));
      }
    }
  }
  complete(WebSocket, ["CONNECTING", "OPEN", "CLOSING", "CLOSED"], ["open", "message", "error", "close"]);

  // The browser makes the request, with its cookies and under CORS. In place of an open event
  // stream it is given only that stream's id.
  const isEventStream = response => /^text\/event-stream/i.test(response.headers.get("Content-Type"));
  async function streamed(response, signal) {
    const id = /^:crawler (\w+)\n$/.exec(await response.clone().text())?.[1];
    if (!id) return response;
    const cancel = () => listeners.delete(id) && tell({ id, type: "close" });
    function start(controller) {
      signal?.addEventListener("abort", () => cancel() && controller.error(signal.reason));
      listeners.set(id, ({ type, text, code }) => {
        if (type === "binary") return controller.enqueue(toBytes(text));
        listeners.delete(id);
        code === 1006 ? controller.error(new TypeError("network error")) : controller.close();
      });
      tell({ id, type: "read" });
    }
    const open = new Response(new ReadableStream({ start, cancel }), response);
    for (const name of ["url", "redirected", "type"]) Object.defineProperty(open, name, { value: response[name] });
    return open;
  }
  const fetchWhole = window.fetch;
  const fetch = (window.fetch = new Proxy(fetchWhole, {
    apply: (_, self, args) =>
      Reflect.apply(fetchWhole, window, args).then(response =>
        isEventStream(response) ? streamed(response, args[1]?.signal ?? args[0]?.signal) : response,
      ),
  }));

  class EventSource extends EventTarget {
    #stop = new AbortController();
    #lastId = "";
    #retry = 3000;
    readyState = 0;
    constructor(address, options) {
      super();
      this.url = URL.parse(address, document.baseURI)?.href;
      if (!this.url) throw new DOMException(`The URL '${address}' is invalid.`, "SyntaxError");
      this.withCredentials = Boolean(options?.withCredentials);
      this.#connect();
    }
    close() {
      this.readyState = 2;
      this.#stop.abort();
    }
    async #connect() {
      let isRefused = false;
      try {
        const response = await fetch(this.url, {
          headers: { Accept: "text/event-stream", ...(this.#lastId && { "Last-Event-ID": this.#lastId }) },
          credentials: this.withCredentials ? "include" : "same-origin",
          signal: this.#stop.signal,
        });
        isRefused = response.status !== 200 || !isEventStream(response);
        if (!isRefused && !this.readyState) await this.#read(response);
      } catch {} // the connection is lost, and is made again
      if (this.readyState === 2) return;
      this.readyState = isRefused ? 2 : 0;
      this.dispatchEvent(new Event("error"));
      if (!this.readyState) setTimeout(() => this.readyState || this.#connect(), this.#retry);
    }
    async #read(response) {
      this.readyState = 1;
      this.dispatchEvent(new Event("open"));
      const [origin, decoder, reader] = [new URL(response.url).origin, new TextDecoder(), response.body.getReader()];
      let [rest, type, data, id, endedInReturn] = ["", "", [], this.#lastId, false];
      for (let piece; !(piece = await reader.read()).done; ) {
        const text = decoder.decode(piece.value, { stream: true });
        const lines = (endedInReturn ? text.replace(/^\n/, "") : text).split(/\r\n|\r|\n/);
        endedInReturn = text.endsWith("\r");
        lines[0] = rest + lines[0];
        rest = lines.pop();
        for (const line of lines) {
          const [, field, value] = /^([^:]*):? ?(.*)$/s.exec(line);
          if (field === "event") type = value;
          else if (field === "data") data.push(value);
          else if (field === "id" && !value.includes("\0")) id = value;
          else if (field === "retry" && /^\d+$/.test(value)) this.#retry = +value;
          else if (!line) {
            const facts = { data: data.join("\n"), lastEventId: (this.#lastId = id), origin };
            if (data.length && this.readyState === 1) this.dispatchEvent(new MessageEvent(type || "message", facts));
            [type, data] = ["", []];
          }
        }
      }
    }
  }
  complete(EventSource, ["CONNECTING", "OPEN", "CLOSED"], ["open", "message", "error"]);

  return {
    take: () => outbox.splice(0),
    // One that nobody listens to belongs to an earlier document, or has been closed.
    deliver: note => (listeners.get(note.id) ?? (() => tell({ id: note.id, type: "close" })))(note),
  };
}

// An origin's localStorage and IndexedDB as items of text, which storage.py keeps with the job.
const storage = (() => {
  const MAX_STORED = 65_536; // characters; a longer value or database is a cache, and no login
  const PATIENCE_MS = 2000; // for a database that the page keeps locked
  const DATABASE = "\u0001IndexedDB "; // begins the key of an item that holds a whole database
  const wait = setTimeout.bind(window); // on the browser's clock
  const { Date } = window;

  const resultOf = request =>
    new Promise((resolve, reject) => {
      request.onsuccess = () => resolve(request.result);
      request.onerror = () => reject(request.error);
    });

  // Each object is paired with its type. One that text cannot hold, such as a CryptoKey, throws.
  function pack(value) {
    const type = Object.prototype.toString.call(value).slice(8, -1);
    if (value === null || typeof value === "string" || typeof value === "boolean") return value;
    if (type === "Undefined") return [type];
    if (type === "Number" || type === "Date") return [type, String(+value)];
    if (type === "Array") return [type, Array.from(value, pack)];
    if (type === "Object") return [type, Object.entries(value).map(([key, each]) => [key, pack(each)])];
    if (/^(ArrayBuffer|Uint8Array)$/.test(type) && value.byteLength < MAX_STORED) return [type, [...new Uint8Array(value)]];
    throw new TypeError(type);
  }
  const UNPACK = {
    Undefined() {},
    Number,
    Date: time => new Date(+time),
    Array: values => values.map(unpack),
    Object: pairs => Object.fromEntries(pairs.map(([key, each]) => [key, unpack(each)])),
    Uint8Array: bytes => Uint8Array.from(bytes),
    ArrayBuffer: bytes => Uint8Array.from(bytes).buffer,
  };
  const unpack = value => (Array.isArray(value) ? UNPACK[value[0]](value[1]) : value);

  // Whole or not at all, since a page trusts a database to be as it left it.
  async function readDatabase({ name }) {
    const opening = indexedDB.open(name);
    opening.onupgradeneeded = () => opening.transaction.abort(); // it has just been deleted
    const database = await resultOf(opening);
    try {
      const names = [...database.objectStoreNames];
      const [reading, stores] = [names.length && database.transaction(names), []];
      let length = 0;
      for (const store of names.map(each => reading.objectStore(each))) {
        const indexes = [...store.indexNames]
          .map(each => store.index(each))
          .map(({ name, keyPath, unique, multiEntry }) => [name, keyPath, { unique, multiEntry }]);
        const [records, next] = [[], store.openCursor()];
        for (let cursor; (cursor = await resultOf(next)); cursor.continue()) {
          records.push([pack(cursor.key), pack(cursor.value)]);
          if ((length += JSON.stringify(records.at(-1)).length) > MAX_STORED) throw new RangeError(name);
        }
        stores.push({ name: store.name, keyPath: store.keyPath, autoIncrement: store.autoIncrement, indexes, records });
      }
      return [DATABASE + name, JSON.stringify({ version: database.version, stores })];
    } finally {
      database.close();
    }
  }

  // The browser opens a database in the order of asking, so the page's own scripts come after this.
  function writeDatabase(name, { version, stores }) {
    const opening = indexedDB.open(name, version);
    opening.onupgradeneeded = () => {
      const database = opening.result;
      for (const old of [...database.objectStoreNames]) database.deleteObjectStore(old);
      for (const { name, keyPath, autoIncrement, indexes } of stores) {
        const store = database.createObjectStore(name, { keyPath, autoIncrement });
        for (const index of indexes) store.createIndex(...index);
      }
    };
    opening.onsuccess = () => {
      try {
        const writing = stores.length && opening.result.transaction(stores.map(each => each.name), "readwrite");
        for (const { name, keyPath, records } of stores) {
          const store = writing.objectStore(name);
          store.clear();
          for (const [key, value] of records) store.put(unpack(value), keyPath === null ? unpack(key) : undefined);
        }
      } finally {
        opening.result.close();
      }
    };
  }

  return {
    async read() {
      try {
        const items = Object.keys(localStorage).map(key => [key, localStorage.getItem(key)]);
        const add = each => readDatabase(each).then(item => items.push(item));
        const reading = indexedDB.databases().then(all => Promise.allSettled(all.map(add)));
        await Promise.race([reading.catch(() => {}), new Promise(wake => wait(wake, PATIENCE_MS))]);
        return Object.fromEntries(items.filter(([key, value]) => key.length + value.length <= MAX_STORED));
      } catch {
        return null; // a sandboxed page has none
      }
    },
    // A database that the job no longer has may only have outgrown it, so it stays.
    restore(changes) {
      for (const [key, value] of changes)
        if (key.startsWith(DATABASE)) value && writeDatabase(key.slice(DATABASE.length), JSON.parse(value));
        else value === null ? localStorage.removeItem(key) : localStorage.setItem(key, value);
    },
  };
})();

// What stands in for the features that a page must not have. A script may use one without asking
// whether it is there, so none of them throws.
(() => {
  const never = () => new Promise(() => {});
  const inert = (members = {}) => Object.assign(new EventTarget(), members);

  if (!ACTS) window.open = () => null; // as a popup blocker does; only `act` can look at one

  // A shared worker would outlive its page and serve others. Under a name of its own it does
  // neither, and tabs.py can tell by that name whose its requests are.
  const suffix = ` ${Math.random()} ${TAB}`;
  if (window.SharedWorker)
    window.SharedWorker = new Proxy(SharedWorker, {
      construct(Real, [url, given], type) {
        const options = typeof given === "string" ? { name: given } : { ...given };
        return Reflect.construct(Real, [url, { ...options, name: (options.name ?? "") + suffix }], type);
      },
    });

  // The crawler is the page's network, whatever interfaces the machine has.
  Object.defineProperty(Navigator.prototype, "onLine", { get: () => true });

  // A script that asks `"serviceWorker" in navigator` is told no, and takes its other way. One that
  // does not ask registers a worker that never starts.
  if ("serviceWorker" in navigator) {
    const registration = inert({
      ...{ installing: null, waiting: null, active: null, scope: `${location.origin}/` },
      update: async () => registration,
      unregister: async () => true,
      pushManager: { getSubscription: async () => null, subscribe: never },
    });
    const container = inert({
      controller: null,
      ready: Promise.resolve(registration),
      register: async () => registration,
      getRegistration: async () => undefined,
      getRegistrations: async () => [],
      startMessages() {},
    });
    delete Navigator.prototype.serviceWorker;
    const get = (target, name, self) => (name === "serviceWorker" ? container : Reflect.get(target, name, self));
    Object.setPrototypeOf(Navigator.prototype, new Proxy({}, { get }));
  }

  // A header blocks WebRTC, but Chromium can crash when a frame with a blocked connection ends.
  // This one finds no way to its peer, as behind a strict firewall.
  class Unconnected extends EventTarget {
    signalingState = "stable";
    connectionState = "new";
    iceConnectionState = "new";
    iceGatheringState = "new";
    localDescription = null;
    remoteDescription = null;
    static generateCertificate = async () => ({});
    createOffer = async () => ({ type: "offer", sdp: "" });
    createAnswer = async () => ({ type: "answer", sdp: "" });
    createDataChannel = label => inert({ label, readyState: "connecting", send() {}, close() {} });
    getStats = async () => new Map();
    async setLocalDescription(description) {
      this.localDescription = description ?? (await this.createOffer());
      setTimeout(() => {
        this.iceGatheringState = "complete";
        for (const type of ["icegatheringstatechange", "icecandidate"]) {
          const event = Object.assign(new Event(type), { candidate: null });
          this.dispatchEvent(event);
          this[`on${type}`]?.(event);
        }
      });
    }
  }
  const real = Object.getOwnPropertyDescriptors(window.RTCPeerConnection?.prototype ?? {});
  for (const [name, { value }] of Object.entries(real))
    if (typeof value === "function")
      Unconnected.prototype[name] ??= name.startsWith("get") ? () => [] : async () => {};
  window.RTCPeerConnection = window.webkitRTCPeerConnection = Unconnected;
})();

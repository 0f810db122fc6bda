// Even on one thread the engine reserves 4 GB of shared memory, which an iPhone may refuse. It needs far less,
// and has no setting for it. So a reservation that is refused is halved until it is granted.

const LEAST_PAGES = 4096; // of 64 kB

export function reserveLessIfRefused() {
  WebAssembly.Memory = new Proxy(WebAssembly.Memory, {
    construct(Memory, [limits]) {
      for (let { maximum } = limits; ; maximum = Math.floor(maximum / 2)) {
        try {
          return new Memory({ ...limits, maximum });
        } catch (error) {
          if (!(maximum > LEAST_PAGES)) throw error;
        }
      }
    },
  });
}

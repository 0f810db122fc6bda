// The page's side of worker.js, which keeps the slow work off the thread that draws.

/** Resolves, once the model is loaded, to a function that examines one photo at a time. */
export async function startModel(settings) {
  const worker = new Worker("worker.js", { type: "module" });
  const ask = (message) =>
    new Promise((resolve, reject) => {
      worker.onmessage = ({ data }) => ("fault" in data ? reject(new Error(data.fault)) : resolve(data.found));
      worker.onerror = (event) => reject(new Error(event.message || "its code did not start"));
      worker.postMessage(message);
    });
  await ask({ settings });
  return (file) => ask({ file });
}

// Asking the server. The token is in this origin's storage, which no other port can read, and travels in a header.

const dialog = document.querySelector("#sign-in");
let signingIn = null;

async function exchange(secret) {
  if (!/^[\w-]+$/.test(secret)) return false;
  const response = await fetch("/api/session", { method: "POST", headers: { Authorization: `Bearer ${secret}` } });
  if (response.ok) localStorage.token = (await response.json()).token;
  return response.ok;
}

/** Over the page, so that what was being typed there is not lost. */
function signIn() {
  const field = dialog.querySelector("input");
  return (signingIn ??= new Promise((resolve) => {
    dialog.onclose = () => resolve((signingIn = null));
    dialog.querySelector("form").onsubmit = async (event) => {
      event.preventDefault();
      const accepted = await exchange(field.value.trim()).catch(() => false);
      dialog.querySelector("[role=alert]").hidden = accepted;
      field.value = "";
      if (accepted) dialog.close();
    };
    dialog.showModal();
  }));
}

/** Spend the code in the link, if the address has one. */
export async function takeCode() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code === null) return;
  history.replaceState(null, "", "/#skills");
  if (await exchange(code)) dialog.close();
}

export async function request(method, name, parameters = {}, body = undefined) {
  for (;;) {
    const headers = { Authorization: `Bearer ${localStorage.token}` };
    const response = await fetch(`/api/${name}?${new URLSearchParams(parameters)}`, { method, headers, body }).catch(
      () => {
        throw new Error("The console does not answer. Is `skillward console` still running?");
      },
    );
    if (response.ok) return response;
    if (response.status !== 401)
      throw Object.assign(new Error((await response.json()).error), { conflict: response.status === 409 });
    await signIn();
  }
}

export const get = async (name, parameters) => (await request("GET", name, parameters)).json();

export const post = async (name, body) => (await request("POST", name, {}, JSON.stringify(body))).json();

/** Repeat work while `element` is in view. Slow work is repeated less often. Returns a way to do it at once. */
export function repeat(element, seconds, work) {
  let due = 0,
    running = null;
  const run = async () => {
    while (running) await running;
    const began = performance.now();
    await (running = work().catch((error) => dispatchEvent(new CustomEvent("trouble", { detail: error.message }))));
    running = null;
    due = performance.now() + Math.max(seconds * 1000, 4 * Math.min(performance.now() - began, 5000));
  };
  setInterval(() => element.isConnected && !document.hidden && !running && performance.now() > due && run(), 250);
  return run;
}

// The phone's requests to its hub. network/hub/phones/routes.py answers them.
import { toHex } from "./upload.js";
import { Fault } from "./words.js";

const SECONDS = 120;

export const enrol = ({ ticket, token }) => ask("POST", "enrol", null, JSON.stringify({ ticket: toHex(ticket), token: toHex(token) }));

export const news = (member) => ask("GET", "news", member);

/** The hub says how much it has, so this goes on where a cut left it. */
export async function send(member, { announced, bytes }, piece, report) {
  let { received } = await ask("POST", "uploads", member, JSON.stringify(announced));
  while (received < bytes.byteLength) {
    report(received / bytes.byteLength);
    const offset = received;
    ({ received } = await ask("PUT", `uploads/${announced.number}/${offset}`, member, bytes.slice(offset, offset + piece)));
    if (!(received > offset)) throw new Fault("member_later");
  }
}

async function ask(method, route, member, body) {
  const headers = member ? { Authorization: `Bearer ${member.id}.${toHex(member.token)}` } : {};
  let response, answer;
  try {
    response = await fetch(`v1/phone/${route}`, { method, headers, body, cache: "no-store", signal: AbortSignal.timeout(1000 * SECONDS) });
    answer = await response.json(); // a network's login page is no answer
  } catch {
    throw new Fault("member_no_signal");
  }
  if (!response.ok) throw new Fault(answer.turned_away ? "member_turned_away" : "member_later");
  return answer;
}

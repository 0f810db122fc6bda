// What a member phone shares, and when. Its state is `member` and, until the hub has taken its code, `joining`.
import * as hub from "./member-hub.js";
import { nameKey } from "./names.js";
import { allKept, remember, remembered } from "./store.js";
import { countsOf, identityOf, masked, randomBytes, sha256, statisticsOf, toHex } from "./upload.js";
import { Fault } from "./words.js";

const HOUR = 3600e3;
/** Unless the farmer asks, new sums go out at most this often. */
const PAUSE = { statistics: 20 * HOUR, counts: HOUR };
const WEEK_OF_1970 = 719162 / 7;

/** Also between tabs: two uploads must never have one number. */
const alone = (work) => navigator.locks.request("leafcoop sending", work);
/** For short changes, which must not wait for an upload. */
const change = (key, changed) => navigator.locks.request(`leafcoop ${key}`, async () => remember(key, changed(await remembered(key))));

/** From the link in a sponsor's code. */
export function readCode(link) {
  try {
    const [version, ...fields] = link.trim().split("#join=")[1].split(".");
    const least = Number(fields.pop());
    const bytes = (field) => Uint8Array.from(atob(field.replaceAll("-", "+").replaceAll("_", "/")), (letter) => letter.charCodeAt(0));
    const [secret, sponsorKey, name] = fields.map(bytes);
    if (version === "1" && secret.length === 32 && sponsorKey.length === 65 && name && least >= 1) {
      return { secret, sponsorKey, sponsor: new TextDecoder().decode(name), least };
    }
  } catch {}
  throw new Fault("member_bad_code");
}

/** `shares` says, for each kind of upload, whether the farmer agrees to it. */
export async function join(code, shares) {
  await remember("joining", { ...code, ...(await identityOf(code.secret)), token: randomBytes(), shares });
}

export async function agree(shares) {
  await change("member", (member) => ({ ...member, shares }));
  if (!shares.counts) await change("scouted", () => ({}));
}

/** A plant counts once, in the week in which it was first answered. */
export async function countAnswer(settings, { plant, label, doubt }) {
  const member = (await remembered("joining")) ?? (await remembered("member"));
  if (!member?.shares.counts) return;
  await change("scouted", (scouted = {}) => {
    const now = { ...scouted, [plant]: { week: scouted[plant]?.week ?? thisWeek(), label, doubt } };
    const isKept = ([, each]) => each.label !== null && each.week > thisWeek() - settings.hub.weeks;
    return Object.fromEntries(Object.entries(now).filter(isKept));
  });
}

/** For each kind: how many `rows` it holds, and whether they are `unsent`, `sent` or `summed`. */
export async function standing(settings, member) {
  const entries = settings.hub.terms.map(async (terms) => {
    const [{ rows, content, others }, last] = [await contentOf(settings, member, terms), await remembered(keyOf(member, terms))];
    const isSent = last ? last.content === content && last.sent : !rows.length;
    const counted = isSent && last ? last.rows : rows.length;
    const state = !isSent ? "unsent" : member.summed?.includes(last?.announced.number) ? "summed" : "sent";
    return [terms.kind, { rows: counted, others: others + rows.length - counted, state }];
  });
  return Object.fromEntries(await Promise.all(entries));
}

/** Enrols if need be, gets the news, tells that it has `heard`, and sends what is due. */
export const connect = (settings, { now, heard, report }) =>
  alone(async () => {
    if (await remembered("joining")) await finishJoining(await remembered("joining"));
    const member = await remembered("member");
    if (!member) return;
    const news = await hub.news(member).catch(async (error) => {
      if (error.key === "member_turned_away") await change("member", (old) => ({ ...old, isOut: true, alerts: [] }));
      throw error;
    });
    await change("member", (old) => ({ ...old, isOut: false, summed: news.summed, alerts: news.alerts, heard: Date.now() }));
    heard();
    for (const terms of settings.hub.terms) {
      const upload = await due(settings, member, terms, now);
      if (!upload || (upload.sent && news.held.includes(upload.announced.number))) continue;
      await hub.send(member, upload, settings.hub.piece, report);
      await remember(keyOf(member, terms), { ...upload, sent: true });
    }
  });

async function finishJoining(joining) {
  try {
    await hub.enrol(joining);
    await change("member", () => ({ ...joining, number: 0 }));
  } catch (error) {
    if (error.key !== "member_turned_away") throw error;
    await remember("joining", undefined);
    throw new Fault("member_used_code");
  }
  await remember("joining", undefined);
}

/**
 * Only the farmer's own changes make a new upload, whatever the hub says or lists as classes. It could otherwise
 * pass an unchanged one off as a change, and so single out the change of another phone.
 */
async function due(settings, member, shown, now) {
  const [{ rows, content }, last] = [await contentOf(settings, member, shown), await remembered(keyOf(member, shown))];
  if (!last && !rows.length) return undefined;
  const rests = last?.sent && member.shares[shown.kind] && !now && Math.abs(Date.now() - last.made) < PAUSE[shown.kind];
  if (last?.content === content || rests) return last;
  const { steps, weeks } = settings.hub;
  const terms = shown.kind === "counts" ? { ...shown, first_week: thisWeek() - weeks + 1 } : shown;
  const arrays = terms.kind === "counts" ? countsOf(rows, terms, weeks) : await statisticsOf(rows, terms);
  await change("member", (old) => ({ ...old, number: old.number + 1 }));
  const { number } = await remembered("member");
  const upload = { ...(await masked(arrays, steps[terms.kind], terms, member, number)), content, rows: rows.length, made: Date.now() };
  await remember(keyOf(member, terms), upload);
  return upload;
}

/** The `rows` that an upload would hold, a digest of all that could be rows, and how many `others` are of no class of the hub's. */
async function contentOf(settings, member, { kind, classes, encoder }) {
  const scouted = async () => Object.entries((await remembered("scouted")) ?? {}).map(([name, each]) => ({ name, ...each }));
  const kept = async () => (await allKept()).filter((photo) => photo.encoder === encoder);
  const all = !member.shares[kind] ? [] : await (kind === "counts" ? scouted() : kept());
  const keys = classes.map(nameKey);
  const rows = all.map((each) => ({ ...each, at: keys.indexOf(nameKey(each.label)) })).filter(({ at }) => at >= 0);
  const content = toHex(await sha256(JSON.stringify(all.map(({ name, label, doubt }) => [name, nameKey(label), doubt]))));
  return { rows, content, others: all.length - rows.length };
}

const keyOf = (member, { kind, encoder }) => `upload ${member.id} ${kind} ${encoder}`;

/** As scouting/dates.py numbers them, by this phone's clock. */
function thisWeek() {
  const now = new Date();
  return Math.floor(Date.UTC(now.getFullYear(), now.getMonth(), now.getDate()) / (7 * 24 * HOUR) + WEEK_OF_1970 + 1e-6);
}

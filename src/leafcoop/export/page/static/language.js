// The choice of language: the last one made on this phone, or else the browser's, or else the sheet's first.
import { byId } from "./dom.js";
import { remember, remembered } from "./store.js";
import { useLanguage } from "./words.js";

export async function offerLanguages(settings) {
  const { languages } = settings;
  const chooser = byId("language");
  const wanted = [await remembered("language").catch(() => {}), ...navigator.languages].filter(Boolean);
  const first = wanted.map((code) => nearest(languages, code)).find(Boolean) ?? languages[0];
  chooser.replaceChildren(...languages.map(({ name, code }) => Object.assign(new Option(name, code), { lang: code })));
  chooser.value = first.code;
  chooser.onchange = () => {
    useLanguage(settings, languages[chooser.selectedIndex]);
    remember("language", chooser.value).catch(() => {});
  };
  byId("language-field").hidden = languages.length < 2;
  useLanguage(settings, first);
}

/** pt-BR if it is there, and otherwise any Portuguese. */
function nearest(languages, wanted) {
  const forms = [(code) => code.toLowerCase(), (code) => code.toLowerCase().split("-")[0]];
  return forms.map((form) => languages.find(({ code }) => form(code) === form(wanted))).find(Boolean);
}

// The nearest training rows.
import { barCell, byId, fill, make, numberCell, textCell } from "./dom.js";
import { picture } from "./pictures.js";

export function showExamples({ examples, pictures, photographs }) {
  byId("neighbours").hidden = !examples;
  fill("examples", (examples ?? []).map((example, n) => {
    const name = textCell(example.row + ("id" in example ? ` (id ${example.id})` : ""), "example-name");
    if (pictures) name.prepend(picture(pictures.examples[n], `Training row ${example.row}`));
    if (photographs) name.prepend(make("img", { src: photographs.examples[n], alt: `Training row ${example.row}` }));
    return make("tr", {},
      name,
      textCell(example.label ?? ""),
      ...["text", "text_pair"].filter((key) => key in example)
        .map((key) => make("td", { className: "example-text", dir: "auto" }, example[key])),
      numberCell(example.distance),
      numberCell(example.score),
      barCell(0, example.score),
    );
  }));
}
